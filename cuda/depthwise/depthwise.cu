// Depthwise convolution: the forward pass and the input gradient. See Note [Depthwise convolution on the device].
#include "cuda/depthwise/depthwise.cuh"

namespace tapewatch::detail::gpu {
namespace {

// Output i and tap t of a tile read input (i * kUp + t) / kDown, if the division is exact. In the forward pass, kUp is
// the stride. In the input gradient, kDown is the stride and the filter is flipped.
template <class Stored, class F, int kUp, int kDown>
struct Depthwise {
  using T = Wide<Stored>;
  static constexpr int kThreads = 128, kResidentBlocks = F::kTaps * sizeof(T) > 128 ? 2 : 4;
  static constexpr int kRows = F::kTaps * sizeof(T) > 256 && kUp* kDown > 1 ? 2 : sizeof(T) == 4 ? 4 : 2;
  static constexpr int kColumns = kDown;
  static constexpr int kInRows = ((kRows - 1) * kUp + F::kWidth - 1) / kDown + 1;
  static constexpr int kInColumns = (kColumns - 1 + F::kWidth - 1) / kDown + 1;
  using Weights = T[F::kDepth][F::kWidth][F::kWidth];
  // sums[i] belongs to the output plane for which the current input plane is tap i.
  using Sums = T[F::kDepth][kRows][kColumns];

  template <bool kReversed>
  __device__ void load(Weights& weights, const Stored* filter) const {
    TW_UNROLLED (tap, F::kTaps) {
      weights[tap / F::kWidth / F::kWidth][tap / F::kWidth % F::kWidth][tap % F::kWidth] =
          format.widen(__ldg(filter + (kReversed ? F::kTaps - 1 - tap : tap)));
    }
  }

  __device__ static void add_plane(Sums& sums, const Weights& weights, const T (&inputs)[kInRows][kInColumns]) {
    TW_UNROLLED (tap, F::kTaps) {
      const int d = tap % F::kDepth, h = tap / F::kDepth / F::kWidth, w = tap / F::kDepth % F::kWidth;
      TW_UNROLLED (i, kRows * kColumns) {
        const int row = i / kColumns * kUp + h, column = i % kColumns + w;
        if (row % kDown == 0 && column % kDown == 0)
          sums[d][i / kColumns][i % kColumns] += weights[d][h][w] * inputs[row / kDown][column / kDown];
      }
    }
  }

  __device__ void operator()() const {
    int64_t sample = thread_number();
    const auto column = static_cast<int>(columns.divmod(sample)),
               row_block = static_cast<int>(row_blocks.divmod(sample));
    const int64_t first_plane = chunks.divmod(sample) * chunk, channel = channels.divmod(sample);
    if (sample >= out.samples) return;
    int64_t first_source = channel;
    outputs_per_input.divmod(first_source);
    const int in_row = row_block * (kRows * kUp / kDown) + h.in_start, in_column = column * kUp + w.in_start;
    const int out_row = row_block * kRows + h.out_start, out_column = column * kColumns + w.out_start;
    const TileMask<kInRows, kInColumns> reads(in, in_row, in_column);
    const TileMask<kRows, kColumns> writes(out, out_row, out_column);
    const int steps = static_cast<int>(std::min(chunk, out.count - first_plane)) + F::kDepth - 1;
    const T bias_value = bias != nullptr ? format.widen(bias[channel]) : 0;

#pragma unroll 1
    for (int64_t source = 0; source < sources; ++source) {
      const Stored* filter = filters + (channel * sources + source) * F::kTaps;
      Weights weights;
      is_reversed ? load<true>(weights, filter) : load<false>(weights, filter);
      int64_t plane = first_plane + first_in_plane;
      Cursor next(input, format, in.offset(sample, first_source * sources + source, plane, in_row, in_column));
      int64_t out_offset = out.offset(sample, channel, first_plane, out_row, out_column);
      Sums sums = {};
#pragma unroll 1
      for (int step = 0; step < steps; ++step, ++plane, next.advance(in.stride)) {
        if (plane >= 0 && plane < in.count) {
          T inputs[kInRows][kInColumns];
          reads.load(inputs, next, in.columns);
          add_plane(sums, weights, inputs);
        }
        const bool is_complete = step >= F::kDepth - 1;
        TW_UNROLLED (i, kRows * kColumns) {
          const int r = i / kColumns, c = i % kColumns;
          if (is_complete && writes.has(r, c)) {
            Stored& result = output[out_offset + int64_t{r} * out.columns + c];
            const bool adds = !kIsStoredNarrow<Stored> && source > 0;
            result = format.round<Stored>(sums[F::kDepth - 1][r][c] + (adds ? format.widen(result) : bias_value));
          }
#pragma unroll
          for (int d = F::kDepth - 1; d >= 0; --d) sums[d][r][c] = d > 0 ? sums[d - 1][r][c] : 0;
        }
        if (is_complete) out_offset += out.stride;
      }
    }
  }

  // Where the first tile's inputs and results begin.
  struct Origin {
    int in_start, out_start;
  };

  Planes in, out;
  Origin h, w;
  int64_t first_in_plane, chunk;
  FastDivmod columns, row_blocks, chunks, channels, outputs_per_input;
  int64_t sources;  // the input channels that contribute to each output channel
  bool is_reversed;
  Format format;
  const Stored *input, *filters, *bias;
  Stored* output;
};

template <class Kernel, class T>
void launch_depthwise(const StreamGuard& guard, const ConvCall& call, int stride) {
  const bool backward = call.pass == ConvPass::InputGradient;
  // The gradient's tiles begin at multiples of the stride in the padded input.
  const auto origin_of = [&](const ConvAxis& axis, int step) {
    const auto padding = static_cast<int>(axis.padding), taps = static_cast<int>(axis.kernel);
    return backward ? typename Kernel::Origin{padding / step - (taps - 1) / step, -(padding % step)}
                    : typename Kernel::Origin{-padding, 0};
  };
  const Planes in(call.shape, backward), out(call.shape, !backward);
  const auto h = origin_of(call.shape.axes[1], stride), w = origin_of(call.shape.axes[2], stride);
  const int64_t row_blocks = ceil_div(out.rows - h.out_start, Kernel::kRows);
  const int64_t columns = ceil_div(out.columns - w.out_start, Kernel::kColumns);
  const int64_t threads = out.samples * out.channels * row_blocks * columns;
  const int64_t chunk = chunk_length(out.count, threads), chunks = ceil_div(out.count, chunk);
  const int64_t multiplier = call.shape.out_channels / call.shape.groups;
  launch(guard,
         Kernel{.in = in,
                .out = out,
                .h = h,
                .w = w,
                .first_in_plane = origin_of(call.shape.axes[0], 1).in_start,
                .chunk = chunk,
                .columns = columns,
                .row_blocks = row_blocks,
                .chunks = chunks,
                .channels = out.channels,
                .outputs_per_input = backward ? 1 : multiplier,
                .sources = backward ? multiplier : 1,
                .is_reversed = backward,
                .format = call.dtype,
                .input = static_cast<const T*>(backward ? call.y : call.x),
                .filters = static_cast<const T*>(call.w),
                .bias = static_cast<const T*>(call.bias),
                .output = static_cast<T*>(backward ? call.x : call.y)},
         threads * chunks);
}

}  // namespace

bool has_depthwise_kernel(const ConvCall& call) {
  return visit_depthwise(call, [](auto...) {});
}

void conv_depthwise(const StreamGuard& guard, const ConvCall& call) {
  visit_depthwise(call, [&]<class T, class F, int kStride>(T, F, Constant<kStride>) {
    call.pass == ConvPass::Forward ? launch_depthwise<Depthwise<T, F, kStride, 1>, T>(guard, call, kStride)
                                   : launch_depthwise<Depthwise<T, F, 1, kStride>, T>(guard, call, kStride);
  });
}

}  // namespace tapewatch::detail::gpu
