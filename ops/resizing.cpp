// Upsampling and adaptive average pooling, which resize one axis after another.
#include <algorithm>

#include "core/backend/raw.h"
#include "ops/expanded.h"
#include "ops/operands.h"
#include "tapewatch/layers.h"
#include "tapewatch/sampling.h"

namespace tapewatch {

using namespace detail;

namespace {

// `call` has the settings for the axis. The op is linear, so its gradient is its transpose.
Tensor resampled(const Tensor& x, int dim, ResampleCall call) {
  const Tensor dense = raw::contiguous(x);
  Tensor out = allocate(impl(x).backend(), x.dtype(),
                        with_size(x.sizes(), dim, call.is_transposed ? call.shape.extent : call.size));
  call.in = buffer_of(dense);
  call.out = buffer_of(out);
  x.numel() > 0 && out.numel() > 0 ? launch(impl(x).backend(), call) : raw::fill(out, 0);
  call.is_transposed = !call.is_transposed;
  if (records(x))
    record(out, {&x}, {}, [dim, call](BackwardContext& pass) { pass.set(0, resampled(pass.grad(), dim, call)); });
  return out;
}

// Resizes the last dims to `size`. The factors, if any, take the place of the ratios of the sizes.
Tensor resized(const Tensor& x, const Dims& size, Filter filter, bool align_corners = false,
               const std::vector<double>& factors = {}) {
  if (const InFloat32 wide(x); wide)
    return in_layout_of(x, wide.rounded(resized(wide(x), size, filter, align_corners, factors)));
  const int axes = size.size(), lead = impl(x).rank() - axes;
  if (const DimSet expanded = expanded_in_batch(x, axes); expanded != 0) {
    Dims sizes = x.sizes();
    std::ranges::copy(size, sizes.begin() + lead);
    return on_first_slice(x, expanded, sizes,
                          [=](const Tensor& part) { return resized(part, size, filter, align_corners, factors); });
  }
  Tensor result = x;
  // The last axis is the slowest to work along, so it gets the fewest elements: it shrinks last, and grows first.
  for (int turn = 0; turn < 2 * axes; ++turn) {
    const int axis = turn < axes ? turn : 2 * axes - 1 - turn, dim = lead + axis;
    const auto in = static_cast<double>(x.size(dim)), out = static_cast<double>(size[axis]);
    const double scale = align_corners     ? (out > 1 ? (in - 1) / (out - 1) : 0)
                         : factors.empty() ? in / out
                                           : 1 / factors[axis];
    if ((out < in) != (turn < axes) || (out == in && (filter == Filter::Linear || scale == 1))) continue;
    const double shift = align_corners || filter == Filter::Nearest ? 0 : (scale - 1) / 2;
    result = resampled(
        result, dim,
        {{x.dtype(), axis_shape(result.sizes(), dim, dim + 1), {}, {}}, filter, size[axis], scale, shift, false});
  }
  return result.is_same(x) ? x.clone() : result;
}

Tensor upsampled(const Tensor& x, int axes, IntArrayRef given, ScaleFactors factors, Filter filter,
                 bool align_corners) {
  if (checked(x).rank() != axes + 2 || numel_of(x.sizes().slice(1)) == 0)
    fail("needs an input [batch, channels, ...] with {} more dims, of which only the batch may be empty, got shape {}",
         axes, x.sizes());
  if (given.empty() == factors.empty() || std::cmp_not_equal(given.size() + factors.size(), axes))
    fail("needs either {0} sizes or {0} scale factors, got {1} and {2}", axes, given.size(), factors.size());
  Dims size = given;
  for (const double factor : factors)
    size.push_back(convert<int64_t>(factor * static_cast<double>(x.size(2 + size.size()))));
  if (std::ranges::any_of(size, [](int64_t length) { return length < 1; }))
    fail("the result's size must be positive, got {}", size);
  checked_numel(size);
  if (filter == Filter::Nearest && x.dtype() == kUInt8)
    return resized(x.to(kFloat32), size, filter, false, factors.vec()).to(kUInt8);
  check_floating(x);
  return resized(x, size, filter, align_corners, factors.vec());
}

}  // namespace

#define TW_RESIZING(axes, linear_name)                                                                               \
  Tensor upsample_nearest##axes##d(const Tensor& x, OptionalIntArrayRef size, ScaleFactors factors, CallSite site) { \
    const OpCall call("upsample_nearest" #axes "d", site, x);                                                        \
    return upsampled(x, axes, size.values(), factors, Filter::Nearest, false);                                       \
  }                                                                                                                  \
  Tensor linear_name(const Tensor& x, OptionalIntArrayRef size, bool align_corners, ScaleFactors factors,            \
                     CallSite site) {                                                                                \
    const OpCall call(#linear_name, site, x);                                                                        \
    return upsampled(x, axes, size.values(), factors, Filter::Linear, align_corners);                                \
  }                                                                                                                  \
  Tensor adaptive_avg_pool##axes##d(const Tensor& x, IntArrayRef size, CallSite site) {                              \
    const OpCall call("adaptive_avg_pool" #axes "d", site, x, size);                                                 \
    check_adaptive_pool(x, size, axes);                                                                              \
    return size == Dims::filled(axes, 1) ? x.mean(IntArrayRef{-1, -2, -3}.slice(0, axes), true, x.dtype())           \
                                         : resized(x, size, Filter::Area);                                           \
  }

TW_RESIZING(1, upsample_linear1d)
TW_RESIZING(2, upsample_bilinear2d)
TW_RESIZING(3, upsample_trilinear3d)

Tensor upsample_bicubic2d(const Tensor& x, OptionalIntArrayRef size, bool align_corners, ScaleFactors factors,
                          CallSite site) {
  const OpCall call("upsample_bicubic2d", site, x);
  return upsampled(x, 2, size.values(), factors, Filter::Cubic, align_corners);
}

}  // namespace tapewatch
