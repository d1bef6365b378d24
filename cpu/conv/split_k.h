// A weight gradient has too few results to keep threads busy. So space is cut into shares, by the shapes alone; each
// gives a whole gradient, and those are added in order.
#pragma once

#include "cpu/conv/passes.h"

namespace tapewatch::detail::cpu {

template <class T>
class SplitK {
 public:
  SplitK(const ConvArrays<T>& arrays, int64_t count)
      : arrays_(arrays),
        count_(count),
        weights_(arrays.shape.out_channels * arrays.w.strides[0]),
        others_((count - 1) * weights_ + 1) {}

  // Uninitialised, in the layout of the weights.
  T* of(int64_t share) const { return share == 0 ? arrays_.w.data : &others_[(share - 1) * weights_]; }
  void add_up() const;

 private:
  const ConvArrays<T>& arrays_;
  int64_t count_, weights_;
  host_cache::Scratch<T> others_;
};

// The weights that one task sums for.
struct WeightBlock {
  int64_t group;
  Range in, out;  // channels within the group
};

// A block's results, with the taps in the order of HaloBuffer.
struct Totals {
  const double* data;
  int64_t channel_stride, tap_stride;
};

struct Blocking {
  int64_t most_taps;
  int64_t out_cuts, out_unit;  // the output channels are cut at multiples of the unit
  int64_t wanted_tasks;
};

// `Sums` is made from the arrays and a block, has add_band(), and gives its Totals from finish().
template <class Sums, class T>
void sum_in_blocks(const ConvArrays<T>& arrays, Blocking blocking) {
  const int64_t in_cuts = ceil_div(arrays.group_in, std::max<int64_t>(blocking.most_taps / arrays.w.strides[1], 1));
  const int64_t out_cuts = blocking.out_cuts, blocks = arrays.shape.groups * in_cuts * out_cuts;
  const OutputTiles bands(arrays.axes, arrays.shape.batch, ceil_div(arrays.group_in, in_cuts), sizeof(T), blocks);
  const int64_t shares = ceil_div(bands.count(), std::max<int64_t>(bands.count() * blocks / blocking.wanted_tasks, 1));
  const SplitK<T> results(arrays, shares);

  parallel_for(blocks * shares, arrays.is_worth_threads(), [&](int64_t task) {
    const int64_t index = task / shares, share = task % shares;
    const WeightBlock block{index / out_cuts / in_cuts, partition(arrays.group_in, in_cuts, index / out_cuts % in_cuts),
                            partition_in_units(arrays.group_out, blocking.out_unit, out_cuts, index % out_cuts)};
    Sums sums(arrays, block);
    const Range mine = partition(bands.count(), shares, share);
    for (int64_t band = mine.begin; band < mine.end; ++band) sums.add_band(bands[band]);

    const Totals totals = sums.finish();
    const int64_t slice = arrays.w.strides[2], run = block.in.size() * slice;
    for (int64_t out = 0; out < block.out.size(); ++out) {
      T* filters = results.of(share) + (block.group * arrays.group_out + block.out.begin + out) * arrays.w.strides[0];
      for (int64_t in = 0; in < block.in.size(); ++in) {
        for (int64_t d = 0; d < arrays.axes[0].kernel; ++d) {
          const double* from = totals.data + out * totals.channel_stride + (d * run + in * slice) * totals.tap_stride;
          T* to = filters + (block.in.begin + in) * arrays.w.strides[1] + d * slice;
          for (int64_t tap = 0; tap < slice; ++tap) to[tap] = static_cast<T>(from[tap * totals.tap_stride]);
        }
      }
    }
  });
  results.add_up();
}

}  // namespace tapewatch::detail::cpu
