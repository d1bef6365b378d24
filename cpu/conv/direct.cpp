// Direct convolution for few channels, vectorised over the positions. See Note [Direct convolution].
#include <utility>

#include "cpu/conv/passes.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/offsets.h"

namespace tapewatch::detail::cpu {
namespace {

using host_cache::Scratch;

template <class T>
class DirectConv {
 public:
  explicit DirectConv(const ConvJob<T>& job)
      : job_(job),
        taps_(job.group_in * job.axes[0].kernel * job.axes[1].kernel * job.axes[2].kernel),
        channel_blocks_(ceil_div(job.group_out, kTileRows)),
        packed_(job.groups * channel_blocks_ * taps_ * kTileRows) {
    for (int64_t block = 0; block < job.groups * channel_blocks_; ++block) {
      const Range channels = partition(job.group_out, channel_blocks_, block % channel_blocks_);
      T* next = &packed_[block * taps_ * kTileRows];
      for_each_tap(job.axes, {0, job.group_in}, [&](int64_t in, int64_t d, int64_t h, int64_t w) {
        const T* first = job.weights.at(channels.begin, in, d, h, w) + block / channel_blocks_ * job.weights_per_group;
        copy_strided(std::exchange(next, next + kTileRows), 1, first, job.weights.strides[0], channels.size());
      });
    }
  }

  void run() const {
    const OutputTiles tiles(job_.axes, job_.batch, job_.group_in, sizeof(T), job_.groups);
    parallel_for(job_.groups * tiles.count(), job_.is_worth_threads,
                 [&](int64_t task) { run_tile(task / tiles.count(), tiles[task % tiles.count()]); });
  }

 private:
  // Whether the microkernel can write rows straight to the output. They must be whole vectors, and must not end in a
  // register tile of one vector, which would be limited by FMA latency.
  bool writes_in_place(const OutputTile& tile) const {
    const int64_t vectors = tile.columns.size() / floats_.lanes;
    return job_.out.strides[4] == 1 && vectors * floats_.lanes == tile.columns.size() &&
           vectors >= floats_.tile_vectors && vectors % floats_.tile_vectors != 1;
  }

  void run_tile(int64_t group, const OutputTile& tile) const {
    HaloBuffer<T> input(job_.axes, tile, job_.in, {group * job_.group_in, (group + 1) * job_.group_in}, floats_.lanes);
    const Scratch<T> results(kTileRows * input.positions());
    constexpr T kNoBias[kTileRows] = {};
    PrefetchList prefetch_list;
    for (int64_t depth = tile.depths.begin; depth < tile.depths.end; ++depth) {
      const Range taps = input.move_to(depth);
      for (int64_t block = 0; block < channel_blocks_; ++block) {
        const Range channels = partition(job_.group_out, channel_blocks_, block);
        const int64_t first = group * job_.group_out + channels.begin;
        prefetch_list.restart(taps.size());
        prefetch_list.add(job_.out, tile.item, {first, first + channels.size()}, depth, tile.rows, tile.columns.size());
        if (block + 1 == channel_blocks_) input.prefetch_next_plane(depth, prefetch_list);
        PrefetchQueue queue = prefetch_list.queue();
        const auto run_microkernel = [&](int64_t start, int64_t positions, T* out, int64_t out_stride) {
          floats_.conv_microkernel[channels.size() - 1](
              {packed_.data() + ((group * channel_blocks_ + block) * taps_ + taps.begin) * kTileRows,
               job_.bias != nullptr ? job_.bias + first : kNoBias, input.data() + start, input.offsets(), taps.size(),
               positions, out, out_stride},
              queue);
        };
        if (writes_in_place(tile)) {
          for (int64_t row = 0; row < tile.rows.size(); ++row) {
            run_microkernel(row * input.pitch(), tile.columns.size(),
                            job_.out.at(tile.item, first, depth, tile.rows.begin + row, tile.columns.begin),
                            job_.out.strides[1]);
          }
          continue;
        }
        run_microkernel(0, input.positions(), results.data(), input.positions());
        for (int64_t channel = 0; channel < channels.size(); ++channel) {
          for (int64_t row = 0; row < tile.rows.size(); ++row) {
            copy_strided(job_.out.at(tile.item, first + channel, depth, tile.rows.begin + row, tile.columns.begin),
                         job_.out.strides[4], &results[channel * input.positions() + row * input.pitch()], 1,
                         tile.columns.size());
          }
        }
      }
    }
  }

  const FloatKernels<T>& floats_ = kernels().floats->of<T>();
  const ConvJob<T>& job_;
  int64_t taps_, channel_blocks_;
  Scratch<T> packed_;  // the weights: [group, channel block, tap, channel in the block]
};

}  // namespace

template <class T>
void conv_direct(const ConvJob<T>& job) {
  DirectConv<T>(job).run();
}

template void conv_direct(const ConvJob<float>&);
template void conv_direct(const ConvJob<double>&);

}  // namespace tapewatch::detail::cpu
