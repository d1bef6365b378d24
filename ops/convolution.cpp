// A convolution ties three arrays together: input, weight and output. Each pass computes one from the other two and is
// linear in both, so the gradients of any pass are the other two passes, at every order.
#include <array>

#include "autograd/record.h"
#include "core/raw.h"
#include "ops/operands.h"
#include "tapewatch/ops.h"

namespace tapewatch {

using namespace detail;

namespace {

enum Role : size_t { kInput, kWeight, kOutput };
// By role. The one to compute is undefined.
using Arrays = std::array<Tensor, 3>;

Dims sizes_of(Role role, const ConvShape& shape) {
  Dims sizes = role == kWeight ? Dims{shape.out_channels, shape.in_channels / shape.groups}
                               : Dims{shape.batch, role == kInput ? shape.in_channels : shape.out_channels};
  for (const ConvAxis& axis : shape.axes)
    sizes.push_back(role == kInput ? axis.in : role == kWeight ? axis.kernel : axis.out);
  return sizes;
}

void launch(Role wanted, const ConvShape& shape, Arrays arrays, const Tensor& bias) {
  int64_t bytes = 0;
  for (Tensor& array : arrays) {
    if (impl(array).numel == 0) {
      if (!bias.defined()) return raw::fill(arrays[wanted], 0);
      return raw::copy(impl(arrays[wanted]), impl(bias.detach().view({shape.out_channels, 1, 1, 1})));
    }
    array = raw::contiguous(array);
    bytes += impl(array).bytes();
  }
  const Tensor dense_bias = bias.defined() ? raw::contiguous(bias) : bias;
  constexpr std::array kPasses = {ConvPass::InputGradient, ConvPass::WeightGradient, ConvPass::Forward};
  const TensorImpl &x = impl(arrays[kInput]), &w = impl(arrays[kWeight]), &y = impl(arrays[kOutput]);
  note_algorithm(x.backend().convolve({kPasses[wanted], x.dtype, shape, x.data(), w.data(), y.data(),
                                       bias.defined() ? impl(dense_bias).data() : nullptr}));
  count_work(2 * y.numel * (w.numel / shape.out_channels), bytes);
}

Tensor convolve(Role wanted, const ConvShape& shape, Arrays arrays, const Tensor& bias = {}) {
  const Role first = wanted == kInput ? kWeight : kInput, second = wanted == kOutput ? kWeight : kOutput;
  const Tensor &a = arrays[first], &b = arrays[second];
  arrays[wanted] = allocate(impl(a).backend(), impl(a).dtype, sizes_of(wanted, shape));
  launch(wanted, shape, arrays, bias);

  if (!records(a, b, bias)) return arrays[wanted];
  record(arrays[wanted], {&a, &b, &bias}, {if_needed(b, a), if_needed(a, b)}, [=](Backward& pass) {
    constexpr std::array kNames = {"input", "weight", "output"};
    const std::array roles = {first, second};
    for (size_t i = 0; i < roles.size(); ++i) {
      if (!pass.needs(i)) continue;
      pass.part(kNames[roles[i]]);
      Arrays known;
      known[wanted] = pass.grad();
      known[roles[1 - i]] = pass.saved(1 - i);
      pass.set(i, convolve(roles[i], shape, std::move(known)));
    }
    if (pass.needs(2)) {
      pass.part("bias");
      pass.set(2, pass.grad().sum({0, 2, 3, 4}));
    }
  });
  return arrays[wanted];
}

int64_t on_axis(IntArrayRef values, int axis, const char* name, int64_t least) {
  if (values.size() != 1 && values.size() != 3) fail("the {} needs 1 or 3 values, got {}", name, values);
  const int64_t value = values[values.size() == 1 ? 0 : axis];
  if (value < least) fail("the {} must be at least {}, got {}", name, least, values);
  return value;
}

ConvShape checked_shape(IntArrayRef x, IntArrayRef w, IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
                        int64_t groups) {
  if (groups < 1) fail("groups must be at least 1, got {}", groups);
  if (x[1] % groups != 0 || w[0] % groups != 0) {
    fail("{} groups must divide both the {} input channels and the {} output channels", groups, x[1], w[0]);
  }
  if (x[1] / groups != w[1]) {
    fail("the input {} has {} channels per group, but the weight {} expects {}", x, x[1] / groups, w, w[1]);
  }
  ConvShape shape{x[0], x[1], w[0], groups, {}};
  for (int d = 0; d < 3; ++d) {
    ConvAxis& axis = shape.axes[d];
    axis = {x[2 + d],
            0,
            w[2 + d],
            on_axis(stride, d, "stride", 1),
            on_axis(padding, d, "padding", 0),
            on_axis(dilation, d, "dilation", 1)};
    if (axis.kernel == 0) fail("the kernel of the weight {} is empty", w);
    const int64_t padded = checked_add(axis.in, checked_mul(2, axis.padding));
    const int64_t reach = checked_add(checked_mul(axis.dilation, axis.kernel - 1), 1);
    if (reach > padded) {
      fail("the kernel {} with dilation {} is larger than the input {} with padding {}", w.slice(2), dilation,
           x.slice(2), padding);
    }
    axis.out = (padded - reach) / axis.stride + 1;
    // A step that is never taken may be of any size; kernels need not cope with that.
    if (axis.out == 1) axis.stride = 1;
    if (axis.kernel == 1) axis.dilation = 1;
  }
  return shape;
}

}  // namespace

Tensor conv3d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias, IntArrayRef stride,
              IntArrayRef padding, IntArrayRef dilation, int64_t groups, CallSite site) {
  const OpCall call("conv3d", site, x, weight);
  const int rank = checked(x, "the input").rank();
  if ((rank != 4 && rank != 5) || checked(weight, "the weight").rank() != 5) {
    fail(
        "needs an input [batch, in, D, H, W] or [in, D, H, W] and a weight [out, in / groups, KD, KH, KW], got shapes "
        "{} and {}",
        x.sizes(), checked(weight, "the weight").sizes());
  }
  if (!x.is_floating_point()) fail("needs floating-point tensors, got {}", x.dtype());
  Tensor input = rank == 4 ? x.unsqueeze(0) : x, filter = weight, offset = bias.value_or(Tensor());
  unify_operands({&input, &filter, &offset});
  const ConvShape shape = checked_shape(input.sizes(), filter.sizes(), stride, padding, dilation, groups);
  if (offset.defined() && offset.sizes() != IntArrayRef{shape.out_channels}) {
    fail("the bias must have shape [{}], got {}", shape.out_channels, offset.sizes());
  }
  const Tensor result = convolve(kOutput, shape, {input, filter, {}}, offset);
  return rank == 4 ? result.squeeze(0) : result;
}

}  // namespace tapewatch
