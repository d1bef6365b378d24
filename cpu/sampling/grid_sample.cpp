// Grid sampling. The usual case runs in vectors, and the others one point at a time.
#include "core/kernels/interpolation.h"
#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/parallel.h"
#include "cpu/sampling/linear_sample.h"

namespace tapewatch::detail::cpu {
namespace {

// Neighbouring points read the same cache lines, but only so many planes fit in the cache at once.
constexpr int64_t kBlockPoints = 128, kBlockChannels = 8;

template <class T, class Stencil, class Visitor>
[[gnu::noinline]] void visit_any_point(const GridShape& shape, const T* point, int64_t i, const Visitor& visit) {
  visit(i, Stencil(shape, point));
}

// Calls `visit(i, stencil)` for the points of one sample. Most are inside the input and have no higher derivative,
// which removes most of the stencil's arithmetic. Given a slab, it skips the points that are far from it.
template <class T, class Stencil, class Visitor>
void for_each_stencil(const GridSampleCall& call, int64_t item, Range points, Visitor visit, Range slab = {0, 0}) {
  GridShape shape = call.shape;
  const bool is_plain = shape.orders[0] + shape.orders[1] + shape.orders[2] == 0;
  shape.orders[0] = shape.orders[1] = shape.orders[2] = 0;
  for (int64_t i = points.begin; i < points.end; ++i) {
    const T* const point = static_cast<const T*>(call.grid) + (item * shape.points + i) * shape.axes;
    if (slab.end > 0 && !Stencil::may_read(shape, point, static_cast<T>(slab.begin), static_cast<T>(slab.end)))
      continue;
    is_plain&& Stencil::is_inside(shape, point) ? visit(i, typename Stencil::Inside(shape, point))
                                                : visit_any_point<T, Stencil>(call.shape, point, i, visit);
  }
}

bool suits_vectors(const GridShape& shape) {
  // Up to this size, a float holds each pixel's position exactly.
  const auto fits = [](int64_t size) { return size >= 2 && size <= 1 << 24; };
  return shape.filter == Filter::Linear && shape.orders[0] + shape.orders[1] + shape.orders[2] == 0 &&
         shape.volume() <= INT32_MAX && std::all_of(shape.sizes, shape.sizes + shape.axes, fits);
}

// Forward and the grid's gradient, in which each point has results of its own.
template <class T, class Stencil>
void gather_points(const GridSampleCall& call, int64_t item, Range points, Range channels) {
  const int64_t volume = call.shape.volume(), count = call.shape.points, axes = call.shape.axes,
                plane = item * call.shape.channels + channels.begin;
  const bool is_forward = call.pass == GridPass::Forward;
  const T *const x = static_cast<const T*>(call.x) + plane * volume, *const grid = static_cast<const T*>(call.grid) +
                                                                                   item * count * axes;
  const T* const y = is_forward ? nullptr : static_cast<const T*>(call.y) + plane * count;
  T* const out = static_cast<T*>(call.out) + (is_forward ? plane * count : item * count * axes);
  if (!is_forward && channels.begin == 0) std::fill(out + points.begin * axes, out + points.end * axes, 0);

  const auto for_each_point = [&](const auto& visit) {
    if constexpr (std::is_same_v<T, float>) {
      if (suits_vectors(call.shape)) {
        bool is_done[kBlockPoints];
        kernels().sample_linear({call.shape, points.size(), channels.size(), x, grid + points.begin * axes,
                                 is_forward ? nullptr : y + points.begin, out + points.begin * (is_forward ? 1 : axes),
                                 is_done});
        for (int64_t i = points.begin; i < points.end; ++i) {
          if (!is_done[i - points.begin]) visit_any_point<T, Stencil>(call.shape, grid + i * axes, i, visit);
        }
        return;
      }
    }
    for_each_stencil<T, Stencil>(call, item, points, visit);
  };
  if (is_forward) {
    return for_each_point([=](int64_t i, const auto& stencil) __attribute__((always_inline)) {
      for (int64_t c = 0; c < channels.size(); ++c) out[c * count + i] = stencil.sample(x + c * volume);
    });
  }
  for_each_point([=](int64_t i, const auto& stencil) __attribute__((always_inline)) {
    T products[Stencil::kCorners] = {}, gradient[3] = {};
    for (int64_t c = 0; c < channels.size(); ++c) stencil.add_products(x + c * volume, y[c * count + i], products);
    stencil.write_gradient(products, gradient);
    TW_UNROLLED (axis, 3) {
      if (axis < axes) out[i * axes + axis] += gradient[axis];
    }
  });
}

// The input's gradient in a slab along the outermost axis. One thread adds all points to it, in order and in double.
template <class T, class Stencil>
void scatter_points(const GridSampleCall& call, int64_t item, Range channels, Range slab) {
  const int64_t volume = call.shape.volume(), count = call.shape.points,
                plane = item * call.shape.channels + channels.begin,
                step = volume / call.shape.sizes[call.shape.axes - 1], first = slab.begin * step,
                size = slab.size() * step;
  const host_cache::Scratch<double> sums(channels.size() * size);
  std::fill_n(sums.data(), channels.size() * size, 0);
  const T* const y = static_cast<const T*>(call.y) + plane * count;
  const auto add_point = [ =, to = sums.data() ](int64_t i, const auto& stencil) __attribute__((always_inline)) {
    for (int64_t c = 0; c < channels.size(); ++c) {
      const T gradient = y[c * count + i];
      TW_UNROLLED (corner, Stencil::kCorners) {
        const auto offset = static_cast<uint64_t>(stencil.offsets[corner] - first);  // huge if it is before the slab
        if (offset < static_cast<uint64_t>(size)) to[c * size + offset] += stencil.weights[corner] * gradient;
      }
    }
  };
  for_each_stencil<T, Stencil>(call, item, {0, count}, add_point, size < volume ? slab : Range{0, 0});
  for (int64_t c = 0; c < channels.size(); ++c)
    std::copy_n(sums.data() + c * size, size, static_cast<T*>(call.out) + (plane + c) * volume + first);
}

}  // namespace

void CpuBackend::run(const GridSampleCall& call) {
  const GridShape& shape = call.shape;
  dispatch_stencil(call, [&]<class T, class Stencil>() {
    const int64_t cost = Stencil::kCorners * (4 + shape.channels), blocks = ceil_div(shape.points, kBlockPoints);
    if (call.pass != GridPass::InputGradient) {
      return parallel_ranges(shape.batch * blocks, kBlockPoints * cost, [&](Range tasks) {
        for (int64_t task = tasks.begin; task < tasks.end; ++task) {
          const Range points = partition(shape.points, blocks, task % blocks);
          for (int64_t c = 0; c < shape.channels; c += kBlockChannels)
            gather_points<T, Stencil>(call, task / blocks, points, {c, std::min(c + kBlockChannels, shape.channels)});
        }
      });
    }
    // Each group of channels and each slab goes through all points again, so there are only as many as the threads
    // need.
    const int64_t wanted =
                      shape.batch * shape.points * cost >= kParallelElements ? ceil_div(threads(), shape.batch) : 1,
                  groups = std::clamp(wanted, ceil_div(shape.channels, kBlockChannels), shape.channels),
                  depth = shape.sizes[shape.axes - 1], slabs = std::min(ceil_div(wanted, groups), depth);
    parallel_ranges(shape.batch * groups * slabs, shape.points * cost / groups, [&](Range tasks) {
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        scatter_points<T, Stencil>(call, task / slabs / groups,
                                   partition(shape.channels, groups, task / slabs % groups),
                                   partition(depth, slabs, task % slabs));
      }
    });
  });
}

}  // namespace tapewatch::detail::cpu
