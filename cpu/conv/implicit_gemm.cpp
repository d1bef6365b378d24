// Implicit GEMM, for convolutions with many channels. Vectors lie along the output channels. The operand that has them
// (the weights, or for their gradient the output's gradient) is packed into panels that fit the L1 cache. The other is
// read from a halo buffer at a position plus a tap's offset, with no im2col matrix. See Note [Direct convolution].
#include "cpu/conv/split_k.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/offsets.h"

namespace tapewatch::detail::cpu {
namespace {

using host_cache::Scratch;

constexpr int64_t kMaxImplicitTaps = 512;  // per task of a weight gradient
constexpr int64_t kMaxPlanesBeforeFlush = 64;

template <class T>
int64_t channel_blocks_for(int64_t channels) {
  const FloatKernels<T>& floats = kernels().floats->of<T>();
  return ceil_div(channels, floats.tile_vectors * floats.lanes);
}

// The offset in the halo buffer of each position of the tile.
pool::Vector<int64_t> positions_in(const OutputTile& tile, int64_t pitch) {
  pool::Vector<int64_t> positions;
  positions.reserve(tile.rows.size() * tile.columns.size());
  for (int64_t row = 0; row < tile.rows.size(); ++row) {
    for (int64_t column = 0; column < tile.columns.size(); ++column) positions.push_back(row * pitch + column);
  }
  return positions;
}

// Calls `visit(first, count, pointer)` for each row of the tile, or once for all rows if they are evenly spaced.
template <class T, class Visitor>
void for_each_tile_row(View5d<T> array, const OutputTile& tile, int64_t channel, int64_t depth, const Visitor& visit) {
  const int64_t rows = array.strides[3] == tile.columns.size() * array.strides[4] ? tile.rows.size() : 1;
  for (int64_t row = 0; row < tile.rows.size(); row += rows)
    visit(row * tile.columns.size(), rows * tile.columns.size(),
          array.at(tile.item, channel, depth, tile.rows.begin + row, tile.columns.begin));
}

template <class T>
class ImplicitGemmConv {
 public:
  explicit ImplicitGemmConv(const ConvJob<T>& job)
      : job_(job),
        taps_(job.group_in * job.axes[0].kernel * job.axes[1].kernel * job.axes[2].kernel),
        blocks_(channel_blocks_for<T>(job.group_out)),
        padded_out_(round_up(job.group_out, floats_.lanes)),
        packed_(job.groups * padded_out_ * taps_) {
    const int64_t chunks = std::min(job.group_in, ceil_div(wanted_tasks(), job.groups * blocks_));
    parallel_for(job.groups * blocks_ * chunks, padded_out_ * taps_ > kParallelElements, [&](int64_t task) {
      pack(task / chunks / blocks_, channels_of(task / chunks % blocks_),
           partition(job.group_in, chunks, task % chunks));
    });
  }

  void run() const {
    const OutputTiles tiles(job_.axes, job_.batch, job_.group_in, sizeof(T), job_.groups);
    const int64_t chunks = std::min(blocks_, ceil_div(wanted_tasks(), job_.groups * tiles.count()));
    parallel_for(job_.groups * tiles.count() * chunks, job_.is_worth_threads, [&](int64_t task) {
      run_tile(task / chunks / tiles.count(), tiles[task / chunks % tiles.count()],
               partition(blocks_, chunks, task % chunks));
    });
  }

 private:
  Range channels_of(int64_t block) const { return partition_in_units(job_.group_out, floats_.lanes, blocks_, block); }
  T* panel_of(int64_t group, Range channels) const { return &packed_[(group * padded_out_ + channels.begin) * taps_]; }

  void pack(int64_t group, Range out, Range in) {
    const int64_t width = round_up(out.size(), floats_.lanes);
    const int64_t rows = job_.axes[1].kernel, columns = job_.axes[2].kernel;
    for (int64_t channel = in.begin; channel < in.end; ++channel) {
      for_each_tap(job_.axes, {channel, channel + 1}, [&](int64_t, int64_t d, int64_t h, int64_t w) {
        T* to = panel_of(group, out) + (((d * job_.group_in + channel) * rows + h) * columns + w) * width;
        copy_strided(to, 1, job_.weights.at(out.begin, channel, d, h, w) + group * job_.weights_per_group,
                     job_.weights.strides[0], out.size());
        std::fill(to + out.size(), to + width, T{0});
      });
    }
  }

  void run_tile(int64_t group, const OutputTile& tile, Range blocks) const {
    HaloBuffer<T> input(job_.axes, tile, job_.in, {group * job_.group_in, (group + 1) * job_.group_in}, floats_.lanes);
    const pool::Vector<int64_t> positions = positions_in(tile, input.pitch());
    const int64_t count = std::ssize(positions), max_width = floats_.tile_vectors * floats_.lanes;
    const Scratch<T> results(count * max_width);
    for (int64_t depth = tile.depths.begin; depth < tile.depths.end; ++depth) {
      const Range taps = input.move_to(depth);
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        const Range channels = channels_of(block);
        const int64_t first = group * job_.group_out + channels.begin, width = round_up(channels.size(), floats_.lanes);
        std::fill_n(results.data(), count * width, T{0});
        for (int64_t i = 0; i < count && job_.bias != nullptr; ++i)
          std::copy_n(job_.bias + first, channels.size(), &results[i * width]);
        indirect_gemm<T>(
            floats_,
            {input.data(), positions.data(), input.offsets(), panel_of(group, channels) + taps.begin * width,
             taps.size(), width / floats_.lanes, results.data()},
            count, packed_.data() + job_.groups * padded_out_ * taps_);
        const auto& strides = job_.out.strides;
        for_each_tile_row(job_.out, tile, first, depth, [&](int64_t start, int64_t length, T* out) {
          if (strides[4] == 1)
            return floats_.transpose(&results[start * width], width, length, channels.size(), out, strides[1]);
          for (int64_t i = 0; i < channels.size(); ++i)
            copy_strided(out + i * strides[1], strides[4], &results[start * width + i], width, length);
        });
      }
    }
  }

  const FloatKernels<T>& floats_ = kernels().floats->of<T>();
  const ConvJob<T>& job_;
  int64_t taps_, blocks_, padded_out_;
  Scratch<T> packed_;  // the weights: [group, block, tap, channel in the block]
};

template <class T>
class ImplicitGemmWeightGradient {
 public:
  ImplicitGemmWeightGradient(const ConvArrays<T>& arrays, const WeightBlock& block)
      : arrays_(arrays),
        block_(block),
        width_(round_up(block.out.size(), floats_.lanes)),
        count_(block.in.size() * arrays.w.strides[1] * width_),
        sums_(count_),
        totals_(count_) {
    std::fill_n(sums_.data(), count_, T{0});
    std::fill_n(totals_.data(), count_, 0.0);
  }

  void add_tile(const OutputTile& tile) {
    const int64_t first_in = block_.group * arrays_.group_in,
                  first_out = block_.group * arrays_.group_out + block_.out.begin;
    HaloBuffer<T> input(arrays_.axes, tile, arrays_.x, {first_in + block_.in.begin, first_in + block_.in.end},
                        floats_.lanes);
    const pool::Vector<int64_t> positions = positions_in(tile, input.pitch());
    const Scratch<T> gradient(std::ssize(positions) * width_);
    if (block_.out.size() < width_) std::fill_n(gradient.data(), std::ssize(positions) * width_, T{0});
    for (int64_t depth = tile.depths.begin; depth < tile.depths.end; ++depth) {
      const Range taps = input.move_to(depth);
      if (taps.size() == 0) continue;
      for_each_tile_row(arrays_.y, tile, first_out, depth, [&](int64_t start, int64_t length, const T* from) {
        floats_.transpose(from, arrays_.y.strides[1], block_.out.size(), length, &gradient[start * width_], width_);
      });
      indirect_gemm<T>(floats_,
                       {input.data(), input.offsets(), positions.data(), gradient.data(), std::ssize(positions),
                        width_ / floats_.lanes, &sums_[taps.begin * width_]},
                       taps.size(), gradient.data() + std::ssize(positions) * width_);
      if (++planes_added_ % kMaxPlanesBeforeFlush != 0) continue;
      floats_.add_to_sums(totals_.data(), sums_.data(), count_);
      std::fill_n(sums_.data(), count_, T{0});
    }
  }

  BlockGradient finish() {
    floats_.add_to_sums(totals_.data(), sums_.data(), count_);
    return {totals_.data(), 1, width_};
  }

 private:
  const FloatKernels<T>& floats_ = kernels().floats->of<T>();
  const ConvArrays<T>& arrays_;
  WeightBlock block_;
  int64_t width_, count_, planes_added_ = 0;
  Scratch<T> sums_;  // [tap, channel], like the totals
  Scratch<double> totals_;
};

}  // namespace

template <class T>
void indirect_gemm(const FloatKernels<T>& floats, const IndirectMicrokernel<T>& whole, int64_t rows, const T* end) {
  const int64_t width = whole.vectors * floats.lanes, row_tiles = ceil_div(rows, kTileRows);
  const int64_t panels = ceil_div(whole.depth * width * sizeof(T), kImplicitPanelBytes);
  IndirectMicrokernel<T> args = whole;
  for (int64_t panel = 0; panel < panels; ++panel) {
    const Range depths = partition(whole.depth, panels, panel);
    args.depth_offsets = whole.depth_offsets + depths.begin;
    args.depth = depths.size();
    args.b = whole.b + depths.begin * width;
    Prefetch& prefetch = args.prefetch;
    prefetch.address = reinterpret_cast<uintptr_t>(whole.b + depths.end * width);
    prefetch.step = ceil_div(width * sizeof(T), row_tiles);
    for (int64_t row = 0, tiles_left = row_tiles; row < rows; --tiles_left) {
      const int64_t count = tiles_left < kTileRows ? ceil_div(rows - row, tiles_left) : kTileRows;
      if (prefetch.address + (args.depth - 1) * prefetch.step >= reinterpret_cast<uintptr_t>(end))
        prefetch = {reinterpret_cast<uintptr_t>(args.b), 0};
      args.row_offsets = whole.row_offsets + row;
      args.out = whole.out + row * width;
      floats.indirect_microkernel[count - 1](args);
      row += count;
      prefetch.address += args.depth * prefetch.step;
    }
  }
}

template <class T>
void conv_implicit_gemm(const ConvJob<T>& job) {
  ImplicitGemmConv<T>(job).run();
}

template <class T>
void conv_backward_weight_implicit_gemm(const ConvArrays<T>& arrays) {
  backward_weight_in_blocks<ImplicitGemmWeightGradient<T>>(
      arrays, {kMaxImplicitTaps, channel_blocks_for<T>(arrays.group_out), kernels().floats->of<T>().lanes});
}

template void indirect_gemm(const FloatKernels<float>&, const IndirectMicrokernel<float>&, int64_t, const float*);
template void conv_implicit_gemm(const ConvJob<float>&);
template void conv_implicit_gemm(const ConvJob<double>&);
template void conv_backward_weight_implicit_gemm(const ConvArrays<float>&);
template void conv_backward_weight_implicit_gemm(const ConvArrays<double>&);

}  // namespace tapewatch::detail::cpu
