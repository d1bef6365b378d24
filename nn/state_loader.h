// Loads named tensors all or not at all: everything is checked and converted before the first write.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/backend/raw.h"
#include "tapewatch/grad_scaler.h"
#include "tapewatch/lr_scheduler.h"
#include "tapewatch/module.h"
#include "tapewatch/optim.h"

namespace tapewatch::detail {

inline Tensor scalar_as_tensor(Scalar value) { return raw::full(host_backend(), value.type(), {}, value); }

class StateLoader {
 public:
  explicit StateLoader(const StateDict& state) : state_(state) {}

  // Sets a prefix, such as "model.", for the names in later calls.
  void set_prefix(std::string prefix) { prefix_ = std::move(prefix); }
  void add(const nn::Module& module);
  void add(optim::Optimizer& optimizer) { optimizer.prepare_loading(*this); }
  void add(optim::Schedule& schedule) { schedule.prepare_loading(*this); }
  void add(GradScaler& scaler) { scaler.prepare_loading(*this); }
  // `target` is overwritten in place, so optimizers and views of it stay valid.
  void add(const std::string& name, const Tensor& target, bool is_needed = true);

  // Returns the named tensor as `dtype`; floats convert to floats, and integers to wider integers. If it is missing or
  // does not match, the result is undefined and commit() reports the name.
  Tensor take(const std::string& name, ScalarType dtype, IntArrayRef sizes, bool is_needed = true);
  std::optional<Scalar> take_scalar(const std::string& name, ScalarType dtype);
  // The entries whose names start with `start`, which is cut off. They do not count as taken.
  StateDict starting_with(const std::string& start) const;
  void add_mismatch(const std::string& name, const std::string& problem);
  void on_commit(std::function<void()> action) { actions_.push_back(std::move(action)); }

  // Writes all tensors, or throws `summary` with every bad name. Without `strict`, missing and extra names are allowed.
  nn::LoadResult commit(const std::string& summary, bool strict = true);

 private:
  void check_tied(const std::string& name, const Tensor& target, const Tensor& values);

  const StateDict& state_;
  std::string prefix_;
  std::set<std::string> taken_;
  std::vector<std::string> missing_, mismatches_;
  std::vector<std::pair<Tensor, Tensor>> copies_;                          // to, from
  std::multimap<const void*, std::pair<std::string, size_t>> by_address_;  // target -> name, index in copies_
  std::vector<std::function<void()>> actions_;
};

}  // namespace tapewatch::detail
