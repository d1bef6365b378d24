// The options of SGD, Adam and AdamW as one plain struct.
#pragma once

#include <vector>

#include "core/kernels/optimizer_step.h"
#include "tapewatch/optim.h"

namespace tapewatch::detail {

struct OptimizerSettings {
  enum class Kind : uint8_t { Sgd, Adam, AdamW };

  static OptimizerSettings of(const optim::OptimizerOptions& options) { return of(options, options); }
  // Options that are not set in `options` come from `defaults`, if both are for the same optimizer.
  static OptimizerSettings of(const optim::OptimizerOptions& options, const optim::OptimizerOptions& defaults);
  // `options` must match `kind`. It is updated in place, because the user may hold a reference to it.
  void assign_to(optim::OptimizerOptions& options) const;
  void check() const;

  // The fields that this optimizer uses, with their names in a state_dict. Flags are 0 or 1.
  std::vector<std::pair<const char*, double OptimizerSettings::*>> members() const;
  std::vector<const char*> state_names() const;
  StepRule rule() const;
  // `step` counts from 1. `is_fresh` says that the momentum buffer is new, in which case SGD applies no dampening.
  StepConstants<double> constants(int64_t step, bool is_fresh) const;

  Kind kind = Kind::Sgd;
  double lr = 0, weight_decay = 0;
  double momentum = 0, dampening = 0, nesterov = 0;
  double beta1 = 0, beta2 = 0, eps = 0, amsgrad = 0;
};

}  // namespace tapewatch::detail
