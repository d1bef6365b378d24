// The weight gradient of depthwise convolution, with split-K. See Note [Depthwise convolution on the device].
// Each thread accumulates all taps of one filter over its tiles. Each warp reduces its lanes to one split, and a second
// stage adds the splits.
#include "cuda/depthwise/depthwise.cuh"

namespace tapewatch::detail::gpu {
namespace {

template <class Stored, class F, int kStride>
struct DepthwiseBackwardWeight {
  using T = Wide<Stored>;
  static constexpr int kThreads = 128, kResidentBlocks = F::kTaps * sizeof(T) > 128 ? 2 : 4;
  static constexpr int kRows = 16 / sizeof(T) / (F::kTaps * sizeof(T) > 256 && kStride > 1 ? 2 : 1);
  static constexpr int kInRows = (kRows - 1) * kStride + F::kWidth;
  using Sums = T[F::kDepth][F::kWidth * F::kWidth];

  __device__ static void add_row(T (&sums)[F::kWidth * F::kWidth], T gradient, const T (&inputs)[kInRows][F::kWidth],
                                 int row) {
    TW_UNROLLED (tap, F::kWidth * F::kWidth)
      sums[tap] += gradient * inputs[row * kStride + tap / F::kWidth][tap % F::kWidth];
  }

  __device__ void add_tile(Sums& sums, int64_t channel, int64_t tile) const {
    int64_t sample = tile, in_channel = channel;
    const auto column = static_cast<int>(columns.divmod(sample));
    const int row = static_cast<int>(row_blocks.divmod(sample)) * kRows;
    const int64_t first_plane = chunks.divmod(sample) * chunk;
    if (sample >= y.samples) return;
    multiplier.divmod(in_channel);
    const int in_row = row * kStride - padding[1], in_column = column * kStride - padding[2];
    const TileMask<kInRows, F::kWidth> in_x(x, in_row, in_column);
    const TileMask<kRows, 1> in_y(y, row, column);
    const auto planes = static_cast<int>(std::min(chunk, y.count - first_plane));

    int64_t plane = first_plane - padding[0];
    Cursor next_inputs(input, format, x.offset(sample, in_channel, plane, in_row, in_column));
    Cursor next_gradients(out_gradient, format, y.offset(sample, channel, first_plane, row, column));
    // gradients[i] belongs to the output plane for which the current input plane is tap i.
    T gradients[F::kDepth][kRows][1] = {};
#pragma unroll 1
    for (int step = 0; step < planes + F::kDepth - 1; ++step, ++plane) {
#pragma unroll
      for (int i = (F::kDepth - 1) * kRows - 1; i >= 0; --i)
        gradients[i / kRows + 1][i % kRows][0] = gradients[i / kRows][i % kRows][0];
      if (step < planes) in_y.load(gradients[0], next_gradients, y.columns);
      if (plane >= 0 && plane < x.count) {
        T inputs[kInRows][F::kWidth];
        in_x.load(inputs, next_inputs, x.columns);
        // Planes and rows outside the output are skipped, since a zero gradient times an infinite input would give NaN.
        TW_UNROLLED (d, F::kDepth) {
          if (step < d || step - d >= planes) continue;
          TW_UNROLLED (r, kRows) {
            if (r == 0 || in_y.has_row(r)) add_row(sums[d], gradients[d][r][0], inputs, r);
          }
        }
      }
      next_inputs.advance(x.stride);
      next_gradients.advance(y.stride);
    }
  }

  __device__ void operator()() const {
    int64_t channel = thread_number() / kWarpSize;
    const int64_t split = splits.divmod(channel);
    if (channel >= y.channels) return;
    Sums sums = {};
#pragma unroll 1
    for (int64_t i = 0; i < tiles_per_lane; ++i)
      add_tile(sums, channel, (split * tiles_per_lane + i) * kWarpSize + lane_number());
    T* filter = partial + (split * y.channels + channel) * F::kTaps;
    TW_UNROLLED (tap, F::kTaps) {
      const T total = warp_sum(sums[tap / (F::kWidth * F::kWidth)][tap % (F::kWidth * F::kWidth)]);
      if (lane_number() == 0) filter[tap] = total;
    }
  }

  Planes x, y;
  int padding[3];
  int64_t chunk, tiles_per_lane;
  FastDivmod columns, row_blocks, chunks, multiplier, splits;
  Format format;
  const Stored *input, *out_gradient;
  T* partial;  // [splits, weights]
};

template <class T, class F, int kStride>
void launch_backward_weight_depthwise(const StreamGuard& guard, const ConvCall& call) {
  using Kernel = DepthwiseBackwardWeight<T, F, kStride>;
  // A lane accumulates in the compute type, so its sums are kept short to limit rounding error.
  constexpr int64_t kMaxPlanesPerLane = 32;
  const Planes x(call.shape, false), y(call.shape, true);
  const int64_t row_blocks = ceil_div(y.rows, Kernel::kRows), per_chunk = y.samples * row_blocks * y.columns;
  const int64_t chunk = chunk_length(y.count, y.channels * per_chunk), chunks = ceil_div(y.count, chunk);
  const int64_t rounds = ceil_div(chunks * per_chunk, kWarpSize);
  const int64_t per_lane = std::clamp<int64_t>(rounds * kWarpSize * y.channels / kTargetThreads, 1,
                                               std::min(rounds, kMaxPlanesPerLane / chunk));
  const int64_t splits = ceil_div(rounds, per_lane);
  const PartialWeights<T> partial(guard, call, splits);
  const auto padding = [&](int axis) { return static_cast<int>(call.shape.axes[axis].padding); };
  launch(guard,
         Kernel{.x = x,
                .y = y,
                .padding = {padding(0), padding(1), padding(2)},
                .chunk = chunk,
                .tiles_per_lane = per_lane,
                .columns = y.columns,
                .row_blocks = row_blocks,
                .chunks = chunks,
                .multiplier = y.channels / x.channels,
                .splits = splits,
                .format = call.dtype,
                .input = static_cast<const T*>(call.x),
                .out_gradient = static_cast<const T*>(call.y),
                .partial = partial.data()},
         y.channels * splits * kWarpSize);
  partial.reduce();
}

}  // namespace

void conv_backward_weight_depthwise(const StreamGuard& guard, const ConvCall& call) {
  visit_depthwise(call, [&]<class T, class F, int kStride>(T, F, Constant<kStride>) {
    launch_backward_weight_depthwise<T, F, kStride>(guard, call);
  });
}

}  // namespace tapewatch::detail::gpu
