// Grid sampling. Each pass computes the stencils of a block of points, and then uses them for one channel at a time.
#include <array>

#include "core/kernels/interpolation.h"
#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {
namespace {

constexpr int64_t kBlockPoints = 64;

// The stencils of up to kBlockPoints points of one sample.
template <class T, class Stencil>
struct PointBlock {
  PointBlock(const GridSampleCall& call, int64_t item, int64_t first)
      : count(std::min(kBlockPoints, call.shape.points - first)) {
    const GridShape shape = call.shape;
    const T* const points = static_cast<const T*>(call.grid) + (item * shape.points + first) * shape.axes;
    for (int64_t i = 0; i < count; ++i) new (stencils + i) Stencil(shape, points + i * shape.axes);
  }

  int64_t count;
  Stencil stencils[kBlockPoints];
};

// Forward and the grid's gradient, in which each point has results of its own.
template <class T, class Stencil>
void gather_points(const GridSampleCall& call, int64_t item, int64_t first) {
  const GridShape& shape = call.shape;
  const PointBlock<T, Stencil> block(call, item, first);
  const T* x = static_cast<const T*>(call.x) + item * shape.channels * shape.volume();
  const int64_t start = item * shape.channels * shape.points + first, end = start + shape.channels * shape.points;
  T* const out = static_cast<T*>(call.out);
  if (call.pass == GridPass::Forward) {
    for (int64_t row = start; row < end; row += shape.points, x += shape.volume()) {
      for (int64_t i = 0; i < block.count; ++i) out[row + i] = block.stencils[i].sample(x);
    }
    return;
  }
  T products[kBlockPoints][Stencil::kCorners] = {};
  for (int64_t row = start; row < end; row += shape.points, x += shape.volume()) {
    for (int64_t i = 0; i < block.count; ++i)
      block.stencils[i].add_products(x, static_cast<const T*>(call.y)[row + i], products[i]);
  }
  for (int64_t i = 0; i < block.count; ++i)
    block.stencils[i].write_gradient(products[i], out + (item * shape.points + first + i) * shape.axes);
}

// The input's gradient. One thread adds all points to a plane, in order and in double.
template <class T, class Stencil>
void scatter_points(const GridSampleCall& call, int64_t item, Range channels) {
  const GridShape& shape = call.shape;
  const int64_t volume = shape.volume(), plane = item * shape.channels + channels.begin;
  const host_cache::Scratch<double> sums(channels.size() * volume);
  std::fill_n(sums.data(), channels.size() * volume, 0);
  for (int64_t first = 0; first < shape.points; first += kBlockPoints) {
    const PointBlock<T, Stencil> block(call, item, first);
    for (int64_t c = 0; c < channels.size(); ++c) {
      const T* const y = static_cast<const T*>(call.y) + (plane + c) * shape.points + first;
      double* const to = &sums[c * volume];
      for (int64_t i = 0; i < block.count; ++i) {
        const Stencil& stencil = block.stencils[i];
        TW_UNROLLED (corner, Stencil::kCorners) {
          if (stencil.offsets[corner] >= 0) to[stencil.offsets[corner]] += stencil.weights[corner] * y[i];
        }
      }
    }
  }
  std::copy_n(sums.data(), channels.size() * volume, static_cast<T*>(call.out) + plane * volume);
}

}  // namespace

void CpuBackend::run(const GridSampleCall& call) {
  const GridShape& shape = call.shape;
  dispatch_stencil(call, [&]<class T, class Stencil>() {
    const int64_t cost = Stencil::kCorners * (4 + shape.channels), blocks = ceil_div(shape.points, kBlockPoints);
    if (call.pass != GridPass::InputGradient) {
      return parallel_ranges(shape.batch * blocks, kBlockPoints * cost, [&](Range tasks) {
        for (int64_t task = tasks.begin; task < tasks.end; ++task)
          gather_points<T, Stencil>(call, task / blocks, task % blocks * kBlockPoints);
      });
    }
    // Each group of channels computes the stencils again, so there are only as many as the threads need.
    constexpr int64_t kMostChannels = 16;
    const int64_t groups =
        std::clamp(ceil_div(threads(), shape.batch), ceil_div(shape.channels, kMostChannels), shape.channels);
    parallel_for(shape.batch * groups, shape.batch * shape.points * cost >= kParallelElements, [&](int64_t task) {
      scatter_points<T, Stencil>(call, task / groups, partition(shape.channels, groups, task % groups));
    });
  });
}

}  // namespace tapewatch::detail::cpu
