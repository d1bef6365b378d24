// GradScaler: dynamic loss scaling, as in Micikevicius et al., "Mixed Precision Training".
#include "tapewatch/grad_scaler.h"

#include <algorithm>
#include <cmath>

#include "autograd/op_call.h"
#include "nn/state_loader.h"
#include "tapewatch/shape.h"

namespace tapewatch {

using namespace detail;

namespace {

// The scale and its inverse must be float32 numbers.
constexpr double kMaxScale = 0x1p120;

bool is_valid_scale(double scale) { return scale >= 1 / kMaxScale && scale <= kMaxScale; }

constexpr const char* kScalerInStep =
    "a GradScaler changes its scale on the host, and a replay would not. Use bfloat16, which needs none";

}  // namespace

GradScaler::GradScaler(const GradScalerOptions& options, CallSite site)
    : options_(options), scale_(options.init_scale) {
  const Frame frame("GradScaler", site);
  if (!is_valid_scale(scale_)) fail("init_scale must be from 2^-120 to 2^120, got {}", scale_);
  if (!(options.growth_factor > 1 && options.backoff_factor > 0 && options.backoff_factor < 1) ||
      options.growth_interval < 1)
    fail("needs growth_factor > 1, backoff_factor between 0 and 1, and growth_interval >= 1, got {}, {} and {}",
         options.growth_factor, options.backoff_factor, options.growth_interval);
}

Tensor GradScaler::scale(const Tensor& loss, CallSite site) const {
  if (!options_.enabled) return loss;
  const OpCall call("scale", site, loss);
  if (!is_floating(checked(loss, "the loss").dtype)) fail("the loss must be floating-point, got {}", loss.dtype());
  note_unrepeatable(kScalerInStep);
  return loss.to(compute_type(loss.dtype())).mul(scale_);
}

bool GradScaler::unscale_(optim::Optimizer& optimizer, CallSite site) {
  const OpCall call("unscale_", site);
  if (!options_.enabled) return true;
  if (optimizers_.contains(&optimizer))
    fail("the optimizer's gradients are unscaled already; call update() after each step");
  const Override no_recording(tape.recording, false);
  const std::vector<Tensor>& parameters = optimizer.parameters();
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].grad().defined() && parameters[i].dtype() == kFloat16)
      fail("parameter {} is float16, so its unscaled gradient would underflow; keep it float32, and use Autocast", i);
  }
  // A mean is finite exactly if all its terms are.
  std::vector<Tensor> means;
  for (const Tensor& parameter : parameters) {
    const Tensor& gradient = parameter.grad();
    if (!gradient.defined() || gradient.numel() == 0) continue;
    if (parameters_.insert(parameter.unsafeGetTensorImpl()).second) gradient.mul_(1 / scale_);
    means.push_back(means.empty() ? gradient.mean() : gradient.mean().to(means[0].device()));
  }
  const bool is_finite = means.empty() || stack(means).isfinite().all().item<bool>();
  optimizers_[&optimizer] = {is_finite, false};
  return is_finite;
}

bool GradScaler::step(optim::Optimizer& optimizer, CallSite site) {
  if (options_.enabled) {
    const Frame frame("step", site);
    if (!optimizers_.contains(&optimizer)) unscale_(optimizer);
    Unscaled& unscaled = optimizers_.at(&optimizer);
    if (std::exchange(unscaled.has_stepped, true))
      fail("the optimizer has stepped already; call update() after each step");
    if (!unscaled.is_finite) return false;
  }
  optimizer.step(optim::LossClosure(site));
  return true;
}

void GradScaler::update(CallSite site) {
  const Frame frame("update", site);
  if (!options_.enabled) return;
  if (optimizers_.empty()) fail("no gradient has been checked since the last update; call step() first");
  const bool is_finite = std::ranges::all_of(optimizers_, [](const auto& entry) { return entry.second.is_finite; });
  optimizers_.clear();
  parameters_.clear();
  finite_steps_ = is_finite ? finite_steps_ + 1 : 0;
  if (is_finite && finite_steps_ < options_.growth_interval) return;
  finite_steps_ = 0;
  const double next = scale_ * (is_finite ? options_.growth_factor : options_.backoff_factor);
  if (is_valid_scale(next)) {
    scale_ = next;
  } else if (!is_finite) {
    fail("the gradients are not finite at any scale down to {}, so forward has overflowed; try bfloat16", scale_);
  }
}

StateDict GradScaler::state_dict(CallSite site) const {
  const Frame frame("state_dict", site);
  return {{"scale", scalar_as_tensor(scale_)}, {"growth_tracker", scalar_as_tensor(finite_steps_)}};
}

void GradScaler::prepare_loading(StateLoader& loader) {
  const double scale = loader.take_scalar("scale", kFloat64).value_or(1).toDouble();
  const int64_t steps = loader.take_scalar("growth_tracker", kInt64).value_or(0).toLong();
  if (!is_valid_scale(scale)) loader.add_mismatch("scale", "is out of range");
  if (steps < 0 || steps == INT64_MAX) loader.add_mismatch("growth_tracker", "is out of range");
  loader.on_commit([this, scale, steps] { scale_ = scale, finite_steps_ = steps; });
}

void GradScaler::load_state_dict(const StateDict& state, CallSite site) {
  const Frame frame("load_state_dict", site);
  StateLoader loader(state);
  loader.add(*this);
  loader.commit("the state does not fit a GradScaler");
}

}  // namespace tapewatch
