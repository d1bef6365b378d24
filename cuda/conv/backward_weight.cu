// The weight gradient of direct convolution. See Note [Direct convolution on the device].
// There are few weights, and each is a sum over all voxels, so this uses split-K. A warp sums one tile of weights over
// one split of the voxels, and a second stage adds the splits. Adjacent warps work on the same split, so they share
// loads through the cache.
#include "cuda/conv/tiles.cuh"

namespace tapewatch::detail::gpu {
namespace {

constexpr int64_t kTargetWarps = 1 << 14;
// A lane accumulates in the compute type, so its sums are kept short to limit rounding error.
constexpr int64_t kMaxRowBlocksPerLane = 32;
constexpr int64_t kMaxPartialSums = 1 << 24;

// A warp's tile is kChannels output channels by kTapGroup x kTapGroup taps, for one input channel and one tap along D.
template <class Stored, int kChannels, int kTapGroup>
struct BackwardWeight {
  using T = Wide<Stored>;
  static constexpr int kThreads = 128, kResidentBlocks = 2;
  static constexpr int kRows = kRowsPerThread<T>, kInputRows = kRows + kTapGroup - 1;
  using Sums = T[kChannels][kTapGroup][kTapGroup];

  struct Tile {
    int64_t tap_d, tap_h, tap_w;
    int64_t group, in_channel, out_channel;  // the channels count within the group
    int channels;
  };

  __device__ static void add_rows(Sums& sums, const T (&gradients)[kRows][kChannels],
                                  const T (&inputs)[kInputRows][kTapGroup], int count) {
    TW_UNROLLED (row, kRows) {
      if (row >= count) break;
      TW_UNROLLED (channel, kChannels) {
        TW_UNROLLED (tap, kTapGroup * kTapGroup)
          sums[channel][tap / kTapGroup][tap % kTapGroup] +=
              gradients[row][channel] * inputs[row + tap / kTapGroup][tap % kTapGroup];
      }
    }
  }

  __device__ void add_row_block(Sums& sums, const Tile& tile, int64_t row_block) const {
    int64_t sample = row_block;
    const int64_t column = columns.divmod(sample), first_row = row_blocks.divmod(sample) * kRows;
    const int64_t plane = planes.divmod(sample);
    const uint64_t z = d.position(plane, tile.tap_d), y = h.position(first_row, tile.tap_h);
    if (sample >= batch || z >= d.size) return;

    const int64_t group = sample * groups.value() + tile.group, out_plane = rows * columns.value();
    const uint64_t x = w.position(column, tile.tap_w), in_channel = group * in_channels.value() + tile.in_channel;
    Cursor next_inputs(in, format, ((in_channel * d.size + z) * h.size + y) * w.size + x);
    const unsigned rows_inside = h.template inside_from<kInputRows>(y);

    // All loads come first, so that they are in flight together.
    T inputs[kInputRows][kTapGroup];
#pragma unroll
    for (int i = 0; i < kInputRows; ++i, next_inputs.advance(in_row_step)) {
      TW_UNROLLED (j, kTapGroup) inputs[i][j] = (rows_inside >> i & 1) != 0 && x + j < w.size ? next_inputs[j] : 0;
    }
    // Past the last row or channel, the loads repeat it to avoid bounds checks. Those values are not used.
    const int rows_here = rows - first_row < kRows ? static_cast<int>(rows - first_row) : kRows;
    const int64_t out_volume = planes.value() * out_plane;
    Cursor next_row(out_gradient, format,
                    (group * out_channels + tile.out_channel) * out_volume + plane * out_plane +
                        first_row * columns.value() + column);
    T gradients[kRows][kChannels];
#pragma unroll
    for (int row = 0; row < kRows; next_row.advance(++row < rows_here ? columns.value() : 0)) {
      Cursor next = next_row;
#pragma unroll
      for (int channel = 0; channel < kChannels; next.advance(++channel < tile.channels ? out_volume : 0))
        gradients[row][channel] = next[0];
    }

    // A full row block gets its own branch-free code, because the compiler would move the loads into any branches.
    if (rows_here == kRows) return add_rows(sums, gradients, inputs, kRows);
    add_rows(sums, gradients, inputs, rows_here);
  }

  __device__ void operator()() const {
    int64_t split = thread_number() / kWarpSize;
    Tile tile;
    tile.tap_w = tap_groups_w.divmod(split) * kTapGroup;
    tile.tap_h = tap_groups_h.divmod(split) * kTapGroup;
    tile.tap_d = taps_d.divmod(split);
    tile.in_channel = in_channels.divmod(split);
    tile.out_channel = tiles.divmod(split) * kChannels;
    tile.group = groups.divmod(split);
    if (split >= splits) return;
    tile.channels = static_cast<int>(std::min(out_channels - tile.out_channel, int64_t{kChannels}));

    Sums sums = {};
#pragma unroll 1
    for (int64_t i = 0; i < row_blocks_per_lane; ++i)
      add_row_block(sums, tile, (split * row_blocks_per_lane + i) * kWarpSize + lane_number());

    TW_UNROLLED (channel, kChannels) {
      if (channel >= tile.channels) break;
      const int64_t out_channel = (split * groups.value() + tile.group) * out_channels + tile.out_channel + channel;
      const int64_t filter = out_channel * in_channels.value() + tile.in_channel;
      T* corner = partial + ((filter * d.taps + tile.tap_d) * h.taps + tile.tap_h) * w.taps + tile.tap_w;
      TW_UNROLLED (tap, kTapGroup * kTapGroup) {
        const T total = warp_sum(sums[channel][tap / kTapGroup][tap % kTapGroup]);
        if (lane_number() == 0) corner[tap / kTapGroup * w.taps + tap % kTapGroup] = total;
      }
    }
  }

  Window d, h, w;
  uint64_t in_row_step;
  int64_t batch, rows, out_channels;
  FastDivmod columns, row_blocks, planes;
  FastDivmod tap_groups_w, tap_groups_h, taps_d, in_channels, tiles, groups;
  int64_t splits, row_blocks_per_lane;
  Format format;
  const Stored *in, *out_gradient;
  T* partial;  // [splits, weights]
};

template <class T, int kChannels, int kTapGroup>
void launch_backward_weight(const StreamGuard& guard, const ConvCall& call) {
  using Kernel = BackwardWeight<T, kChannels, kTapGroup>;
  const ConvShape& shape = call.shape;
  const auto& [d, h, w] = shape.axes;
  const int64_t inputs = shape.in_channels / shape.groups, outputs = shape.out_channels / shape.groups;
  const int64_t filters = inputs * d.kernel * h.kernel * w.kernel, weights = shape.out_channels * filters;
  const int64_t tiles = ceil_div(outputs, kChannels),
                warps_per_split = shape.groups * tiles * filters / (kTapGroup * kTapGroup);
  const int64_t row_blocks = ceil_div(h.out, Kernel::kRows),
                rounds = ceil_div(shape.batch * d.out * row_blocks * w.out, kWarpSize);

  // A lane gets at least 4 row blocks, because the warp's final reduction costs as much as two or three.
  const int64_t wanted = std::clamp<int64_t>(rounds * warps_per_split / kTargetWarps, 4, int64_t{kMaxRowBlocksPerLane});
  const int64_t per_lane = std::min(rounds, std::max(wanted, ceil_div(rounds, ceil_div(kMaxPartialSums, weights))));
  const int64_t splits = ceil_div(rounds, per_lane);
  const PartialWeights<T> partial(guard, call, splits);
  launch(guard,
         Kernel{.d = Window::of(d),
                .h = Window::of(h),
                .w = Window::of(w),
                .in_row_step = static_cast<uint64_t>(h.stride) * w.in,
                .batch = shape.batch,
                .rows = h.out,
                .out_channels = outputs,
                .columns = w.out,
                .row_blocks = row_blocks,
                .planes = d.out,
                .tap_groups_w = w.kernel / kTapGroup,
                .tap_groups_h = h.kernel / kTapGroup,
                .taps_d = d.kernel,
                .in_channels = inputs,
                .tiles = tiles,
                .groups = shape.groups,
                .splits = splits,
                .row_blocks_per_lane = per_lane,
                .format = call.dtype,
                .in = static_cast<const T*>(call.x),
                .out_gradient = static_cast<const T*>(call.y),
                .partial = partial.data()},
         splits * warps_per_split * kWarpSize);
  partial.reduce();
}

}  // namespace

void conv_backward_weight_direct(const StreamGuard& guard, const ConvCall& call) {
  const ConvShape& shape = call.shape;
  const int tap_group = Window::of(shape.axes[1]).tap_group();
  dispatch_stored<AllFloats>(call.dtype, [&]<class T>(T) {
    visit_tap_group(shape.axes[2].kernel % tap_group == 0 && shape.axes[2].dilation == 1 ? tap_group : 1,
                    [&]<int kTapGroup>(Constant<kTapGroup>) {
                      // More channels would not fit in the registers.
                      visit_tile_channels<(kTapGroup < 5          ? 6
                                           : sizeof(Wide<T>) == 4 ? 3
                                                                  : 2)>(
                          shape.out_channels / shape.groups, [&]<int kChannels>(Constant<kChannels>) {
                            launch_backward_weight<T, kChannels, kTapGroup>(guard, call);
                          });
                    });
  });
}

}  // namespace tapewatch::detail::gpu
