// Convolution with many channels, as a matrix product that is never written out. Vectors lie along the output's
// channels, so that factor is packed into panels for the first-level cache: the weights, or for their gradient the
// output's. The other factor is read from a band's buffer (Note [Direct convolution]) at a position plus a tap.
#include "cpu/conv/split_k.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/offsets.h"

namespace tapewatch::detail::cpu {
namespace {

using host_cache::Scratch;

constexpr int64_t kPanelBytes = 20 << 10;
constexpr int64_t kWantedTasks = 16;
constexpr int64_t kMostTaps = 512;  // of a weight gradient's task
constexpr int64_t kMostPlanesInFloat = 64;

template <class T>
int64_t blocks_of(int64_t channels) {
  const FloatKernels<T>& floats = kernels().floats->of<T>();
  return ceil_div(channels, floats.tile_vectors * floats.lanes);
}

pool::Vector<int64_t> positions_in(const OutputTile& band, int64_t pitch) {
  pool::Vector<int64_t> positions;
  positions.reserve(band.rows.size() * band.columns.size());
  for (int64_t row = 0; row < band.rows.size(); ++row) {
    for (int64_t column = 0; column < band.columns.size(); ++column) positions.push_back(row * pitch + column);
  }
  return positions;
}

// As one strip, for any number of rows and any depth. Each panel fetches the next, but nothing past `end`: that may be
// an unmapped page, where a prefetch takes many times as long as the arithmetic.
template <class T>
void multiply(const FloatKernels<T>& floats, const IndirectMicrokernel<T>& whole, int64_t rows, const T* end) {
  const int64_t width = whole.vectors * floats.lanes, strips = ceil_div(rows, kTileRows);
  const int64_t panels = ceil_div(whole.depth * width * sizeof(T), kPanelBytes);
  IndirectMicrokernel<T> strip = whole;
  for (int64_t panel = 0; panel < panels; ++panel) {
    const Range depths = partition(whole.depth, panels, panel);
    strip.depth_offsets = whole.depth_offsets + depths.begin;
    strip.depth = depths.size();
    strip.b = whole.b + depths.begin * width;
    strip.ahead = reinterpret_cast<const char*>(whole.b + depths.end * width);
    strip.ahead_step = ceil_div(width * sizeof(T), strips);
    for (int64_t row = 0, left = strips; row < rows; --left, strip.ahead += strip.depth * strip.ahead_step) {
      const int64_t count = left < kTileRows ? ceil_div(rows - row, left) : kTileRows;
      if (reinterpret_cast<const char*>(end) - strip.ahead <= (strip.depth - 1) * strip.ahead_step) {
        strip.ahead = reinterpret_cast<const char*>(strip.b);
        strip.ahead_step = 0;
      }
      strip.row_offsets = whole.row_offsets + row;
      strip.out = whole.out + row * width;
      floats.indirect_microkernel[count - 1](strip);
      row += count;
    }
  }
}

// Calls `visit(first, count, element)` for the band's runs of positions that are evenly spaced in the volume.
template <class T, class Visitor>
void for_each_row(View5d<T> volume, const OutputTile& band, int64_t channel, int64_t depth, const Visitor& visit) {
  const int64_t rows = volume.strides[3] == band.columns.size() * volume.strides[4] ? band.rows.size() : 1;
  for (int64_t row = 0; row < band.rows.size(); row += rows)
    visit(row * band.columns.size(), rows * band.columns.size(),
          volume.at(band.item, channel, depth, band.rows.begin + row, band.columns.begin));
}

template <class T>
class PackedCorrelator {
 public:
  explicit PackedCorrelator(const Correlation<T>& job)
      : job_(job),
        taps_(job.group_in * job.axes[0].kernel * job.axes[1].kernel * job.axes[2].kernel),
        blocks_(blocks_of<T>(job.group_out)),
        padded_out_(round_up(job.group_out, floats_.lanes)),
        packed_(job.groups * padded_out_ * taps_) {
    const int64_t cuts = std::min(job.group_in, ceil_div(kWantedTasks, job.groups * blocks_));
    parallel_for(job.groups * blocks_ * cuts, padded_out_ * taps_ > kParallelElements, [&](int64_t task) {
      pack(task / cuts / blocks_, channels_of(task / cuts % blocks_), partition(job.group_in, cuts, task % cuts));
    });
  }

  void run() const {
    const OutputTiles bands(job_.axes, job_.batch, job_.group_in, sizeof(T), job_.groups);
    const int64_t cuts = std::min(blocks_, ceil_div(kWantedTasks, job_.groups * bands.count()));
    parallel_for(job_.groups * bands.count() * cuts, job_.is_worth_threads, [&](int64_t task) {
      run_band(task / cuts / bands.count(), bands[task / cuts % bands.count()], partition(blocks_, cuts, task % cuts));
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
        copy_run(to, 1, job_.weights.at(out.begin, channel, d, h, w) + group * job_.weights_per_group,
                 job_.weights.strides[0], out.size());
        std::fill(to + out.size(), to + width, T{0});
      });
    }
  }

  void run_band(int64_t group, const OutputTile& band, Range blocks) const {
    HaloBuffer<T> input(job_.axes, band, job_.in, {group * job_.group_in, (group + 1) * job_.group_in}, floats_.lanes);
    const pool::Vector<int64_t> positions = positions_in(band, input.pitch());
    const int64_t count = std::ssize(positions), most = floats_.tile_vectors * floats_.lanes;
    const Scratch<T> results(count * most);
    for (int64_t depth = band.depths.begin; depth < band.depths.end; ++depth) {
      const Range taps = input.move_to(depth);
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        const Range channels = channels_of(block);
        const int64_t first = group * job_.group_out + channels.begin, width = round_up(channels.size(), floats_.lanes);
        std::fill_n(results.data(), count * width, T{0});
        for (int64_t i = 0; i < count && job_.bias != nullptr; ++i)
          std::copy_n(job_.bias + first, channels.size(), &results[i * width]);
        multiply<T>(floats_,
                    {input.data(), positions.data(), input.offsets(), panel_of(group, channels) + taps.begin * width,
                     taps.size(), width / floats_.lanes, results.data(), nullptr, 0},
                    count, packed_.data() + job_.groups * padded_out_ * taps_);
        const auto& strides = job_.out.strides;
        for_each_row(job_.out, band, first, depth, [&](int64_t start, int64_t length, T* out) {
          if (strides[4] == 1)
            return floats_.transpose(&results[start * width], width, length, channels.size(), out, strides[1]);
          for (int64_t i = 0; i < channels.size(); ++i)
            copy_run(out + i * strides[1], strides[4], &results[start * width + i], width, length);
        });
      }
    }
  }

  const FloatKernels<T>& floats_ = kernels().floats->of<T>();
  const Correlation<T>& job_;
  int64_t taps_, blocks_, padded_out_;
  Scratch<T> packed_;  // [group, block, tap, channel of the block]
};

template <class T>
class PackedSums {
 public:
  PackedSums(const ConvArrays<T>& arrays, const WeightBlock& block)
      : arrays_(arrays),
        block_(block),
        width_(round_up(block.out.size(), floats_.lanes)),
        count_(block.in.size() * arrays.w.strides[1] * width_),
        sums_(count_),
        totals_(count_) {
    std::fill_n(sums_.data(), count_, T{0});
    std::fill_n(totals_.data(), count_, 0.0);
  }

  void add_band(const OutputTile& band) {
    const int64_t first_in = block_.group * arrays_.group_in,
                  first_out = block_.group * arrays_.group_out + block_.out.begin;
    HaloBuffer<T> input(arrays_.axes, band, arrays_.x, {first_in + block_.in.begin, first_in + block_.in.end},
                        floats_.lanes);
    const pool::Vector<int64_t> positions = positions_in(band, input.pitch());
    const Scratch<T> gradient(std::ssize(positions) * width_);
    if (block_.out.size() < width_) std::fill_n(gradient.data(), std::ssize(positions) * width_, T{0});
    for (int64_t depth = band.depths.begin; depth < band.depths.end; ++depth) {
      const Range taps = input.move_to(depth);
      if (taps.size() == 0) continue;
      for_each_row(arrays_.y, band, first_out, depth, [&](int64_t start, int64_t length, const T* from) {
        floats_.transpose(from, arrays_.y.strides[1], block_.out.size(), length, &gradient[start * width_], width_);
      });
      multiply<T>(floats_,
                  {input.data(), input.offsets(), positions.data(), gradient.data(), std::ssize(positions),
                   width_ / floats_.lanes, &sums_[taps.begin * width_], nullptr, 0},
                  taps.size(), gradient.data() + std::ssize(positions) * width_);
      if (++planes_in_float_ % kMostPlanesInFloat != 0) continue;
      floats_.add_to_sums(totals_.data(), sums_.data(), count_);
      std::fill_n(sums_.data(), count_, T{0});
    }
  }

  Totals finish() {
    floats_.add_to_sums(totals_.data(), sums_.data(), count_);
    return {totals_.data(), 1, width_};
  }

 private:
  const FloatKernels<T>& floats_ = kernels().floats->of<T>();
  const ConvArrays<T>& arrays_;
  WeightBlock block_;
  int64_t width_, count_, planes_in_float_ = 0;
  Scratch<T> sums_;  // [tap, channel], like the totals
  Scratch<double> totals_;
};

}  // namespace

template <class T>
void conv_implicit_gemm(const Correlation<T>& job) {
  PackedCorrelator<T>(job).run();
}

template <class T>
void conv_backward_weight_implicit_gemm(const ConvArrays<T>& arrays) {
  sum_in_blocks<PackedSums<T>>(
      arrays, {kMostTaps, blocks_of<T>(arrays.group_out), kernels().floats->of<T>().lanes, kWantedTasks});
}

template void conv_implicit_gemm(const Correlation<float>&);
template void conv_implicit_gemm(const Correlation<double>&);
template void conv_backward_weight_implicit_gemm(const ConvArrays<float>&);
template void conv_backward_weight_implicit_gemm(const ConvArrays<double>&);

}  // namespace tapewatch::detail::cpu
