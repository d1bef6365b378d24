#include "ops/conv_passes.h"

#include <algorithm>

#include "autograd/record.h"
#include "core/backend/raw.h"
#include "ops/windows.h"
#include "tapewatch/cuda.h"
#include "tapewatch/shape.h"

namespace tapewatch::detail::conv {
namespace {

bool has_one_window(const ConvShape& shape) {
  return std::ranges::all_of(shape.axes,
                             [](const ConvAxis& axis) { return axis.kernel == axis.in && axis.padding == 0; });
}

// A filter that covers the whole input is a linear layer for each group. Kernels would have one position to work on.
void multiply_by_group(Role wanted, const ConvShape& shape, const Arrays& arrays, const Tensor& bias) {
  const Override no_recording(tape.recording, false);
  const auto by_group = [&](Role role) { return arrays[role].view({shape.batch, shape.groups, -1}).transpose(0, 1); };
  const Tensor x = by_group(kInput), y = by_group(kOutput), w = arrays[kWeight].view({shape.groups, y.size(2), -1});
  if (wanted == kInput) return raw::copy(impl(x), impl(y.bmm(w)));
  if (wanted == kWeight) return raw::copy(impl(w), impl(y.mT().bmm(x)));
  const Tensor products = x.bmm(w.mT());
  bias.defined() ? raw::elementwise<functors::Add>(y, {products, bias.view({shape.groups, 1, -1})})
                 : raw::copy(impl(y), impl(products));
}

// Kernels for the input gradient try every tap at every place, which is wasted where there are few outputs.
bool has_few_outputs(const ConvShape& shape) {
  constexpr double kMostWaste = 3;
  double waste = 1;
  for (const ConvAxis& axis : shape.axes)
    waste *= static_cast<double>(ceil_div(axis.kernel, axis.stride)) /
             static_cast<double>(ceil_div(axis.out, axis.dilation));
  return waste > kMostWaste;
}

// The taps along each axis whose windows lie end to end and cover it, as patches do; 1 along the others.
Dims patch_sizes(const ConvShape& shape) {
  Dims taps;
  for (const ConvAxis& axis : shape.axes) {
    const bool lie_end_to_end = axis.dilation == 1 && (axis.out == 1 || axis.stride == axis.kernel);
    taps.push_back(lie_end_to_end && axis.padding == 0 && axis.in == axis.out * axis.kernel ? axis.kernel : 1);
  }
  return taps;
}

// The taps of a patch become channels, where kernels would take a pass for each.
void find_input_by_patches(const Geometry& geometry, const Arrays& arrays) {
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
void find_input_with_roles_swapped(const Geometry& geometry, const Arrays& arrays) {
  const Override no_recording(tape.recording, false);
  const ConvShape& shape = geometry.shape;
  const int64_t channels = shape.in_channels / shape.groups;
  Geometry swapped{{channels, shape.groups * shape.batch, shape.out_channels, shape.groups, {}}, geometry.axes, false};
  Dims widths;
  for (int d = 2; d >= 0; --d) {
    const ConvAxis& axis = shape.axes[d];
    const int64_t unreached = padded_size(axis) - reach_of(axis) - (axis.out - 1) * axis.stride;
    const int64_t extra = axis.kernel > 1 ? unreached / axis.dilation : 0;  // places for a tap, which count as zeros
    swapped.shape.axes[d] = {axis.in, axis.kernel + extra, axis.out, axis.dilation, axis.padding, axis.stride};
    if (d < 3 - geometry.axes) continue;
    widths.push_back(0);
    widths.push_back(extra);
  }
  const Tensor result =
      convolve(kInput, swapped,
               {Tensor(), arrays[kOutput].transpose(0, 1), constant_pad_nd(arrays[kWeight].transpose(0, 1), widths)});
  raw::copy(impl(arrays[kInput].view({shape.batch, shape.groups, channels, -1})),
            impl(result.view({channels, shape.groups, shape.batch, -1}).transpose(0, 2)));
}

void run_pass(Role wanted, const Geometry& geometry, Arrays arrays, const Tensor& bias) {
  const ConvShape& shape = geometry.shape;

  for (Tensor& array : arrays) {
    if (impl(array).numel == 0) {
      if (!bias.defined()) return raw::fill(arrays[wanted], 0);
      return raw::copy(impl(arrays[wanted]), impl(bias.detach().view(by_channel(shape.out_channels, geometry.axes))));
    }
    array = raw::contiguous(array);
  }
  const Tensor dense_bias = bias.defined() ? raw::contiguous(bias) : bias;
  if (may_rewrite(arrays[wanted])) {
    constexpr int64_t kLargestSmallPatch = 16;
    if (has_one_window(shape)) return multiply_by_group(wanted, shape, arrays, dense_bias);
    if (wanted == kInput && numel_of(patch_sizes(shape)) > kLargestSmallPatch)
      return find_input_by_patches(geometry, arrays);
    if (wanted == kInput && has_few_outputs(shape)) return find_input_with_roles_swapped(geometry, arrays);
  }
  constexpr std::array kPasses = {ConvPass::InputGradient, ConvPass::WeightGradient, ConvPass::Forward};
  const auto& [x, w, y] = arrays;
  note_algorithm(launch(impl(x).backend(), ConvCall{kPasses[wanted], x.dtype(), shape, buffer_of(x), buffer_of(w),
                                                    buffer_of(y), buffer_of(dense_bias)}));
}

}  // namespace

Dims sizes_of(Role role, const Geometry& geometry) {
  const ConvShape& shape = geometry.shape;
  Dims sizes = role == kWeight ? Dims{shape.out_channels, shape.in_channels / shape.groups}
                               : Dims{shape.batch, role == kInput ? shape.in_channels : shape.out_channels};
  for (const ConvAxis& axis : ArrayRef<ConvAxis>(shape.axes).slice(3 - geometry.axes))
    sizes.push_back(role == kInput ? axis.in : role == kWeight ? axis.kernel : axis.out);
  return sizes;
}

Dims by_channel(int64_t channels, int axes) {
  Dims sizes = Dims::filled(1 + axes, 1);
  sizes[0] = channels;
  return sizes;
}

bool may_rewrite(const Tensor& operand) {
  if (operand.is_cpu()) return true;
  const cuda::Settings settings = cuda::settings();
  return settings.conv_forward.empty() && settings.conv_input_gradient.empty() && settings.conv_weight_gradient.empty();
}

Tensor convolve(Role wanted, const Geometry& geometry, Arrays arrays, const Tensor& bias) {
  const Role first = wanted == kInput ? kWeight : kInput, second = wanted == kOutput ? kWeight : kOutput;
  const Tensor &a = arrays[first], &b = arrays[second];
  arrays[wanted] = allocate(impl(a).backend(), impl(a).dtype, sizes_of(wanted, geometry));
  run_pass(wanted, geometry, arrays, bias);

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

}  // namespace tapewatch::detail::conv
