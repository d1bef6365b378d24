// Pooling. Average pooling is a convolution with a constant filter.
#include <algorithm>
#include <array>
#include <bit>

#include "autograd/record.h"
#include "core/backend/raw.h"
#include "ops/expanded.h"
#include "ops/operands.h"
#include "ops/piecewise_linear.h"
#include "tapewatch/elementwise.h"
#include "tapewatch/factories.h"
#include "tapewatch/layers.h"
#include "tapewatch/shape.h"

namespace tapewatch {

using namespace detail;

namespace {

struct Windows {
  Windows(int used, const Tensor& x, IntArrayRef kernel, IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
          bool ceil_mode)
      : sizes(checked(x).sizes()), lead(sizes.size() - used) {
    check_pooled(x, used);
    planes = numel_of(x.sizes().slice(0, lead));
    for (int d = 0; d < used; ++d) {
      ConvAxis& axis = axes[3 - used + d];
      axis = {sizes[lead + d],
              0,
              on_axis(kernel, d, used, "kernel", 1),
              on_axis(stride.empty() ? kernel : stride, d, used, "stride", 1),
              on_axis(padding, d, used, "padding", 0),
              on_axis(dilation, d, used, "dilation", 1)};
      if (axis.padding > axis.kernel / 2) fail("the padding {} must be at most half the kernel {}", padding, kernel);
      const int64_t room = checked_add(axis.padded_size() - axis.dilated_kernel(), ceil_mode ? axis.stride - 1 : 0);
      if (room < 0)
        fail("the kernel {} is larger than the input {} with padding {}", kernel, x.sizes().slice(lead), padding);
      // A last window that would start in the padding is left out.
      axis.out = sizes[lead + d] = std::min(room / axis.stride + 1, ceil_div(axis.in + axis.padding, axis.stride));
      axis.reset_unused_steps();
    }
  }

  Dims along_axes(int64_t ConvAxis::*field, Dims leading = {}) const {
    for (const ConvAxis& axis : axes) leading.push_back(axis.*field);
    return leading;
  }

  Dims sizes;  // of the result
  int lead;    // the number of batch and channel dims
  int64_t planes;
  std::array<ConvAxis, 3> axes = {kUnusedAxis, kUnusedAxis, kUnusedAxis};
};

Tensor run_max_pool(MaxPoolCall call, const Tensor& in, const Tensor& positions, IntArrayRef sizes) {
  const Tensor dense = raw::contiguous(in);
  Tensor out = allocate(impl(in).backend(), in.dtype(), sizes);
  std::tie(call.in, call.positions, call.out) = std::tuple(buffer_of(dense), buffer_of(positions), buffer_of(out));
  positions.numel() > 0 ? launch(impl(in).backend(), call) : raw::fill(out, 0);
  return out;
}

ValuesAndIndices maxima_with_indices(const Tensor& x, const Windows& windows) {
  const Tensor positions = allocate(impl(x).backend(), kInt64, windows.sizes);
  const auto& [d, h, w] = windows.axes;
  MaxPoolCall call{x.dtype(), windows.planes, {d, h, w}, false};
  const Tensor out = run_max_pool(call, x, positions, windows.sizes);
  call.is_backward = true;
  if (records(x)) {
    record(out, {&x}, {&positions}, [call](BackwardContext& pass) {
      if (!tape.recording)
        return pass.set(0, run_max_pool(call, pass.grad(), pass.saved(0), pass.input_spec(0).sizes()));
      pass.set_indexed(0, {pass.saved(0), {call.planes, volume_of(call.axes, &ConvAxis::in), 1}, true},
                       pass.take_grad());
    });
  }
  return {in_layout_of(x, piecewise_linear(out, x)), positions};
}

Windows with_elements(Windows windows) {
  for (const ConvAxis& axis : windows.axes) {
    for (int64_t out = 0, start = -axis.padding; out < axis.out && start < 0; ++out, start += axis.stride) {
      if (start + round_up(-start, axis.dilation) >= axis.in)
        fail("with dilation {}, a window misses an input of size {} and holds only padding", axis.dilation, axis.in);
    }
  }
  return windows;
}

Tensor maxima(const Tensor& x, const Windows& windows) {
  return std::get<0>(maxima_with_indices(x, with_elements(windows)));
}

ValuesAndIndices adaptive_maxima(const Tensor& x, IntArrayRef size, int used) {
  check_adaptive_pool(x, size, used);
  Windows windows(used, x, 1, 1, 0, 1, false);
  for (int d = 0; d < used; ++d) {
    ConvAxis& axis = windows.axes[3 - used + d];
    axis = {axis.in, size[d], ceil_div(axis.in, std::max<int64_t>(size[d], 1)), 0, 0, 1};
    windows.sizes[windows.lead + d] = size[d];
  }
  return maxima_with_indices(x, windows);
}

// The number of elements in each window, as a tensor [D, H, W].
Tensor window_sizes(const Windows& windows, bool with_padding, TensorOptions options) {
  Tensor product = ones({}, options);
  for (const ConvAxis& axis : windows.axes) {
    const int64_t margin = with_padding ? axis.padding : 0;
    const Tensor starts = arange(axis.out, options.device()) * axis.stride - axis.padding;
    product = product.unsqueeze(-1) * ((starts + axis.kernel).clamp_max(axis.in + margin) - starts.clamp_min(-margin));
  }
  return product;
}

// For windows that cover each input once.
Tensor tile_means(const Tensor& x, const Windows& windows) {
  const auto& [d, h, w] = windows.axes;
  const Dims tiles = {windows.planes, d.out, d.kernel, h.out, h.kernel, w.out, w.kernel};
  Tensor means = unrecorded([&] { return x.reshape(tiles).mean({2, 4, 6}).view(windows.sizes); });
  if (!records(x)) return means;
  record(means, {&x}, {}, [tiles](BackwardContext& pass) {
    const Tensor g = pass.grad().reshape({tiles[0], tiles[1], 1, tiles[3], 1, tiles[5], 1});
    const auto count = static_cast<double>(tiles[2] * tiles[4] * tiles[6]);
    const Tensor spread = tape.recording ? (g / count).expand(tiles) : g.new_empty(tiles);
    if (!tape.recording) raw::elementwise<functors::Div>(spread, {g, count});
    pass.set(0, spread.reshape(pass.input_spec(0).sizes()));
  });
  return means;
}

Tensor averages(const Tensor& x, const Windows& windows, bool count_include_pad, std::optional<int64_t> divisor) {
  if (divisor == 0) fail("the divisor must not be 0");
  const Override no_autocast(tape.autocast, nullptr);
  // Windows that tile the input are a mean, which on a device crosses memory half as often as the convolution.
  if (x.is_cuda() && !divisor && std::ranges::all_of(windows.axes, &ConvAxis::is_tiled))
    return in_layout_of(x, tile_means(x, windows));
  Tensor planes = x.reshape(windows.along_axes(&ConvAxis::in, {windows.planes, 1}));
  Windows remaining = windows;
  Dims widths;
  double prescale = 1;  // the sums come out divided by this, so that they cannot overflow
  for (int d = 0; d < 3; ++d) {
    ConvAxis& axis = remaining.axes[d];
    // An axis with a single window is reduced by mean().
    if (axis.out == 1 && axis.kernel > 1) {
      planes = planes.slice(2 + d, 0, axis.kernel - axis.padding);
      prescale *= static_cast<double>(planes.size(2 + d));
      planes = planes.mean(2 + d, true);
      axis = kUnusedAxis;
    }
    // The convolution must produce exactly the pool's windows. So pad for a last window that overhangs, and give a
    // single window a stride that leaves no room for a second.
    widths.insert(0, std::max<int64_t>((axis.out - 1) * axis.stride + axis.kernel - axis.padded_size(), 0));
    widths.insert(0, 0);
    if (axis.out == 1) axis.stride = axis.padded_size();
  }
  if (IntArrayRef(widths) != Dims::filled(widths.size(), 0)) planes = constant_pad_nd(planes, widths);
  const Dims filter = remaining.along_axes(&ConvAxis::kernel, {1, 1});
  const auto power_of_two = static_cast<double>(std::bit_ceil(static_cast<uint64_t>(checked_numel(filter))));
  prescale *= power_of_two;
  const Tensor sums = conv3d(planes, full(filter, 1 / power_of_two, x.options()), {},
                             remaining.along_axes(&ConvAxis::stride), remaining.along_axes(&ConvAxis::padding));
  const auto is_always_full = [&](const ConvAxis& axis) {
    return (axis.out - 1) * axis.stride + axis.kernel <= axis.padded_size() && (count_include_pad || axis.padding == 0);
  };
  if (!divisor && std::ranges::all_of(windows.axes, is_always_full))
    divisor = checked_numel(windows.along_axes(&ConvAxis::kernel));
  const Tensor means =
      divisor
          ? sums / (static_cast<double>(*divisor) / prescale)
          : sums / window_sizes(windows, count_include_pad, x.options().dtype(compute_type(x.dtype()))).div_(prescale);
  return in_layout_of(x, without_base(means.to(widened(x.dtype())).reshape(windows.sizes)));
}

// Pools only the first slice along expanded batch and channel dims. See Note [Expanded operands].
template <class Pool>
Tensor pooled(const Tensor& x, const Windows& windows, const Pool& pool) {
  const DimSet expanded = expanded_in_batch(x, impl(x).rank() - windows.lead);
  if (expanded == 0) return pool(x, windows);
  return on_first_slice(x, expanded, windows.sizes, [=](const Tensor& part) {
    Windows own = windows;
    std::ranges::copy(part.sizes().slice(0, own.lead), own.sizes.begin());
    own.planes = numel_of(part.sizes().slice(0, own.lead));
    return pool(part, own);
  });
}

}  // namespace

#define TW_POOLS(axes)                                                                                               \
  Tensor max_pool##axes##d(const Tensor& x, IntArrayRef kernel, IntArrayRef stride, IntArrayRef padding,             \
                           IntArrayRef dilation, bool ceil_mode, CallSite site) {                                    \
    const OpCall call("max_pool" #axes "d", site, x, kernel, stride, padding, dilation);                             \
    return pooled(x, {axes, x, kernel, stride, padding, dilation, ceil_mode}, &maxima);                              \
  }                                                                                                                  \
  ValuesAndIndices max_pool##axes##d_with_indices(const Tensor& x, IntArrayRef kernel, IntArrayRef stride,           \
                                                  IntArrayRef padding, IntArrayRef dilation, bool ceil_mode,         \
                                                  CallSite site) {                                                   \
    const OpCall call("max_pool" #axes "d_with_indices", site, x, kernel, stride, padding, dilation);                \
    return maxima_with_indices(x, with_elements({axes, x, kernel, stride, padding, dilation, ceil_mode}));           \
  }                                                                                                                  \
  Tensor avg_pool##axes##d(const Tensor& x, IntArrayRef kernel, IntArrayRef stride, IntArrayRef padding,             \
                           bool ceil_mode, bool count_include_pad, std::optional<int64_t> divisor, CallSite site) {  \
    const OpCall call("avg_pool" #axes "d", site, x, kernel, stride, padding);                                       \
    return pooled(x, {axes, x, kernel, stride, padding, 1, ceil_mode}, [=](const Tensor& part, const Windows& own) { \
      return averages(part, own, count_include_pad, divisor);                                                        \
    });                                                                                                              \
  }                                                                                                                  \
  ValuesAndIndices adaptive_max_pool##axes##d(const Tensor& x, IntArrayRef size, CallSite site) {                    \
    const OpCall call("adaptive_max_pool" #axes "d", site, x, size);                                                 \
    return adaptive_maxima(x, size, axes);                                                                           \
  }

TW_POOLS(1)
TW_POOLS(2)
TW_POOLS(3)

}  // namespace tapewatch
