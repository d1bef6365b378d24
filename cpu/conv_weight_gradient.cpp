// The weight gradient: few results, each a sum over the whole volume. Tasks sum their bands in registers, then in one
// float per lane, then in double; the tasks' sums are added in a fixed order. See Note [Direct convolution].
#include <cmath>

#include "cpu/conv_passes.h"
#include "cpu/instruction_sets.h"
#include "cpu/walk.h"

namespace tapewatch::detail::cpu {
namespace {

using host_cache::Scratch;

constexpr int64_t kWantedTasks = 64;
constexpr int64_t kMostTaps = 256;        // of a task, like
constexpr int64_t kMostChannels = 24;     // its output channels, so that its sums stay in the cache
constexpr int64_t kPieceBytes = 3 << 10;  // of each output channel, so that a tile's rows stay in the first level
constexpr int64_t kMostPiecesInFloat = 256;

// The weights that one task sums for.
struct Block {
  int64_t group;
  Range in, out;  // channels within the group
};

template <class T>
class BlockSums {
 public:
  BlockSums(const ConvArrays<T>& arrays, const Block& block, double* totals)
      : arrays_(arrays),
        block_(block),
        totals_(totals),
        taps_(block.in.size() * arrays.w.strides[1]),
        strips_(ceil_div(block.out.size(), kTileRows)),
        sums_(sum_count()) {
    std::fill_n(sums_.data(), sum_count(), T{0});
  }

  void add_band(const Band& band) {
    const int64_t first_in = block_.group * arrays_.group_in;
    BandInput<T> input(arrays_.axes, band, arrays_.x, {first_in + block_.in.begin, first_in + block_.in.end},
                       reals_.lanes);
    const int64_t stride = (input.positions() / reals_.lanes | 1) * reals_.lanes;
    const Scratch<T> gradient(kTileRows * stride);
    std::fill_n(gradient.data(), kTileRows * stride, T{0});
    const int64_t vectors = input.positions() / reals_.lanes;
    const int64_t pieces = ceil_div(input.positions() * sizeof(T), kPieceBytes);

    Lookahead lookahead;
    for (int64_t depth = band.depths.begin; depth < band.depths.end; ++depth) {
      const Range taps = input.move_to(depth);
      for (int64_t strip = 0; strip < strips_; ++strip) {
        const Range channels = channels_of(strip);
        for (int64_t channel = 0; channel < channels.size(); ++channel) {
          for (int64_t row = 0; row < band.rows.size(); ++row) {
            copy_run(
                &gradient[channel * stride + row * input.pitch()], 1,
                arrays_.y.at(band.item, channels.begin + channel, depth, band.rows.begin + row, band.columns.begin), 1,
                band.columns.size());
          }
        }
        lookahead.restart(vectors / pieces);
        if (depth + 1 < band.depths.end)
          lookahead.add(arrays_.y, band.item, channels, depth + 1, band.rows, band.columns.size());
        if (strip + 1 == strips_) input.look_past(depth, lookahead);
        LinesAhead ahead = lookahead.lines();
        for (int64_t piece = 0; piece < pieces; ++piece) {
          const Range part = share_of(vectors, pieces, piece);
          const int64_t start = part.begin * reals_.lanes;
          reals_.tap_sums[channels.size() - 1]({&gradient[start], stride, input.data() + start, input.offsets(),
                                                taps.size(), part.size() * reals_.lanes, sums_of(strip, taps.begin)},
                                               ahead);
        }
      }
      pieces_in_float_ += pieces;
      if (pieces_in_float_ >= kMostPiecesInFloat) flush();
    }
  }

  void flush() {
    for (int64_t strip = 0; strip < strips_; ++strip) {
      const Range channels = channels_of(strip);
      int64_t tap = 0;
      for_each_tap(arrays_.axes, block_.in, [&](int64_t in, int64_t d, int64_t h, int64_t w) {
        const T* lanes = sums_of(strip, tap++);
        for (int64_t out = channels.begin; out < channels.end; ++out, lanes += reals_.lanes) {
          totals_[arrays_.w.at(out, in, d, h, w) - arrays_.w.data] += reals_.sum(lanes, reals_.lanes);
        }
      });
    }
    std::fill_n(sums_.data(), sum_count(), T{0});
    pieces_in_float_ = 0;
  }

 private:
  int64_t sum_count() const { return strips_ * taps_ * kTileRows * reals_.lanes; }
  T* sums_of(int64_t strip, int64_t tap) const {
    return sums_.data() + (strip * taps_ + tap) * kTileRows * reals_.lanes;
  }
  Range channels_of(int64_t strip) const {
    const Range part = share_of(block_.out.size(), strips_, strip);
    const int64_t first = block_.group * arrays_.group_out + block_.out.begin;
    return {first + part.begin, first + part.end};
  }

  const RealKernels<T>& reals_ = kernels().reals->of<T>();
  const ConvArrays<T>& arrays_;
  Block block_;
  double* totals_;
  int64_t taps_, strips_;
  Scratch<T> sums_;  // [strip, tap, channel of the strip, lane]
  int64_t pieces_in_float_ = 0;
};

// The thrown-away positions count with a gradient of 0, so an infinite or NaN input there spoils weights that it has
// no part in. This computes one weight from its own terms alone.
template <class T>
T exact_weight_gradient(const ConvArrays<T>& arrays, int64_t out, int64_t in, std::array<int64_t, 3> tap) {
  const auto source = [&](int axis, int64_t position) {
    const ConvAxis& along = arrays.axes[axis];
    const int64_t index = position * along.stride + tap[axis] * along.dilation - along.padding;
    return index < along.in ? index : -1;
  };
  const int64_t channel = out / arrays.group_out * arrays.group_in + in, height = arrays.axes[1].out,
                depth = arrays.axes[0].out;
  double total = 0;
  for (int64_t row = 0; row < arrays.shape.batch * depth * height && !std::isnan(total); ++row) {
    const int64_t item = row / height / depth, d = row / height % depth, h = row % height;
    if (source(0, d) < 0 || source(1, h) < 0) continue;
    const T* x = arrays.x.at(item, channel, source(0, d), source(1, h));
    const T* y = arrays.y.at(item, out, d, h);
    for (int64_t w = 0; w < arrays.axes[2].out; ++w) {
      if (source(2, w) >= 0) total += static_cast<double>(x[source(2, w)]) * y[w];
    }
  }
  return static_cast<T>(total);
}

template <class T>
void repair_nans(const ConvArrays<T>& arrays) {
  const auto is_nan = [](T value) { return std::isnan(value); };
  if (std::none_of(arrays.w.data, arrays.w.at(arrays.shape.out_channels, 0), is_nan)) return;
  if (std::isfinite(kernels().reals->of<T>().sum(arrays.x.data, arrays.shape.batch * arrays.x.strides[0]))) return;
  parallel_for(arrays.shape.out_channels, arrays.is_worth_threads(), [&](int64_t out) {
    for_each_tap(arrays.axes, {0, arrays.group_in}, [&](int64_t in, int64_t d, int64_t h, int64_t w) {
      T& weight = *arrays.w.at(out, in, d, h, w);
      if (is_nan(weight)) weight = exact_weight_gradient(arrays, out, in, {d, h, w});
    });
  });
}

}  // namespace

template <class T>
void conv_weight_gradient(const ConvArrays<T>& arrays) {
  const int64_t in_cuts = ceil_div(arrays.group_in, std::max<int64_t>(kMostTaps / arrays.w.strides[1], 1));
  const int64_t out_cuts = ceil_div(arrays.group_out, kMostChannels);
  const int64_t blocks = arrays.shape.groups * in_cuts * out_cuts;
  const Bands bands(arrays.axes, arrays.shape.batch, ceil_div(arrays.group_in, in_cuts), sizeof(T), blocks);
  const int64_t shares = ceil_div(bands.count(), std::max<int64_t>(bands.count() * blocks / kWantedTasks, 1));
  const int64_t weights = arrays.shape.out_channels * arrays.w.strides[0];
  const Scratch<double> totals(shares * weights);
  std::fill_n(totals.data(), shares * weights, 0.0);

  parallel_for(blocks * shares, arrays.is_worth_threads(), [&](int64_t task) {
    const int64_t index = task / shares, share = task % shares;
    const Block block{index / out_cuts / in_cuts, share_of(arrays.group_in, in_cuts, index / out_cuts % in_cuts),
                      share_of(arrays.group_out, out_cuts, index % out_cuts)};
    BlockSums<T> sums(arrays, block, &totals[share * weights]);
    const Range mine = share_of(bands.count(), shares, share);
    for (int64_t band = mine.begin; band < mine.end; ++band) sums.add_band(bands[band]);
    sums.flush();
  });

  for (int64_t share = 1; share < shares; ++share) {
    for (int64_t i = 0; i < weights; ++i) totals[i] += totals[share * weights + i];
  }
  for (int64_t i = 0; i < weights; ++i) arrays.w.data[i] = static_cast<T>(totals[i]);
  repair_nans(arrays);
}

template void conv_weight_gradient(const ConvArrays<float>&);
template void conv_weight_gradient(const ConvArrays<double>&);

}  // namespace tapewatch::detail::cpu
