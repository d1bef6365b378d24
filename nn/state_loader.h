// Loads named tensors all or not at all: everything is checked and converted before the first write.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tapewatch/module.h"
#include "tapewatch/optim.h"

namespace tapewatch::detail {

class StateLoader {
 public:
  explicit StateLoader(const StateDict& given) : given_(given) {}

  // The names that follow are relative to this, such as "model.".
  void set_prefix(std::string prefix) { prefix_ = std::move(prefix); }
  void add(const nn::Module& module);
  void add(optim::Optimizer& optimizer) { optimizer.prepare_loading(*this); }
  // It is written in place, so optimizers and views keep it.
  void add(const std::string& name, const Tensor& target, bool is_needed = true);

  // Undefined if it is missing or does not fit, which is noted. Reals convert to reals, and integers to wider ones.
  Tensor take(const std::string& name, ScalarType dtype, IntArrayRef sizes, bool is_needed = true);
  std::optional<Scalar> take_number(const std::string& name, ScalarType dtype);
  void complain(const std::string& name, const std::string& problem);
  void on_commit(std::function<void()> action) { actions_.push_back(std::move(action)); }

  // Throws `summary` with every name that is at fault, or else writes. Without `strict`, only a misfit is a fault.
  nn::LoadResult commit(const std::string& summary, bool strict = true);

 private:
  void check_tied(const std::string& name, const Tensor& target, const Tensor& values);

  const StateDict& given_;
  std::string prefix_;
  std::set<std::string> taken_;
  std::vector<std::string> missing_, misfits_;
  std::vector<std::pair<Tensor, Tensor>> copies_;                          // to, from
  std::multimap<const void*, std::pair<std::string, size_t>> by_address_;  // of the targets: the name, and which copy
  std::vector<std::function<void()>> actions_;
};

}  // namespace tapewatch::detail
