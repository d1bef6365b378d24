// Optimizers, with libtorch's options and update rules.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "tapewatch/io.h"
#include "tapewatch/tensor.h"

// An option is read as `options.name()` and set as `options.name(value)`, which chains. `has_name()` tells if it was
// set. NOLINTBEGIN(bugprone-macro-parentheses)
#define TAPEWATCH_OPTION(Type, name, initial)       \
 public:                                            \
  const Type& name() const { return name##_; }      \
  bool has_##name() const { return has_##name##_; } \
  auto& name(const Type& value) {                   \
    name##_ = value;                                \
    has_##name##_ = true;                           \
    return *this;                                   \
  }                                                 \
                                                    \
 private:                                           \
  bool has_##name##_ = false;                       \
  Type name##_ = initial
// NOLINTEND(bugprone-macro-parentheses)

namespace tapewatch {

namespace detail {
class StateLoader;
}

namespace optim {

class OptimizerOptions {
 public:
  virtual ~OptimizerOptions() = default;
  virtual std::unique_ptr<OptimizerOptions> clone() const = 0;
  virtual double get_lr() const = 0;
  virtual void set_lr(double lr) = 0;
};

}  // namespace optim

namespace detail {

template <class Options>
class OptionsOf : public optim::OptimizerOptions {
 public:
  std::unique_ptr<OptimizerOptions> clone() const final { return std::make_unique<Options>(self()); }
  double get_lr() const final { return self().lr(); }
  void set_lr(double lr) final { static_cast<Options&>(*this).lr(lr); }

 private:
  const Options& self() const { return static_cast<const Options&>(*this); }
};

}  // namespace detail

namespace optim {

class SGDOptions : public detail::OptionsOf<SGDOptions> {
 public:
  SGDOptions(double lr) : has_lr_(true), lr_(lr) {}

  TAPEWATCH_OPTION(double, lr, 0);
  TAPEWATCH_OPTION(double, momentum, 0);
  TAPEWATCH_OPTION(double, dampening, 0);
  TAPEWATCH_OPTION(double, weight_decay, 0);
  TAPEWATCH_OPTION(bool, nesterov, false);
};

class AdamOptions : public detail::OptionsOf<AdamOptions> {
 public:
  using betas_t = std::tuple<double, double>;
  AdamOptions() = default;
  AdamOptions(double lr) : has_lr_(true), lr_(lr) {}

  TAPEWATCH_OPTION(double, lr, 1e-3);
  TAPEWATCH_OPTION(betas_t, betas, betas_t(0.9, 0.999));
  TAPEWATCH_OPTION(double, eps, 1e-8);
  TAPEWATCH_OPTION(double, weight_decay, 0);
  TAPEWATCH_OPTION(bool, amsgrad, false);
};

class AdamWOptions : public detail::OptionsOf<AdamWOptions> {
 public:
  using betas_t = AdamOptions::betas_t;
  AdamWOptions() = default;
  AdamWOptions(double lr) : has_lr_(true), lr_(lr) {}

  TAPEWATCH_OPTION(double, lr, 1e-3);
  TAPEWATCH_OPTION(betas_t, betas, betas_t(0.9, 0.999));
  TAPEWATCH_OPTION(double, eps, 1e-8);
  TAPEWATCH_OPTION(double, weight_decay, 1e-2);
  TAPEWATCH_OPTION(bool, amsgrad, false);
};

// Parameters with options of their own. An option that is not set comes from the optimizer.
class OptimizerParamGroup {
 public:
  OptimizerParamGroup(std::vector<Tensor> parameters, std::unique_ptr<OptimizerOptions> options = nullptr)
      : parameters_(std::move(parameters)), options_(std::move(options)) {}
  OptimizerParamGroup(std::vector<Tensor> parameters, const OptimizerOptions& options)
      : OptimizerParamGroup(std::move(parameters), options.clone()) {}
  OptimizerParamGroup(const OptimizerParamGroup& other)
      : OptimizerParamGroup(other.parameters_, other.options_ ? other.options_->clone() : nullptr) {}
  OptimizerParamGroup(OptimizerParamGroup&&) = default;
  OptimizerParamGroup& operator=(const OptimizerParamGroup& other) { return *this = OptimizerParamGroup(other); }
  OptimizerParamGroup& operator=(OptimizerParamGroup&&) = default;
  ~OptimizerParamGroup() = default;

  const std::vector<Tensor>& params() const { return parameters_; }
  bool has_options() const { return options_ != nullptr; }
  OptimizerOptions& options(TAPEWATCH_SITE);
  const OptimizerOptions& options(TAPEWATCH_SITE) const;
  void set_options(std::unique_ptr<OptimizerOptions> options) { options_ = std::move(options); }

 private:
  std::vector<Tensor> parameters_;
  std::unique_ptr<OptimizerOptions> options_;
};

class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  // Updates each parameter that has a gradient, in one pass over its memory.
  void step(TAPEWATCH_SITE);
  void zero_grad(bool set_to_none = true, TAPEWATCH_SITE);
  // The parameters of all groups, in the order in which they were added.
  const std::vector<Tensor>& parameters() const { return parameters_; }

  // A group's options may be changed between steps. Add new groups with add_param_group.
  std::vector<OptimizerParamGroup>& param_groups() { return groups_; }
  const std::vector<OptimizerParamGroup>& param_groups() const { return groups_; }
  void add_param_group(const OptimizerParamGroup& group, TAPEWATCH_SITE);
  const OptimizerOptions& defaults() const { return *defaults_; }
  // Sets the learning rate of every group.
  void set_lr(double lr, TAPEWATCH_SITE);

  // Keys look like "state.0.exp_avg" and "param_groups.0.lr". The state's tensors are the optimizer's own, not copies.
  StateDict state_dict(TAPEWATCH_SITE) const;
  // The error lists every key that is missing, unexpected or of the wrong shape, and then nothing has changed.
  void load_state_dict(const StateDict& state, TAPEWATCH_SITE);

 protected:
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;

 private:
  friend class SGD;
  friend class Adam;
  friend class AdamW;
  friend class detail::StateLoader;
  struct State {
    int64_t steps = 0;
    Tensor arrays[3];
  };

  Optimizer(const char* name, const std::vector<OptimizerParamGroup>& groups, const OptimizerOptions& defaults,
            CallSite site);
  void check_groups() const;
  void prepare_loading(detail::StateLoader& loader);

  const char* name_;
  std::unique_ptr<OptimizerOptions> defaults_;
  std::vector<OptimizerParamGroup> groups_;
  std::vector<Tensor> parameters_;
  std::set<const void*> known_;  // the parameters again, to detect one that is added twice
  std::vector<State> states_;
};

// The constructors that take groups are templates only so that an ambiguous braced list is taken as a list of tensors.

class SGD final : public Optimizer {
 public:
  SGD(std::vector<Tensor> parameters, const SGDOptions& options, TAPEWATCH_SITE)
      : Optimizer("SGD", {OptimizerParamGroup(std::move(parameters))}, options, site) {}
  template <class = void>
  SGD(const std::vector<OptimizerParamGroup>& groups, const SGDOptions& defaults, TAPEWATCH_SITE)
      : Optimizer("SGD", groups, defaults, site) {}
};

class Adam final : public Optimizer {
 public:
  explicit Adam(std::vector<Tensor> parameters, const AdamOptions& options = {}, TAPEWATCH_SITE)
      : Optimizer("Adam", {OptimizerParamGroup(std::move(parameters))}, options, site) {}
  template <class = void>
  explicit Adam(const std::vector<OptimizerParamGroup>& groups, const AdamOptions& defaults = {}, TAPEWATCH_SITE)
      : Optimizer("Adam", groups, defaults, site) {}
};

// Adam with decoupled weight decay, which shrinks the parameters directly and stays out of the moments.
class AdamW final : public Optimizer {
 public:
  explicit AdamW(std::vector<Tensor> parameters, const AdamWOptions& options = {}, TAPEWATCH_SITE)
      : Optimizer("AdamW", {OptimizerParamGroup(std::move(parameters))}, options, site) {}
  template <class = void>
  explicit AdamW(const std::vector<OptimizerParamGroup>& groups, const AdamWOptions& defaults = {}, TAPEWATCH_SITE)
      : Optimizer("AdamW", groups, defaults, site) {}
};

}  // namespace optim

namespace nn::utils {

// Scales the gradients so that their total norm is at most `max_norm`, and returns the norm before scaling. On a device
// this synchronises. Without `error_if_nonfinite`, a norm that is not finite makes the gradients NaN or zero.
double clip_grad_norm_(TensorList parameters, double max_norm, double norm_type = 2, bool error_if_nonfinite = true,
                       TAPEWATCH_SITE);
void clip_grad_value_(TensorList parameters, double clip_value, TAPEWATCH_SITE);

}  // namespace nn::utils
}  // namespace tapewatch

#undef TAPEWATCH_OPTION
