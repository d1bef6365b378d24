// The forward passes of the channel norms and of Upsample.
#include "nn/forward.h"

#include "autograd/record.h"
#include "tapewatch/layers.h"

namespace tapewatch::detail {

Tensor ChannelNorm::over_batch(const Tensor& x, bool is_training, std::optional<double> momentum, double eps,
                               CallSite site) const {
  const OpCall call("batch_norm", site, x);
  // Like the running statistics, the batch count does not change when a checkpoint recomputes the layer.
  const bool counts = is_training && batches.defined() && tape.repeats_since == 0;
  if (!momentum) momentum = counts ? 1 / (batches.item<double>() + 1) : 0;
  Tensor result =
      batch_norm(x, weight, bias, running_mean, running_var, is_training || !running_mean.defined(), *momentum, eps);
  if (counts) batches.add_(1);
  return result;
}

Tensor ChannelNorm::over_instance(const Tensor& x, int axes, bool is_training, double momentum, double eps,
                                  CallSite site) const {
  const OpCall call("instance_norm", site, x);
  if (checked(x).rank() == axes + 1)
    return without_base(over_instance(x.unsqueeze(0), axes, is_training, momentum, eps, site).squeeze(0));
  if (x.dim() != axes + 2)
    fail("the layer needs an input of {} or {} dims, got shape {}", axes + 1, axes + 2, x.sizes());
  if (const Tensor& known = weight.defined() ? weight : running_mean; known.defined() && x.size(1) != known.size(0))
    fail("the layer has {} channels, and the input {}", known.size(0), x.size(1));
  return instance_norm(x, weight, bias, running_mean, running_var, is_training || !running_mean.defined(), momentum,
                       eps);
}

Tensor interpolated(const Tensor& x, const nn::UpsampleOptions& options, CallSite site) {
  const Frame frame("Upsample", site);
  const int axes = checked(x).rank() - 2;
  if (axes < 1 || axes > 3)
    fail("needs an input [batch, channels, ...] with 1 to 3 more dims, got shape {}", x.sizes());
  const auto per_axis = [&]<class List>(const List& values) {
    return values.size() == 1 ? List(axes, values[0]) : values;
  };
  const std::vector<int64_t> size = per_axis(options.size);
  const std::vector<double> factors = per_axis(options.scale_factor);
  constexpr std::array kNearest = {upsample_nearest1d, upsample_nearest2d, upsample_nearest3d};
  constexpr std::array kLinearOps = {upsample_linear1d, upsample_bilinear2d, upsample_trilinear3d};
  if (options.mode == Interpolation::Nearest) return kNearest[axes - 1](x, size, factors, site);
  return (options.mode == Interpolation::Linear ? kLinearOps[axes - 1] : upsample_bicubic2d)(
      x, size, options.align_corners, factors, site);
}

}  // namespace tapewatch::detail
