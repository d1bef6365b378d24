// The public convolutions: their checks, and their geometry.
#include <algorithm>

#include "autograd/record.h"
#include "ops/conv_passes.h"
#include "ops/expanded.h"
#include "ops/operands.h"
#include "ops/windows.h"
#include "tapewatch/layers.h"
#include "tapewatch/shape.h"

namespace tapewatch {

using namespace detail;

namespace {

// With a batch dim, and in one dtype.
struct Operands {
  Operands(int axes, Tensor given, Tensor filter, const std::optional<Tensor>& offset, int64_t groups)
      : x(std::move(given)),
        weight(std::move(filter)),
        bias(offset.value_or(Tensor())),
        is_batched(checked(x, "the input").rank() == axes + 2) {
    if ((!is_batched && x.dim() != axes + 1) || checked(weight, "the weight").rank() != axes + 2) {
      fail(
          "needs an input [batch, channels, ...] or [channels, ...] with {} more dims, and a weight of {} dims, got "
          "shapes {} and {}",
          axes, axes + 2, x.sizes(), checked(weight, "the weight").sizes());
    }
    check_floating(x);
    if (groups < 1) fail("groups must be at least 1, got {}", groups);
    if (numel_of(weight.sizes().slice(2)) == 0) fail("the kernel of the weight {} is empty", weight.sizes());
    if (!is_batched) x = x.unsqueeze(0);
    unify_operands({&x, &weight, &bias});
  }

  void check_bias(int64_t channels) const {
    if (bias.defined() && bias.sizes() != IntArrayRef{channels})
      fail("the bias must have shape [{}], got {}", channels, bias.sizes());
  }

  // Without the size of the output.
  ConvAxis axis(int d, IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation) const {
    const int axes = impl(x).rank() - 2;
    return {x.size(2 + d),
            0,
            weight.size(2 + d),
            on_axis(stride, d, axes, "stride", 1),
            on_axis(padding, d, axes, "padding", 0),
            on_axis(dilation, d, axes, "dilation", 1)};
  }

  Tensor as_given(const Tensor& result) const { return is_batched ? result : without_base(result.squeeze(0)); }

  Tensor x, weight, bias;
  bool is_batched;
};

// A wide dilation or a small input puts the outer taps on padding alone, which kernels would have to buffer.
Tensor without_idle_taps(const Tensor& weight, int dim, ConvAxis& axis) {
  // The padding is the same at both ends, so a tap that never reaches the input has a mirror image that does not
  // either.
  const int64_t never_reached = axis.padding - (padded_size(axis) - reach_of(axis));
  const int64_t idle = std::min({ceil_div(std::max<int64_t>(never_reached, 0), axis.dilation),
                                 axis.padding / axis.dilation, (axis.kernel - 1) / 2});
  // The usual filters have tuned kernels, which are worth more than a few taps.
  if (idle == 0 || (axis.dilation == 1 && (4 * idle < axis.kernel || !conv::may_rewrite(weight)))) return weight;
  axis.kernel -= 2 * idle;
  axis.padding -= idle * axis.dilation;
  return weight.narrow(dim, idle, axis.kernel);
}

Tensor convolution(int axes, const Operands& given, IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
                   int64_t groups) {
  const IntArrayRef x = given.x.sizes(), w = given.weight.sizes();
  if (x[1] % groups != 0 || w[0] % groups != 0)
    fail("{} groups must divide both the {} input channels and the {} output channels", groups, x[1], w[0]);
  if (x[1] / groups != w[1])
    fail("the input {} has {} channels per group, but the weight {} expects {}", x, x[1] / groups, w, w[1]);
  given.check_bias(w[0]);
  conv::Geometry geometry{{x[0], x[1], w[0], groups, {kUnusedAxis, kUnusedAxis, kUnusedAxis}}, axes, false};
  Tensor weight = given.weight;
  for (int d = 0; d < axes; ++d) {
    ConvAxis& axis = geometry.shape.axes[3 - axes + d] = given.axis(d, stride, padding, dilation);
    if (reach_of(axis) > padded_size(axis)) {
      fail("the kernel {} with dilation {} is larger than the input {} with padding {}", w.slice(2), dilation,
           x.slice(2), padding);
    }
    axis.out = (padded_size(axis) - reach_of(axis)) / axis.stride + 1;
    weight = without_idle_taps(weight, 2 + d, axis);
    drop_unused_steps(axis);
  }
  if (contains(expanded_dims(given.x), 0)) {
    return on_first_slices({given.x, weight, given.bias}, 1U, sizes_of(conv::kOutput, geometry),
                           [geometry](TensorList in) {
                             conv::Geometry own = geometry;
                             own.shape.batch = in[0].size(0);
                             return convolve(conv::kOutput, own, {in[0], in[1], {}}, in[2]);
                           });
  }
  return given.as_given(convolve(conv::kOutput, geometry, {given.x, weight, {}}, given.bias));
}

Tensor transposed_convolution(int axes, const Operands& given, IntArrayRef stride, IntArrayRef padding,
                              IntArrayRef output_padding, int64_t groups, IntArrayRef dilation) {
  const IntArrayRef x = given.x.sizes(), w = given.weight.sizes();
  if (x[1] != w[0]) fail("the input {} has {} channels, but the weight {} expects {}", x, x[1], w, w[0]);
  if (x[1] % groups != 0) fail("{} groups must divide the {} input channels", groups, x[1]);
  const int64_t channels = checked_mul(w[1], groups);
  given.check_bias(channels);
  conv::Geometry geometry{{x[0], channels, x[1], groups, {kUnusedAxis, kUnusedAxis, kUnusedAxis}}, axes, true};
  Dims widths = Dims::filled(2 * axes, 0);
  Tensor weight = given.weight;
  for (int d = 0; d < axes; ++d) {
    ConvAxis& axis = geometry.shape.axes[3 - axes + d] = given.axis(d, stride, padding, dilation);
    const int64_t extra = on_axis(output_padding, d, axes, "output padding", 0), length = axis.in;
    if (extra >= std::max(axis.stride, axis.dilation))
      fail("the output padding {} must be less than the stride {} or the dilation {}", output_padding, stride,
           dilation);
    axis.in = checked_add(checked_add(checked_mul(length - 1, axis.stride), checked_add(reach_of(axis), extra)),
                          checked_mul(-2, axis.padding));
    if (length == 0 || axis.in <= 0) fail("the input {} with padding {} leaves no output", x.slice(2), padding);
    // So much output padding makes room for more windows than there are inputs. Those are zeros.
    axis.out = length + (widths[2 * (axes - d) - 1] = extra / axis.stride);
    weight = without_idle_taps(weight, 2 + d, axis);
    drop_unused_steps(axis);
  }
  const bool is_padded = IntArrayRef(widths) != Dims::filled(2 * axes, 0);
  const Tensor result =
      convolve(conv::kInput, geometry, {Tensor(), weight, is_padded ? constant_pad_nd(given.x, widths) : given.x});
  return given.as_given(given.bias.defined() ? result.add_(given.bias.view(conv::by_channel(channels, axes))) : result);
}

}  // namespace

#define TW_CONVOLUTIONS(axes)                                                                                         \
  Tensor conv##axes##d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias, IntArrayRef stride,  \
                       IntArrayRef padding, IntArrayRef dilation, int64_t groups, CallSite site) {                    \
    const OpCall call("conv" #axes "d", site, x, weight);                                                             \
    return convolution(axes, {axes, x, weight, bias, groups}, stride, padding, dilation, groups);                     \
  }                                                                                                                   \
  Tensor conv_transpose##axes##d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,            \
                                 IntArrayRef stride, IntArrayRef padding, IntArrayRef output_padding, int64_t groups, \
                                 IntArrayRef dilation, CallSite site) {                                               \
    const OpCall call("conv_transpose" #axes "d", site, x, weight);                                                   \
    return transposed_convolution(axes, {axes, x, weight, bias, groups}, stride, padding, output_padding, groups,     \
                                  dilation);                                                                          \
  }

TW_CONVOLUTIONS(1)
TW_CONVOLUTIONS(2)
TW_CONVOLUTIONS(3)

}  // namespace tapewatch
