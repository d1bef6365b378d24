// Convolutions and transposed convolutions.
#include <algorithm>
#include <array>

#include "autograd/record.h"
#include "core/backend/raw.h"
#include "ops/expanded.h"
#include "ops/operands.h"
#include "tapewatch/cuda.h"
#include "tapewatch/layers.h"
#include "tapewatch/shape.h"

namespace tapewatch {

using namespace detail;

namespace {

// A convolution ties three arrays together: input, weight and output. Each pass computes one from the other two and is
// linear in both, so the gradients of any pass are the other two passes, at every order. A transposed convolution is
// the pass that computes the input.
namespace conv {

enum Role : size_t { kInput, kWeight, kOutput };
// Indexed by Role. The array to compute is undefined.
using Arrays = std::array<Tensor, 3>;

struct Geometry {
  ConvShape shape;
  int axes;  // the op has this many, which are the last of the shape's three
  bool is_transposed;
};

// Runs and records one pass. Only the output takes a bias.
Tensor convolve(Role wanted, const Geometry& geometry, Arrays arrays, const Tensor& bias = {});

Dims sizes_of(Role role, const Geometry& geometry) {
  const ConvShape& shape = geometry.shape;
  Dims sizes = role == kWeight ? Dims{shape.out_channels, shape.in_channels / shape.groups}
                               : Dims{shape.batch, role == kInput ? shape.in_channels : shape.out_channels};
  for (const ConvAxis& axis : ArrayRef<ConvAxis>(shape.axes).slice(3 - geometry.axes))
    sizes.push_back(role == kInput ? axis.in : role == kWeight ? axis.kernel : axis.out);
  return sizes;
}

// Whether the convolution may be rewritten as a cheaper one. It may not if cuda::Settings forces an algorithm.
bool may_rewrite(const Tensor& operand) {
  if (operand.is_cpu()) return true;
  const cuda::Settings settings = cuda::settings();
  return settings.conv_forward.empty() && settings.conv_input_gradient.empty() && settings.conv_weight_gradient.empty();
}

bool has_one_window(const ConvShape& shape) {
  return std::ranges::all_of(shape.axes,
                             [](const ConvAxis& axis) { return axis.kernel == axis.in && axis.padding == 0; });
}

// A filter that covers the whole input is a linear layer for each group. A conv kernel would have only one position.
void run_as_matmul(Role wanted, const ConvShape& shape, const Arrays& arrays, const Tensor& bias) {
  const Override no_recording(tape.recording, false);
  const auto by_group = [&](Role role) { return arrays[role].view({shape.batch, shape.groups, -1}).transpose(0, 1); };
  const Tensor x = by_group(kInput), y = by_group(kOutput), w = arrays[kWeight].view({shape.groups, y.size(2), -1});
  if (wanted == kInput) return raw::copy(impl(x), impl(y.bmm(w)));
  if (wanted == kWeight) return raw::copy(impl(w), impl(y.mT().bmm(x)));
  if (bias.defined() && is_narrow(x.dtype()))
    return raw::copy(impl(y), impl(bias.view({shape.groups, 1, -1}).baddbmm(x, w.mT())));
  const Tensor products = x.bmm(w.mT());
  bias.defined() ? raw::elementwise<functors::Add>(y, {products, bias.view({shape.groups, 1, -1})})
                 : raw::copy(impl(y), impl(products));
}

// Kernels for the input gradient try every tap at every input position, which is wasted if there are few outputs.
bool has_few_outputs(const ConvShape& shape) {
  constexpr double kMaxWaste = 3;
  double waste = 1;
  for (const ConvAxis& axis : shape.axes)
    waste *= static_cast<double>(ceil_div(axis.kernel, axis.stride)) /
             static_cast<double>(ceil_div(axis.out, axis.dilation));
  return waste > kMaxWaste;
}

// The kernel size along each axis that the windows tile exactly, as in a patch embedding, and 1 along the others.
Dims patch_sizes(const ConvShape& shape) {
  Dims taps;
  for (const ConvAxis& axis : shape.axes) taps.push_back(axis.is_tiled() ? axis.kernel : 1);
  return taps;
}

// Computes the input gradient with a patch's taps as channels, since the kernels would take a pass for each tap.
void backward_input_by_patches(const Geometry& geometry, const Arrays& arrays) {
  const Override no_recording(tape.recording, false);
  const Dims taps = patch_sizes(geometry.shape), taps_first = {0, 2, 4, 6, 1, 3, 5};
  Geometry folded = geometry;
  folded.shape.in_channels *= numel_of(taps);
  Dims filter = {-1}, image = {-1};
  for (int d = 0; d < 3; ++d) {
    ConvAxis& axis = folded.shape.axes[d];
    if (taps[d] > 1) axis = {axis.out, axis.out, 1, 1, 0, 1};
    for (const int64_t size : {axis.kernel, taps[d]}) filter.push_back(size);
    for (const int64_t size : {axis.in, taps[d]}) image.push_back(size);
  }
  const Tensor weight = arrays[kWeight].view(filter).permute(taps_first).reshape(sizes_of(kWeight, folded));
  const Tensor target = arrays[kInput].view(image).permute(taps_first);
  raw::copy(impl(target), impl(convolve(kInput, folded, {Tensor(), weight, arrays[kOutput]}).view(target.sizes())));
}

// The input gradient is symmetric in weight and output, so the output can serve as the filter. Then stride and dilation
// change places, and so do the batch and a group's input channels.
void backward_input_swapped(const Geometry& geometry, const Arrays& arrays) {
  const Override no_recording(tape.recording, false);
  const ConvShape& shape = geometry.shape;
  const int64_t channels = shape.in_channels / shape.groups;
  Geometry swapped{{channels, shape.groups * shape.batch, shape.out_channels, shape.groups, {}}, geometry.axes, false};
  Dims widths;
  for (int d = 2; d >= 0; --d) {
    const ConvAxis& axis = shape.axes[d];
    const int64_t unreached = axis.padded_size() - axis.dilated_kernel() - (axis.out - 1) * axis.stride;
    const int64_t extra = axis.kernel > 1 ? unreached / axis.dilation : 0;  // zero taps that pad the weight
    swapped.shape.axes[d] = {axis.in, axis.kernel + extra, axis.out, axis.dilation, axis.padding, axis.stride};
    if (d < 3 - geometry.axes) continue;
    widths.push_back(0);
    widths.push_back(extra);
  }
  const Tensor result = convolve(kInput, swapped,
                                 {Tensor(), arrays[kOutput].transpose(0, 1),
                                  constant_pad_nd(arrays[kWeight].transpose(0, 1), widths).contiguous()});
  raw::copy(impl(arrays[kInput].view({shape.batch, shape.groups, channels, -1})),
            impl(result.view({channels, shape.groups, shape.batch, -1}).transpose(0, 2)));
}

// Whether to run the pass with the channels last, as tensor cores want them. See Note [Channels last].
bool runs_channels_last(const Arrays& arrays) {
  return std::ranges::any_of(std::array{kInput, kOutput}, [&](Role role) {
    if (!arrays[role].defined() || !is_channels_last(impl(arrays[role]))) return false;
    const Tensor& array = arrays[role];
    return is_narrow(array.dtype()) || (array.is_cuda() && array.dtype() == kFloat32 && cuda::settings().allow_tf32);
  });
}

enum class Rewrite : uint8_t { None, Matmul, Patches, Swapped };

Rewrite rewrite_for(Role wanted, const ConvShape& shape, const Tensor& operand) {
  constexpr int64_t kLargestSmallPatch = 16;
  if (!may_rewrite(operand)) return Rewrite::None;
  if (has_one_window(shape)) return Rewrite::Matmul;
  if (wanted == kInput && numel_of(patch_sizes(shape)) > kLargestSmallPatch) return Rewrite::Patches;
  return wanted == kInput && has_few_outputs(shape) ? Rewrite::Swapped : Rewrite::None;
}

// `like` is one of the known arrays.
Tensor run_pass(Role wanted, const Geometry& geometry, Arrays arrays, const Tensor& like, const Tensor& bias) {
  const Dims sizes = sizes_of(wanted, geometry);
  const auto is_empty = [](const Tensor& array) { return array.defined() && array.numel() == 0; };
  if (checked_numel(sizes) == 0 || std::ranges::any_of(arrays, is_empty)) {
    Tensor result = allocate(impl(like).backend(), like.dtype(), sizes);
    bias.defined() ? raw::copy(impl(result), impl(along_dim(bias.detach(), 1, 2 + geometry.axes)))
                   : raw::fill(result, 0);
    return result;
  }
  ConvShape shape = geometry.shape;
  const Rewrite rewrite = rewrite_for(wanted, shape, like);
  shape.channels_last = rewrite == Rewrite::None && runs_channels_last(arrays);
  Tensor result = (shape.channels_last ? allocate_channels_last : allocate)(impl(like).backend(), like.dtype(), sizes);
  arrays[wanted] = result;
  for (Tensor& array : arrays)
    array = shape.channels_last ? with_channels_last(array.detach()) : raw::contiguous(array);
  const Tensor dense_bias = raw::contiguous(bias);
  constexpr std::array kPasses = {ConvPass::InputGradient, ConvPass::WeightGradient, ConvPass::Forward};
  const auto& [x, w, y] = arrays;
  switch (rewrite) {
    case Rewrite::Matmul: run_as_matmul(wanted, shape, arrays, dense_bias); break;
    case Rewrite::Patches: backward_input_by_patches(geometry, arrays); break;
    case Rewrite::Swapped: backward_input_swapped(geometry, arrays); break;
    case Rewrite::None:
      note_algorithm(launch(impl(x).backend(), ConvCall{kPasses[wanted], x.dtype(), shape, buffer_of(x), buffer_of(w),
                                                        buffer_of(y), buffer_of(dense_bias)}));
  }
  return is_narrow(result.dtype()) ? result : raw::contiguous(result);
}

Tensor convolve(Role wanted, const Geometry& geometry, Arrays arrays, const Tensor& bias) {
  const Role first = wanted == kInput ? kWeight : kInput, second = wanted == kOutput ? kWeight : kOutput;
  const Tensor &a = arrays[first], &b = arrays[second];
  arrays[wanted] = run_pass(wanted, geometry, arrays, a, bias);

  if (!records(a, b, bias)) return arrays[wanted];
  record(arrays[wanted], {&a, &b, &bias}, {if_needed(b, a), if_needed(a, b)}, [=](BackwardContext& pass) {
    constexpr std::array kNames = {"input", "weight", "output"};
    const std::array roles = {first, second};
    for (size_t i = 0; i < roles.size(); ++i) {
      if (!pass.needs(i)) continue;
      pass.part(i, kNames[geometry.is_transposed ? kOutput - roles[i] : roles[i]]);
      Arrays known;
      known[wanted] = pass.grad();
      known[roles[1 - i]] = pass.saved(1 - i);
      pass.set(i, convolve(roles[i], geometry, std::move(known)));
    }
    if (pass.needs(2)) {
      pass.part(2, "bias");
      pass.set(2, pass.grad().sum(IntArrayRef({0, 2, 3, 4}).slice(0, 1 + geometry.axes)));
    }
  });
  return arrays[wanted];
}

}  // namespace conv

// The checked arguments, in one dtype. An input without a batch dim is given one.
struct Operands {
  Operands(int axes, const Tensor& given, const Tensor& filter, const std::optional<Tensor>& optional_bias,
           int64_t groups)
      : x(cast(given)),
        weight(cast(filter)),
        bias(cast(optional_bias.value_or(Tensor()))),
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

  // The geometry of spatial axis `d`. The caller fills in `out`.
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

  AutocastOperands cast;
  Tensor x, weight, bias;
  bool is_batched;
};

// Drops outer taps that only see padding, as with a wide dilation or a small input, so that kernels need not buffer it.
Tensor without_unused_taps(const Tensor& weight, int dim, ConvAxis& axis) {
  // Both ends have the same padding, so taps that never reach the input come in mirrored pairs.
  const int64_t never_reached = axis.padding - (axis.padded_size() - axis.dilated_kernel());
  const int64_t unused = std::min({ceil_div(std::max<int64_t>(never_reached, 0), axis.dilation),
                                   axis.padding / axis.dilation, (axis.kernel - 1) / 2});
  // The usual filters have tuned kernels, which are worth more than a few taps.
  if (unused == 0 || (axis.dilation == 1 && (4 * unused < axis.kernel || !conv::may_rewrite(weight)))) return weight;
  axis.kernel -= 2 * unused;
  axis.padding -= unused * axis.dilation;
  return weight.narrow(dim, unused, axis.kernel);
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
    if (axis.dilated_kernel() > axis.padded_size()) {
      fail("the kernel {} with dilation {} is larger than the input {} with padding {}", w.slice(2), dilation,
           x.slice(2), padding);
    }
    axis.out = (axis.padded_size() - axis.dilated_kernel()) / axis.stride + 1;
    weight = without_unused_taps(weight, 2 + d, axis);
    axis.reset_unused_steps();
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
    axis.in = checked_add(checked_add(checked_mul(length - 1, axis.stride), checked_add(axis.dilated_kernel(), extra)),
                          checked_mul(-2, axis.padding));
    if (length == 0 || axis.in <= 0) fail("the input {} with padding {} leaves no output", x.slice(2), padding);
    // Output padding of a stride or more adds windows that have no input. The input is padded with zeros for them.
    axis.out = length + (widths[2 * (axes - d) - 1] = extra / axis.stride);
    weight = without_unused_taps(weight, 2 + d, axis);
    axis.reset_unused_steps();
  }
  const bool is_padded = IntArrayRef(widths) != Dims::filled(2 * axes, 0);
  const Tensor result =
      convolve(conv::kInput, geometry, {Tensor(), weight, is_padded ? constant_pad_nd(given.x, widths) : given.x});
  return given.as_given(given.bias.defined() ? result.add_(along_dim(given.bias, 1, 2 + axes)) : result);
}

}  // namespace

#define TW_CONVOLUTIONS(axes)                                                                                         \
  Tensor conv##axes##d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias, IntArrayRef stride,  \
                       IntArrayRef padding, IntArrayRef dilation, int64_t groups, CallSite site) {                    \
    const OpCall call("conv" #axes "d", site, x, weight, bias, stride, padding, dilation);                            \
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
