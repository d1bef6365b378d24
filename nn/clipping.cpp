// Gradient clipping, by norm and by value.
#include <cmath>
#include <unordered_set>

#include "autograd/op_call.h"
#include "core/tensor_impl.h"
#include "tapewatch/optim.h"
#include "tapewatch/shape.h"

namespace tapewatch::nn::utils {

using namespace detail;

namespace {

// A parameter that is listed twice counts once.
std::vector<Tensor> gradients_of(TensorList parameters) {
  std::vector<Tensor> gradients;
  std::unordered_set<const TensorImpl*> seen;
  for (const Tensor& parameter : parameters) {
    const bool is_new = seen.insert(&checked(parameter, "a parameter")).second;
    if (is_new && parameter.grad().defined() && parameter.numel() > 0) gradients.push_back(parameter.grad());
  }
  return gradients;
}

}  // namespace

double clip_grad_norm_(TensorList parameters, double max_norm, double norm_type, bool error_if_nonfinite,
                       CallSite site) {
  const OpCall call("clip_grad_norm_", site);
  const Override no_recording(tape.recording, false);
  if (!(max_norm >= 0)) fail("max_norm must not be negative, got {}", max_norm);
  if (!(norm_type > 0)) fail("norm_type must be positive, got {}", norm_type);
  const std::vector<Tensor> gradients = gradients_of(parameters);
  if (gradients.empty()) return 0;
  const auto joint_norm = [&](bool in_double) {
    std::vector<Tensor> norms;
    norms.reserve(gradients.size());
    for (const Tensor& gradient : gradients)
      norms.push_back(
          (in_double ? gradient.to(kFloat64) : gradient).norm(norm_type).to(gradients[0].device(), kFloat64));
    return stack(norms).norm(norm_type).item<double>();
  };
  // Exploding gradients are what clipping is for, and their norm can overflow float32.
  double total = joint_norm(false);
  if (std::isinf(total)) total = joint_norm(true);
  if (error_if_nonfinite && !std::isfinite(total)) fail("the gradients' norm is {}, so they cannot be clipped", total);
  const double factor = max_norm / (total + 1e-6);
  if (factor >= 1) return total;
  for (const Tensor& gradient : gradients) gradient.mul_(factor);
  return total;
}

void clip_grad_value_(TensorList parameters, double clip_value, CallSite site) {
  const OpCall call("clip_grad_value_", site);
  const Override no_recording(tape.recording, false);
  if (!(clip_value >= 0)) fail("clip_value must not be negative, got {}", clip_value);
  for (const Tensor& gradient : gradients_of(parameters)) gradient.clamp_(-clip_value, clip_value);
}

}  // namespace tapewatch::nn::utils
