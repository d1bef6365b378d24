// Optimizers, with libtorch's options and update rules.
#pragma once

#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "tapewatch/tensor.h"

// An option is read as `options.name()` and set as `options.name(value)`, which chains.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TAPEWATCH_OPTION(Type, name, initial)  \
 public:                                       \
  const Type& name() const { return name##_; } \
  auto& name(const Type& value) {              \
    name##_ = value;                           \
    return *this;                              \
  }                                            \
                                               \
 private:                                      \
  Type name##_ = initial
// NOLINTEND(bugprone-macro-parentheses)

namespace tapewatch::optim {

class SGDOptions {
 public:
  SGDOptions(double lr) : lr_(lr) {}

  TAPEWATCH_OPTION(double, lr, 0);
  TAPEWATCH_OPTION(double, momentum, 0);
  TAPEWATCH_OPTION(double, dampening, 0);
  TAPEWATCH_OPTION(double, weight_decay, 0);
  TAPEWATCH_OPTION(bool, nesterov, false);
};

class AdamOptions {
 public:
  using betas_t = std::tuple<double, double>;
  AdamOptions(double lr = 1e-3) : lr_(lr) {}

  TAPEWATCH_OPTION(double, lr, 0);
  TAPEWATCH_OPTION(betas_t, betas, betas_t(0.9, 0.999));
  TAPEWATCH_OPTION(double, eps, 1e-8);
  TAPEWATCH_OPTION(double, weight_decay, 0);
  TAPEWATCH_OPTION(bool, amsgrad, false);
};

class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  // Updates each parameter that has a gradient.
  void step(TAPEWATCH_SITE);
  void zero_grad(bool set_to_none = true, TAPEWATCH_SITE);
  const std::vector<Tensor>& parameters() const { return parameters_; }

 protected:
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;

 private:
  friend class SGD;
  friend class Adam;
  Optimizer(const char* name, std::vector<Tensor> parameters, CallSite site);
  virtual void update(size_t index, const Tensor& parameter, const Tensor& gradient) = 0;

  const char* name_;
  std::vector<Tensor> parameters_;
};

class SGD final : public Optimizer {
 public:
  SGD(std::vector<Tensor> parameters, SGDOptions options, TAPEWATCH_SITE);

 private:
  void update(size_t index, const Tensor& parameter, const Tensor& gradient) override;

  SGDOptions options_;
  std::vector<Tensor> velocities_;
};

class Adam final : public Optimizer {
 public:
  explicit Adam(std::vector<Tensor> parameters, AdamOptions options = {}, TAPEWATCH_SITE);

 private:
  struct Moments {
    int64_t steps = 0;
    Tensor mean, square, peak_square;
  };
  void update(size_t index, const Tensor& parameter, const Tensor& gradient) override;

  AdamOptions options_;
  std::vector<Moments> moments_;
};

}  // namespace tapewatch::optim

#undef TAPEWATCH_OPTION
