// The weight gradient for few channels: few results, each a sum over the whole volume. Tasks sum their bands in
// registers, then in one float per lane, then in double. See Note [Direct convolution].
#include "cpu/conv/split_k.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/offsets.h"

namespace tapewatch::detail::cpu {
namespace {

using host_cache::Scratch;

constexpr int64_t kWantedTasks = 64;
constexpr int64_t kMostTaps = 256;        // of a task, like
constexpr int64_t kMostChannels = 24;     // its output channels, so that its sums stay in the cache
constexpr int64_t kPieceBytes = 3 << 10;  // of each output channel, so that a tile's rows stay in the first level
constexpr int64_t kMostPiecesInFloat = 256;

template <class T>
class BlockSums {
 public:
  BlockSums(const ConvArrays<T>& arrays, const WeightBlock& block)
      : arrays_(arrays),
        block_(block),
        taps_(block.in.size() * arrays.w.strides[1]),
        strips_(ceil_div(block.out.size(), kTileRows)),
        sums_(sum_count()),
        totals_(block.out.size() * taps_) {
    std::fill_n(totals_.data(), block.out.size() * taps_, 0.0);
    std::fill_n(sums_.data(), sum_count(), T{0});
  }

  void add_band(const OutputTile& band) {
    const int64_t first_in = block_.group * arrays_.group_in;
    HaloBuffer<T> input(arrays_.axes, band, arrays_.x, {first_in + block_.in.begin, first_in + block_.in.end},
                        floats_.lanes);
    const int64_t stride = (input.positions() / floats_.lanes | 1) * floats_.lanes;
    const Scratch<T> gradient(kTileRows * stride);
    std::fill_n(gradient.data(), kTileRows * stride, T{0});
    const int64_t vectors = input.positions() / floats_.lanes;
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
          const Range part = partition(vectors, pieces, piece);
          const int64_t start = part.begin * floats_.lanes;
          floats_.tap_sums[channels.size() - 1]({&gradient[start], stride, input.data() + start, input.offsets(),
                                                 taps.size(), part.size() * floats_.lanes, sums_of(strip, taps.begin)},
                                                ahead);
        }
      }
      pieces_in_float_ += pieces;
      if (pieces_in_float_ >= kMostPiecesInFloat) flush();
    }
  }

  Totals finish() {
    flush();
    return {totals_.data(), taps_, 1};
  }

 private:
  void flush() {
    for (int64_t strip = 0; strip < strips_; ++strip) {
      const Range channels = partition(block_.out.size(), strips_, strip);
      for (int64_t tap = 0; tap < taps_; ++tap) {
        const T* lanes = sums_of(strip, tap);
        for (int64_t out = channels.begin; out < channels.end; ++out, lanes += floats_.lanes)
          totals_[out * taps_ + tap] += floats_.sum(lanes, floats_.lanes);
      }
    }
    std::fill_n(sums_.data(), sum_count(), T{0});
    pieces_in_float_ = 0;
  }

  int64_t sum_count() const { return strips_ * taps_ * kTileRows * floats_.lanes; }
  T* sums_of(int64_t strip, int64_t tap) const {
    return sums_.data() + (strip * taps_ + tap) * kTileRows * floats_.lanes;
  }
  Range channels_of(int64_t strip) const {
    const Range part = partition(block_.out.size(), strips_, strip);
    const int64_t first = block_.group * arrays_.group_out + block_.out.begin;
    return {first + part.begin, first + part.end};
  }

  const FloatKernels<T>& floats_ = kernels().floats->of<T>();
  const ConvArrays<T>& arrays_;
  WeightBlock block_;
  int64_t taps_, strips_;
  Scratch<T> sums_;         // [strip, tap, channel of the strip, lane]
  Scratch<double> totals_;  // [channel, tap]
  int64_t pieces_in_float_ = 0;
};

}  // namespace

template <class T>
void conv_backward_weight_direct(const ConvArrays<T>& arrays) {
  const int64_t out_cuts = ceil_div(arrays.group_out, kMostChannels);
  sum_in_blocks<BlockSums<T>>(arrays, {kMostTaps, out_cuts, 1, kWantedTasks});
}

template void conv_backward_weight_direct(const ConvArrays<float>&);
template void conv_backward_weight_direct(const ConvArrays<double>&);

}  // namespace tapewatch::detail::cpu
