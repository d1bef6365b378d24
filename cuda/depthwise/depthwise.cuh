// What the depthwise convolution kernels share.
//
// Note [Depthwise convolution on the device]
// A thread owns a small H x W tile of one channel, and slides along D through a chunk of planes. It loads its part of
// each input plane once, and uses it for every tap along D. The filter and the partial sums of the unfinished output
// planes stay in registers. Consecutive threads cover columns, then row blocks, then chunks, then channels and samples.
// So narrow planes leave no lane idle, and with few channels the chunks get shorter to keep the GPU full. Adjacent
// threads share loads through the L1 cache.
#pragma once

#include "cuda/conv/tiles.cuh"

namespace tapewatch::detail::gpu {

template <int kAlongD, int kAcross>
struct Filter {
  static constexpr int kDepth = kAlongD, kWidth = kAcross, kTaps = kDepth * kWidth * kWidth;
};

// Calls `visit(T, Filter, Constant<stride>)` and returns true if a kernel is instantiated for this call.
template <class Visitor>
bool visit_depthwise(const ConvCall& call, const Visitor& visit) {
  // Positions within a plane are 32-bit integers.
  constexpr int64_t kMaxPlaneSize = 1 << 30;
  const ConvAxis &d = call.shape.axes[0], &h = call.shape.axes[1], &w = call.shape.axes[2];
  const int64_t stride = std::max(h.stride, w.stride);
  const auto fits = [](const ConvAxis& axis, int64_t step) {
    return axis.dilation == 1 && (axis.stride == step || axis.out == 1) && axis.in < kMaxPlaneSize &&
           axis.padding < kMaxPlaneSize / 4;
  };
  if (!call.shape.is_depthwise() || stride > 2 || !fits(d, 1) || !fits(h, stride) || !fits(w, stride)) return false;
  if (std::max(h.in * w.in, h.out * w.out) > kMaxPlaneSize) return false;
  // The kernel would round the input gradient once for each output channel that contributes to it.
  if (is_narrow(call.dtype) && call.pass == ConvPass::InputGradient && call.shape.out_channels > call.shape.groups)
    return false;
  return dispatch_stored<AllFloats>(call.dtype, [&]<class T>(T) {
    const auto try_filter = [&]<class F>(F filter) {
      // A larger filter would not fit in the registers.
      if constexpr (F::kTaps * sizeof(Wide<T>) <= 512) {
        if (d.kernel != F::kDepth || h.kernel != F::kWidth || w.kernel != F::kWidth) return false;
        stride == 1 ? visit(T(), filter, Constant<1>()) : visit(T(), filter, Constant<2>());
        return true;
      } else {
        return false;
      }
    };
    return try_filter(Filter<3, 3>()) || try_filter(Filter<5, 5>()) || try_filter(Filter<5, 1>()) ||
           try_filter(Filter<1, 3>()) || try_filter(Filter<1, 7>());
  });
}

// The input (x) or the output (y) as stacks of H x W planes. In a 2D convolution the batch acts as the depth axis, so
// that a thread still has several planes to slide through.
struct Planes {
  Planes(const ConvShape& shape, bool of_y) {
    const auto extent = [&](int axis) { return of_y ? shape.axes[axis].out : shape.axes[axis].in; };
    const bool is_flat = shape.axes[0].kernel == 1 && shape.axes[0].in == 1 && shape.axes[0].padding == 0;
    channels = of_y ? shape.out_channels : shape.in_channels;
    samples = is_flat ? 1 : shape.batch;
    count = is_flat ? shape.batch : extent(0);
    rows = static_cast<int>(extent(1));
    columns = static_cast<int>(extent(2));
    channel_stride = extent(0) * rows * columns;
    stride = is_flat ? channels * channel_stride : int64_t{rows} * columns;
  }

  __device__ int64_t offset(int64_t sample, int64_t channel, int64_t plane, int row, int column) const {
    return (sample * channels + channel) * channel_stride + plane * stride + int64_t{row} * columns + column;
  }

  int64_t samples, channels, count, channel_stride, stride;
  int rows, columns;
};

// Which rows and columns of a tile lie inside a plane.
template <int kRows, int kColumns>
class TileMask {
 public:
  __device__ TileMask(const Planes& planes, int first_row, int first_column) {
    TW_UNROLLED (i, kRows) rows_ |= is_below(first_row + i, planes.rows) ? 1U << i : 0;
    TW_UNROLLED (i, kColumns) columns_ |= is_below(first_column + i, planes.columns) ? 1U << i : 0;
  }

  __device__ bool has_row(int row) const { return (rows_ >> row & 1) != 0; }
  __device__ bool has(int row, int column) const { return has_row(row) && (columns_ >> column & 1) != 0; }

  // All loads come before any use, so that they are in flight together.
  template <class T>
  __device__ void load(Wide<T> (&tile)[kRows][kColumns], Cursor<T> corner, int row_stride) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row, corner.advance(row_stride)) {
      TW_UNROLLED (column, kColumns) tile[row][column] = has(row, column) ? corner[column] : 0;
    }
  }

 private:
  __device__ static bool is_below(int index, int end) {
    return static_cast<unsigned>(index) < static_cast<unsigned>(end);
  }

  unsigned rows_ = 0, columns_ = 0;
};

// Enough to fill 132 multiprocessors.
inline constexpr int64_t kTargetThreads = 1 << 17;

// The number of planes in a chunk, given the threads per chunk. Longer chunks reload fewer halo planes, so they are
// only as short as is needed to fill the GPU.
inline int64_t chunk_length(int64_t planes, int64_t threads) {
  constexpr int64_t kMaxLength = 32;
  return ceil_div(planes, std::clamp(ceil_div(kTargetThreads, threads), ceil_div(planes, kMaxLength), planes));
}

}  // namespace tapewatch::detail::gpu
