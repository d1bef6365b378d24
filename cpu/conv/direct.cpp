// A correlation with vectors along the positions, for few channels. See Note [Direct convolution].
#include <utility>

#include "cpu/conv/passes.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/offsets.h"

namespace tapewatch::detail::cpu {
namespace {

using host_cache::Scratch;

template <class T>
class Correlator {
 public:
  explicit Correlator(const Correlation<T>& job)
      : job_(job),
        taps_(job.group_in * job.axes[0].kernel * job.axes[1].kernel * job.axes[2].kernel),
        strips_(ceil_div(job.group_out, kTileRows)),
        packed_(job.groups * strips_ * taps_ * kTileRows) {
    for (int64_t strip = 0; strip < job.groups * strips_; ++strip) {
      const Range channels = partition(job.group_out, strips_, strip % strips_);
      T* next = &packed_[strip * taps_ * kTileRows];
      for_each_tap(job.axes, {0, job.group_in}, [&](int64_t in, int64_t d, int64_t h, int64_t w) {
        const T* first = job.weights.at(channels.begin, in, d, h, w) + strip / strips_ * job.weights_per_group;
        copy_run(std::exchange(next, next + kTileRows), 1, first, job.weights.strides[0], channels.size());
      });
    }
  }

  void run() const {
    const OutputTiles bands(job_.axes, job_.batch, job_.group_in, sizeof(T), job_.groups);
    parallel_for(job_.groups * bands.count(), job_.is_worth_threads,
                 [&](int64_t task) { run_band(task / bands.count(), bands[task % bands.count()]); });
  }

 private:
  // Then they are written straight to the output. A tile of a single vector would wait on its own sums.
  bool rows_fill_tiles(const OutputTile& band) const {
    const int64_t vectors = band.columns.size() / floats_.lanes;
    return job_.out.strides[4] == 1 && vectors * floats_.lanes == band.columns.size() &&
           vectors >= floats_.tile_vectors && vectors % floats_.tile_vectors != 1;
  }

  void run_band(int64_t group, const OutputTile& band) const {
    HaloBuffer<T> input(job_.axes, band, job_.in, {group * job_.group_in, (group + 1) * job_.group_in}, floats_.lanes);
    const Scratch<T> results(kTileRows * input.positions());
    constexpr T kNoBias[kTileRows] = {};
    Lookahead lookahead;
    for (int64_t depth = band.depths.begin; depth < band.depths.end; ++depth) {
      const Range taps = input.move_to(depth);
      for (int64_t strip = 0; strip < strips_; ++strip) {
        const Range channels = partition(job_.group_out, strips_, strip);
        const int64_t first = group * job_.group_out + channels.begin;
        lookahead.restart(taps.size());
        lookahead.add(job_.out, band.item, {first, first + channels.size()}, depth, band.rows, band.columns.size());
        if (strip + 1 == strips_) input.look_past(depth, lookahead);
        LinesAhead ahead = lookahead.lines();
        const auto correlate = [&](int64_t start, int64_t positions, T* out, int64_t out_stride) {
          floats_.conv_microkernel[channels.size() - 1](
              {packed_.data() + ((group * strips_ + strip) * taps_ + taps.begin) * kTileRows,
               job_.bias != nullptr ? job_.bias + first : kNoBias, input.data() + start, input.offsets(), taps.size(),
               positions, out, out_stride},
              ahead);
        };
        if (rows_fill_tiles(band)) {
          for (int64_t row = 0; row < band.rows.size(); ++row) {
            correlate(row * input.pitch(), band.columns.size(),
                      job_.out.at(band.item, first, depth, band.rows.begin + row, band.columns.begin),
                      job_.out.strides[1]);
          }
          continue;
        }
        correlate(0, input.positions(), results.data(), input.positions());
        for (int64_t channel = 0; channel < channels.size(); ++channel) {
          for (int64_t row = 0; row < band.rows.size(); ++row) {
            copy_run(job_.out.at(band.item, first + channel, depth, band.rows.begin + row, band.columns.begin),
                     job_.out.strides[4], &results[channel * input.positions() + row * input.pitch()], 1,
                     band.columns.size());
          }
        }
      }
    }
  }

  const FloatKernels<T>& floats_ = kernels().floats->of<T>();
  const Correlation<T>& job_;
  int64_t taps_, strips_;
  Scratch<T> packed_;  // [group, strip, tap, channel of the strip]
};

}  // namespace

template <class T>
void conv_direct(const Correlation<T>& job) {
  Correlator<T>(job).run();
}

template void conv_direct(const Correlation<float>&);
template void conv_direct(const Correlation<double>&);

}  // namespace tapewatch::detail::cpu
