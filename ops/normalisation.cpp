// Batch, layer and group normalisation, and dropout.
#include "autograd/record.h"
#include "ops/operands.h"
#include "tapewatch/elementwise.h"
#include "tapewatch/factories.h"
#include "tapewatch/layers.h"

namespace tapewatch {

using namespace detail;

namespace {

Dims dims_from(int first, int end) {
  Dims dims;
  for (int d = first; d < end; ++d) dims.push_back(d);
  return dims;
}

struct Moments {
  Moments(const Tensor& x, IntArrayRef dims)
      : mean(x.mean(dims, true)), centred(x - mean), variance(centred.square().mean(dims, true)) {}
  Tensor mean, centred, variance;
};

Tensor inverse_deviation(const Tensor& variance, double eps) {
  if (!(eps >= 0)) fail("eps must not be negative, got {}", eps);
  return (variance + eps).rsqrt();
}

// Checked, and in the shape `as`. Undefined if it is not given.
Tensor parameter(const std::optional<Tensor>& given, const char* role, const Tensor& x, IntArrayRef sizes,
                 IntArrayRef as) {
  if (!given || !given->defined()) return {};
  if (given->sizes() != sizes) fail("the {} must have shape {}, got {}", role, sizes, given->sizes());
  Tensor input = x, result = *given;
  unify_operands({&input, &result});
  return sizes == as ? result : result.view(as);
}

Tensor channel_parameter(const std::optional<Tensor>& given, const char* role, const Tensor& x) {
  Dims by_channel = Dims::filled(impl(x).rank() - 1, 1);
  by_channel[0] = x.size(1);
  return parameter(given, role, x, by_channel[0], by_channel);
}

Tensor times(const Tensor& x, const Tensor& weight) { return weight.defined() ? x * weight : x; }
Tensor plus(const Tensor& x, const Tensor& bias) { return bias.defined() ? x + bias : x; }

void check_channels(const Tensor& x) {
  check_real(x);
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
  check_real(x);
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
  const Tensor gain = channel_parameter(weight, "weight", x), offset = channel_parameter(bias, "bias", x);
  const Tensor mean = channel_parameter(running_mean, "running mean", x);
  const Tensor variance = channel_parameter(running_var, "running variance", x);
  if (x.numel() == 0) return plus(times(x.clone(), gain), offset);
  if (!training) {
    if (!mean.defined() || !variance.defined()) fail("outside training it needs the running mean and variance");
    return plus((x - mean) * times(inverse_deviation(variance, eps), gain), offset);
  }

  Dims dims = dims_from(0, impl(x).rank());
  dims.erase(1);
  const int64_t count = x.numel() / x.size(1);
  if (count == 1) fail("training needs more than 1 value for each channel, got shape {}", x.sizes());
  const Moments moments(x, dims);
  Tensor result = plus(moments.centred * times(inverse_deviation(moments.variance, eps), gain), offset);
  update(running_mean, moments.mean, momentum);
  update(running_var, moments.variance.detach() * (static_cast<double>(count) / static_cast<double>(count - 1)),
         momentum);
  return result;
}

Tensor layer_norm(const Tensor& x, IntArrayRef shape, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double eps, bool /*cudnn_enable*/, CallSite site) {
  const OpCall call("layer_norm", site, x);
  check_real(x);
  const int rank = impl(x).rank(), first = rank - rank_of(shape);
  if (shape.empty() || first < 0 || x.sizes().slice(first) != shape)
    fail("the normalised shape {} must be the last dims of the input's shape {}", shape, x.sizes());
  const Tensor gain = parameter(weight, "weight", x, shape, shape), offset = parameter(bias, "bias", x, shape, shape);
  const Moments moments(x, dims_from(first, rank));
  return plus(times(moments.centred * inverse_deviation(moments.variance, eps), gain), offset);
}

Tensor group_norm(const Tensor& x, int64_t groups, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double eps, bool /*cudnn_enabled*/, CallSite site) {
  const OpCall call("group_norm", site, x);
  check_channels(x);
  if (groups < 1 || x.size(1) % groups != 0) fail("{} groups must divide the {} channels", groups, x.size(1));
  const int64_t sample = numel_of(x.sizes().slice(1));
  if (sample == 0) fail("only the batch may be empty, got shape {}", x.sizes());
  const Tensor gain = channel_parameter(weight, "weight", x), offset = channel_parameter(bias, "bias", x);
  const Moments moments(x.reshape({x.size(0), groups, sample / groups}), 2);
  const Tensor scaled = moments.centred * inverse_deviation(moments.variance, eps);
  return plus(times(without_base(scaled.view(x.sizes())), gain), offset);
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
