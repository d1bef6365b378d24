// Grid sampling, with a thread for each point. The input's gradient goes through the sorting scatter, since atomic
// additions would make it depend on the order of the threads.
#include "core/kernels/interpolation.h"
#include "cuda/runtime/kernel.cuh"

namespace tapewatch::detail::gpu {
namespace {

// Forward and the grid's gradient.
template <class T, class Stencil>
struct GatherPoints {
  static constexpr int kThreads = 128;

  __device__ void operator()() const {
    const GridShape& shape = call.shape;
    int64_t item = thread_number();
    const int64_t point = points.divmod(item);
    if (item >= shape.batch) return;
    const Stencil stencil(shape, static_cast<const T*>(call.grid) + thread_number() * shape.axes);
    T* const out = static_cast<T*>(call.out);
    T products[Stencil::kCorners] = {};
    for (int64_t plane = item * shape.channels; plane < (item + 1) * shape.channels; ++plane) {
      const T* const x = static_cast<const T*>(call.x) + plane * shape.volume();
      if (call.pass == GridPass::Forward) {
        out[plane * shape.points + point] = stencil.sample(x);
      } else {
        stencil.add_products(x, static_cast<const T*>(call.y)[plane * shape.points + point], products);
      }
    }
    if (call.pass == GridPass::GridGradient) stencil.write_gradient(products, out + thread_number() * shape.axes);
  }

  GridSampleCall call;
  FastDivmod points;
};

// For `count` points from `first` on, writes each corner's row in a table [batch * volume, channels], and the terms to
// add there. A corner outside the input adds zeros, to rows that differ so that no sum gets long.
template <class T, class Stencil>
struct ListTerms {
  static constexpr int kThreads = 128;

  __device__ void operator()() const {
    const GridShape& shape = call.shape;
    if (thread_number() >= count) return;
    int64_t item = first + thread_number();
    const Stencil stencil(shape, static_cast<const T*>(call.grid) + item * shape.axes);
    const int64_t point = points.divmod(item), slot = thread_number() * Stencil::kCorners;
    TW_UNROLLED (corner, Stencil::kCorners)
      rows[slot + corner] =
          item * shape.volume() + (stencil.reads(corner) ? stencil.offsets[corner] : point % shape.volume());
    for (int64_t c = 0; c < shape.channels; ++c) {
      const T gradient = static_cast<const T*>(call.y)[(item * shape.channels + c) * shape.points + point];
      TW_UNROLLED (corner, Stencil::kCorners)
        terms[(slot + corner) * shape.channels + c] = stencil.reads(corner) ? stencil.weights[corner] * gradient : 0;
    }
  }

  GridSampleCall call;
  FastDivmod points;
  int64_t first, count;
  int64_t* rows;
  T* terms;
};

template <class T, class Stencil>
void scatter_points(const StreamGuard& guard, const GridSampleCall& call) {
  constexpr int64_t kMostTerms = 1 << 25;
  const int64_t batch = call.shape.batch, channels = call.shape.channels, volume = call.shape.volume();
  const int64_t total = batch * call.shape.points;
  const int64_t chunk = std::min(total, ceil_div(kMostTerms, Stencil::kCorners * (channels + 3)));
  const Scratch<T> table(guard, batch * volume * channels), terms(guard, chunk * Stencil::kCorners * channels);
  const Scratch<int64_t> rows(guard, chunk * Stencil::kCorners);
  check(cudaMemsetAsync(table.data(), 0, batch * volume * channels * sizeof(T), guard.stream()), "clear memory");
  for (int64_t first = 0; first < total; first += chunk) {
    const int64_t count = std::min(chunk, total - first);
    launch(guard, ListTerms<T, Stencil>{call, call.shape.points, first, count, rows.data(), terms.data()}, count);
    guard.backend().run(ScatterCall{{call.dtype,
                                     {1, batch * volume, channels},
                                     count * Stencil::kCorners,
                                     rows.data(),
                                     table.data(),
                                     terms.data(),
                                     false},
                                    ReduceOp::Add,
                                    nullptr});
  }
  const int64_t channels_last[] = {volume * channels, 1, channels};
  guard.backend().run(ElementwiseCall(kElementwiseKernel<functors::Identity>, call.dtype, call.out, {table.data()},
                                      {batch, channels, volume}, {nullptr, channels_last}));
}

}  // namespace

void CudaBackend::run(const GridSampleCall& call) {
  const StreamGuard guard(*this);
  dispatch_stencil(call, [&]<class T, class Stencil>() {
    if (call.pass == GridPass::InputGradient) return scatter_points<T, Stencil>(guard, call);
    launch(guard, GatherPoints<T, Stencil>{call, call.shape.points}, call.shape.batch * call.shape.points);
  });
}

}  // namespace tapewatch::detail::gpu
