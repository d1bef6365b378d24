// Batch, layer and group normalisation, and dropout.
#include "autograd/record.h"
#include "ops/norm.h"
#include "ops/operands.h"
#include "tapewatch/elementwise.h"
#include "tapewatch/factories.h"
#include "tapewatch/layers.h"

namespace tapewatch {

using namespace detail;

namespace {

double checked_eps(double eps) {
  if (!(eps >= 0)) fail("eps must not be negative, got {}", eps);
  return eps;
}

// Undefined if it is not given.
Tensor parameter(const std::optional<Tensor>& given, const char* role, const Tensor& x, IntArrayRef sizes) {
  if (!given || !given->defined()) return {};
  if (given->sizes() != sizes) fail("the {} must have shape {}, got {}", role, sizes, given->sizes());
  Tensor input = x, result = *given;
  unify_operands({&input, &result});
  return result;
}

Tensor by_channel(const Tensor& values, const Tensor& x) {
  Dims sizes = Dims::filled(impl(x).rank() - 1, 1);
  sizes[0] = x.size(1);
  return values.view(sizes);
}

Tensor standardised(const Tensor& x, NormShape shape, const Tensor& gain, const Tensor& offset, double eps) {
  return norm_forward(x.to(widened(x.dtype())), shape, gain, offset, checked_eps(eps)).result;
}

void check_channels(const Tensor& x) {
  check_floating(x);
  if (x.dim() < 2) fail("needs an input [batch, channels, ...], got shape {}", x.sizes());
}

// A checkpoint's second run must not count the batch again.
void update(const std::optional<Tensor>& running, const Tensor& latest, double momentum) {
  if (!running || !running->defined() || tape.repeats_since > 0) return;
  const Override no_recording(tape.recording, false);
  running->mul_(1 - momentum).add_(latest.view(-1), momentum);
}

Tensor with_dropout(const Tensor& x, double probability, bool train, bool in_place) {
  checked(x);
  if (!(probability >= 0 && probability <= 1)) fail("the probability must be from 0 to 1, got {}", probability);
  if (!train || probability == 0) return x;
  check_floating(x);
  const Tensor dropped = rand(x.sizes(), x.options().dtype(kFloat32)) < probability;
  return (in_place ? x.masked_fill_(dropped, 0) : x.masked_fill(dropped, 0))
      .mul_(probability < 1 ? 1 / (1 - probability) : 1);
}

}  // namespace

Tensor batch_norm(const Tensor& x, const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                  const std::optional<Tensor>& running_mean, const std::optional<Tensor>& running_var, bool training,
                  double momentum, double eps, bool /*cudnn_enabled*/, CallSite site) {
  const OpCall call("batch_norm", site, x);
  if (checked(x).sizes() == IntArrayRef{0}) return x.clone();  // as in cat(), this shape stands for any empty one
  check_channels(x);
  const int64_t channels = x.size(1);
  const Tensor gain = parameter(weight, "weight", x, channels), offset = parameter(bias, "bias", x, channels);
  const Tensor mean = parameter(running_mean, "running mean", x, channels);
  const Tensor variance = parameter(running_var, "running variance", x, channels);
  const auto with_offset = [&](const Tensor& y) { return offset.defined() ? y + by_channel(offset, x) : y; };
  if (x.numel() == 0) return with_offset(gain.defined() ? x * by_channel(gain, x) : x.clone());
  if (!training) {
    if (!mean.defined() || !variance.defined()) fail("outside training it needs the running mean and variance");
    const Tensor scale = (variance + checked_eps(eps)).rsqrt();
    return with_offset((x - by_channel(mean, x)) * by_channel(gain.defined() ? scale * gain : scale, x));
  }

  const int64_t count = x.numel() / channels;
  if (count == 1) fail("training needs more than 1 value for each channel, got shape {}", x.sizes());
  const Normalised out = norm_forward(x.to(widened(x.dtype())), {x.size(0), channels, 1, count / x.size(0), true}, gain,
                                      offset, checked_eps(eps));
  update(running_mean, out.mean, momentum);
  if (variance.defined())
    update(running_var, out.variance * (static_cast<double>(count) / static_cast<double>(count - 1)), momentum);
  return out.result;
}

Tensor layer_norm(const Tensor& x, IntArrayRef shape, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double eps, bool /*cudnn_enable*/, CallSite site) {
  const OpCall call("layer_norm", site, x);
  check_floating(x);
  const int rank = impl(x).rank(), first = rank - rank_of(shape);
  if (shape.empty() || first < 0 || x.sizes().slice(first) != shape)
    fail("the normalised shape {} must be the last dims of the input's shape {}", shape, x.sizes());
  const Tensor gain = parameter(weight, "weight", x, shape), offset = parameter(bias, "bias", x, shape);
  return standardised(x, {numel_of(x.sizes().slice(0, first)), 1, numel_of(shape), 1, false}, gain, offset, eps);
}

Tensor group_norm(const Tensor& x, int64_t groups, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double eps, bool /*cudnn_enabled*/, CallSite site) {
  const OpCall call("group_norm", site, x);
  check_channels(x);
  if (groups < 1 || x.size(1) % groups != 0) fail("{} groups must divide the {} channels", groups, x.size(1));
  const int64_t sample = numel_of(x.sizes().slice(1));
  if (sample == 0) fail("only the batch may be empty, got shape {}", x.sizes());
  const int64_t channels = x.size(1);
  const Tensor gain = parameter(weight, "weight", x, channels), offset = parameter(bias, "bias", x, channels);
  return standardised(x, {x.size(0), groups, channels / groups, sample / channels, false}, gain, offset, eps);
}

Tensor dropout(const Tensor& x, double probability, bool train, CallSite site) {
  const OpCall call("dropout", site, x);
  return with_dropout(x, probability, train, false);
}

Tensor dropout_(const Tensor& x, double probability, bool train, CallSite site) {
  const OpCall call("dropout_", site, x);
  return with_dropout(x, probability, train, true);
}

}  // namespace tapewatch
