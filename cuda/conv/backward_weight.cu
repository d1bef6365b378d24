// The weight gradient: few results, each a sum over all voxels. See Note [Direct convolution on the device].
// Space is cut into pieces. A warp sums one tile of weights over one piece, and a second stage adds the pieces up.
// The warps of a block work on the same piece, so they find each other's loads in the cache.
#include "cuda/conv/tiles.cuh"

namespace tapewatch::detail::gpu {
namespace {

constexpr int64_t kWantedWarps = 1 << 14;
// A lane's sums are in the tensors' dtype, so they should be short.
constexpr int64_t kMostStripsPerLane = 32;
constexpr int64_t kMostPartialSums = 1 << 24;

// The tile is kChannels output channels by kRun x kRun taps, of one input channel and one tap along D.
template <class T, int kChannels, int kRun>
struct WeightGradient {
  static constexpr int kThreads = 128, kResidentBlocks = 2;
  static constexpr int kRows = kStripRows<T>, kInputRows = kRows + kRun - 1;
  using Sums = T[kChannels][kRun][kRun];

  struct Tile {
    int64_t tap_d, tap_h, tap_w;
    int64_t group, in_channel, out_channel;  // the channels count within the group
    int channels;
  };

  __device__ static void add_rows(Sums& sums, const T (&gradients)[kRows][kChannels],
                                  const T (&inputs)[kInputRows][kRun], int count) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (row >= count) break;
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) {
#pragma unroll
        for (int tap = 0; tap < kRun * kRun; ++tap)
          sums[channel][tap / kRun][tap % kRun] += gradients[row][channel] * inputs[row + tap / kRun][tap % kRun];
      }
    }
  }

  __device__ void add_strip(Sums& sums, const Tile& tile, int64_t strip) const {
    int64_t sample = strip;
    const int64_t column = columns.divmod(sample), first_row = strips.divmod(sample) * kRows;
    const int64_t plane = planes.divmod(sample);
    const uint64_t z = d.position(plane, tile.tap_d), y = h.position(first_row, tile.tap_h);
    if (sample >= batch || z >= d.size) return;

    const int64_t group = sample * groups.value() + tile.group, out_plane = rows * columns.value();
    const uint64_t x = w.position(column, tile.tap_w), in_channel = group * in_channels.value() + tile.in_channel;
    Cursor next_inputs(in, ((in_channel * d.size + z) * h.size + y) * w.size + x);
    const unsigned rows_inside = h.template inside_from<kInputRows>(y);

    // All loads come first, so that they are in flight together.
    T inputs[kInputRows][kRun];
#pragma unroll
    for (int i = 0; i < kInputRows; ++i, next_inputs.advance(in_row_step)) {
#pragma unroll
      for (int j = 0; j < kRun; ++j) inputs[i][j] = (rows_inside >> i & 1) != 0 && x + j < w.size ? next_inputs[j] : 0;
    }
    // Past the last row or channel they repeat it, which spares a test for each. Those values are not used.
    const int rows_here = rows - first_row < kRows ? static_cast<int>(rows - first_row) : kRows;
    const int64_t out_volume = planes.value() * out_plane;
    Cursor next_row(out_gradient, (group * out_channels + tile.out_channel) * out_volume + plane * out_plane +
                                      first_row * columns.value() + column);
    T gradients[kRows][kChannels];
#pragma unroll
    for (int row = 0; row < kRows; next_row.advance(++row < rows_here ? columns.value() : 0)) {
      Cursor next = next_row;
#pragma unroll
      for (int channel = 0; channel < kChannels; next.advance(++channel < tile.channels ? out_volume : 0))
        gradients[row][channel] = next[0];
    }

    // A whole strip has code of its own, without branches into which the compiler would move the loads.
    if (rows_here == kRows) return add_rows(sums, gradients, inputs, kRows);
    add_rows(sums, gradients, inputs, rows_here);
  }

  __device__ void operator()() const {
    int64_t piece = thread_number() / kWarp;
    Tile tile;
    tile.tap_w = runs_w.divmod(piece) * kRun;
    tile.tap_h = runs_h.divmod(piece) * kRun;
    tile.tap_d = taps_d.divmod(piece);
    tile.in_channel = in_channels.divmod(piece);
    tile.out_channel = tiles.divmod(piece) * kChannels;
    tile.group = groups.divmod(piece);
    if (piece >= pieces) return;
    tile.channels = static_cast<int>(std::min(out_channels - tile.out_channel, int64_t{kChannels}));

    Sums sums = {};
#pragma unroll 1
    for (int64_t i = 0; i < strips_per_lane; ++i)
      add_strip(sums, tile, (piece * strips_per_lane + i) * kWarp + lane_number());

#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel) {
      if (channel >= tile.channels) break;
      const int64_t out_channel = (piece * groups.value() + tile.group) * out_channels + tile.out_channel + channel;
      const int64_t filter = out_channel * in_channels.value() + tile.in_channel;
      T* corner = partial + ((filter * d.taps + tile.tap_d) * h.taps + tile.tap_h) * w.taps + tile.tap_w;
#pragma unroll
      for (int tap = 0; tap < kRun * kRun; ++tap) {
        const T total = sum_over_lanes(sums[channel][tap / kRun][tap % kRun]);
        if (lane_number() == 0) corner[tap / kRun * w.taps + tap % kRun] = total;
      }
    }
  }

  Window d, h, w;
  uint64_t in_row_step;
  int64_t batch, rows, out_channels;
  FastDivmod columns, strips, planes;
  FastDivmod runs_w, runs_h, taps_d, in_channels, tiles, groups;
  int64_t pieces, strips_per_lane;
  const T *in, *out_gradient;
  T* partial;  // [pieces, weights]
};

template <class T, int kChannels, int kRun>
void sum_in_tiles(const StreamGuard& work, const ConvCall& call) {
  using Kernel = WeightGradient<T, kChannels, kRun>;
  const ConvShape& shape = call.shape;
  const auto& [d, h, w] = shape.axes;
  const int64_t inputs = shape.in_channels / shape.groups, outputs = shape.out_channels / shape.groups;
  const int64_t filters = inputs * d.kernel * h.kernel * w.kernel, weights = shape.out_channels * filters;
  const int64_t tiles = ceil_div(outputs, kChannels), warps_per_piece = shape.groups * tiles * filters / (kRun * kRun);
  const int64_t strips = ceil_div(h.out, Kernel::kRows), rounds = ceil_div(shape.batch * d.out * strips * w.out, kWarp);

  // At least a few strips each, because a warp's last step costs as much as two or three.
  const int64_t wanted = std::clamp<int64_t>(rounds * warps_per_piece / kWantedWarps, 4, int64_t{kMostStripsPerLane});
  const int64_t per_lane = std::min(rounds, std::max(wanted, ceil_div(rounds, ceil_div(kMostPartialSums, weights))));
  const int64_t pieces = ceil_div(rounds, per_lane);
  const Scratch<T> partial(work, pieces > 1 ? pieces * weights : 0);
  launch(work,
         Kernel{.d = Window::of(d),
                .h = Window::of(h),
                .w = Window::of(w),
                .in_row_step = static_cast<uint64_t>(h.stride) * w.in,
                .batch = shape.batch,
                .rows = h.out,
                .out_channels = outputs,
                .columns = w.out,
                .strips = strips,
                .planes = d.out,
                .runs_w = w.kernel / kRun,
                .runs_h = h.kernel / kRun,
                .taps_d = d.kernel,
                .in_channels = inputs,
                .tiles = tiles,
                .groups = shape.groups,
                .pieces = pieces,
                .strips_per_lane = per_lane,
                .in = static_cast<const T*>(call.x),
                .out_gradient = static_cast<const T*>(call.y),
                .partial = pieces > 1 ? partial.data() : static_cast<T*>(call.w)},
         pieces * warps_per_piece * kWarp);
  if (pieces > 1) add_up_pieces(work, call, partial.data(), pieces, weights);
}

}  // namespace

void conv_backward_weight_direct(const StreamGuard& work, const ConvCall& call) {
  const ConvShape& shape = call.shape;
  const int run = Window::of(shape.axes[1]).run();
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    visit_run(shape.axes[2].kernel % run == 0 && shape.axes[2].dilation == 1 ? run : 1, [&]<int kRun>(Constant<kRun>) {
      // More channels would not fit in the registers.
      visit_tile_channels<(kRun < 5         ? 6
                           : sizeof(T) == 4 ? 3
                                            : 2)>(
          shape.out_channels / shape.groups,
          [&]<int kChannels>(Constant<kChannels>) { sum_in_tiles<T, kChannels, kRun>(work, call); });
    });
  });
}

}  // namespace tapewatch::detail::gpu
