// The forward pass and the input gradient by Winograd's method, and the rule for it. See Note [Winograd].
#include <cmath>

#include "cpu/conv/winograd_block.h"

namespace tapewatch::detail::cpu {
namespace {

// One of the four elements of a filter's three taps along one axis.
float filter_element(int i, float first, float middle, float last) {
  return i == 0 ? first : i == 3 ? last : (first + last + (i == 1 ? middle : -middle)) / 2;
}

// Whether a tap is 0 in every filter of some depth, as in a masked convolution. Its input must not affect the output
// at all, but would through the rounding of the transforms.
bool has_masked_tap(const ConvJob<float>& job) {
  const auto is_masked = [&](int64_t d, int64_t h, int64_t w) {
    for (int64_t out = 0; out < job.group_out; ++out) {
      for (int64_t in = 0; in < job.group_in; ++in) {
        if (*job.weights.at(out, in, d, h, w) != 0) return false;
      }
    }
    return true;
  };
  bool found = false;
  for_each_tap(job.axes, {0, 1},
               [&](int64_t /*channel*/, int64_t d, int64_t h, int64_t w) { found = found || is_masked(d, h, w); });
  return found;
}

class WinogradConv {
 public:
  explicit WinogradConv(const ConvJob<float>& job)
      : job_(job),
        taps_(job.group_in * job.axes[0].kernel),
        row_blocks_(ceil_div(job.group_out, kTileRows)),
        element_stride_(round_up(row_blocks_ * taps_ * kTileRows, 32) + 16),
        filters_(kWinogradElements * element_stride_) {
    parallel_for(row_blocks_, kWinogradElements * element_stride_ > kParallelElements,
                 [&](int64_t row_block) { transform_filters(row_block); });
  }

  bool run() const {
    // No sum depends on the blocks or the chunks. Each chunk of channels transforms the input again, so use few.
    const int64_t least_tasks = wanted_tasks() / 4;
    const WinogradSteps steps(job_, taps_ + job_.group_out, least_tasks);
    const int64_t splits = std::min(steps.most_splits(), std::max(2 * kWinogradTasks, least_tasks));
    const int64_t chunks = std::min(ceil_div(row_blocks_, 2), ceil_div(least_tasks, splits));
    pool::Vector<Magnitudes> found(splits * chunks);
    parallel_for(splits * chunks, job_.is_worth_threads, [&](int64_t task) {
      const Range row_blocks = partition(row_blocks_, chunks, task % chunks);
      steps.for_each_block(partition(steps.count(), splits, task / chunks),
                           [&](Range tiles, Range depths) { run_block(tiles, depths, row_blocks, found[task]); });
    });
    const float element = std::ranges::max(found, {}, &Magnitudes::element).element;
    return std::isfinite(element) && element / 4 <= std::ranges::max(found, {}, &Magnitudes::output).output;
  }

 private:
  Range channels_of(int64_t row_block) const { return partition(job_.group_out, row_blocks_, row_block); }
  float* filters_of(int element, int64_t row_block, int64_t tap) const {
    return &filters_[element * element_stride_ + (row_block * taps_ + tap) * kTileRows];
  }

  void transform_filters(int64_t row_block) const {
    const Range channels = channels_of(row_block);
    const auto& strides = job_.weights.strides;
    // Several filters at a time, so that the arithmetic is vectorised.
    constexpr int64_t kAtOnce = 16;
    float taps[9][kAtOnce * kTileRows] = {}, elements[kWinogradElements][kAtOnce * kTileRows];
    for (int64_t first = 0, in = 0, depth = 0; first < taps_; first += kAtOnce) {
      const int64_t count = std::min(kAtOnce, taps_ - first);
      for (int64_t tap = 0; tap < count; ++tap) {
        const float* filter = job_.weights.at(channels.begin, in, depth);
        for (int64_t r = 0; r < channels.size(); ++r, filter += strides[0]) {
          TW_UNROLLED (i, 9) taps[i][tap * kTileRows + r] = filter[i / 3 * strides[3] + i % 3 * strides[4]];
        }
        if (++in == job_.group_in) in = 0, ++depth;
      }
      for (int64_t k = 0; k < kAtOnce * kTileRows; ++k) {
        TW_UNROLLED (i, kWinogradElements) {
          const auto row = [&](int h) {
            return filter_element(i % 4, taps[3 * h][k], taps[3 * h + 1][k], taps[3 * h + 2][k]);
          };
          elements[i][k] = filter_element(i / 4, row(0), row(1), row(2));
        }
      }
      for (int i = 0; i < kWinogradElements; ++i)
        std::copy_n(elements[i], count * kTileRows, filters_of(i, row_block, first));
    }
  }

  void run_block(Range tiles, Range depths, Range row_blocks, Magnitudes& largest) const {
    const Range out{channels_of(row_blocks.begin).begin, channels_of(row_blocks.end - 1).end};
    WinogradBlock block(job_, tiles, {0, job_.group_in}, out);
    constexpr float kNoBias[kTileRows] = {};
    PrefetchList prefetch_list;
    for (int64_t depth = depths.begin; depth < depths.end; ++depth) {
      const Range taps = block.move_to(depth);
      prefetch_list.restart(taps.size());
      block.prefetch(depth, depth, prefetch_list);
      PrefetchQueue queue = prefetch_list.queue();
      for (int element = 0; element < kWinogradElements; ++element) {
        for (int64_t row_block = row_blocks.begin; row_block < row_blocks.end; ++row_block) {
          const Range channels = channels_of(row_block);
          floats_.conv_microkernel[channels.size() - 1](
              {filters_of(element, row_block, taps.begin), kNoBias, block.inputs(element), block.offsets(), taps.size(),
               block.positions(), block.outputs(element) + (channels.begin - out.begin) * block.channel_stride(),
               block.channel_stride()},
              queue);
        }
      }
      kernels().winograd->transform_output(block.output_plane(depth),
                                           job_.bias != nullptr ? job_.bias + out.begin : nullptr, largest);
    }
  }

  const FloatKernels<float>& floats_ = kernels().floats->float32;
  const ConvJob<float>& job_;
  int64_t taps_, row_blocks_, element_stride_;
  host_cache::Scratch<float> filters_;  // [element, row block, tap, channel in the block]
};

}  // namespace

bool suits_winograd(const ConvJob<float>& job, ConvPass pass) {
  const auto& [depth, height, width] = job.axes;
  const auto is_plain = [](const ConvAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.in >= 3 && axis.out >= 3;
  };
  if (job.groups > 1 || !is_plain(height) || !is_plain(width) || depth.dilation > 1 || depth.kernel > 7) return false;
  // Estimates in cycles, for two vector FMAs in each.
  constexpr double kPerInputRun = 50, kPerOutputRun = 35, kPerCall = 20'000;
  const int64_t lanes = kernels().floats->float32.lanes, rows = job.batch * depth.out * ceil_div(height.out, 2);
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double filters = real(job.group_in * job.group_out * depth.kernel), per_product = filters / real(2 * lanes);
  const double tiles = real(round_up(job.batch * ceil_div(height.out, 2) * ceil_div(width.out, 2), lanes) * depth.out);
  const double transforms =
      real(rows * ceil_div(width.out, 2 * lanes)) *
      (kPerInputRun * real(job.group_in * std::min(depth.stride, depth.kernel)) + kPerOutputRun * real(job.group_out));
  const bool are_filters_cached = filters <= 1 << 15;
  const double per_filter = are_filters_cached ? 20 : 60;
  // A direct weight gradient is slower on short rows. With many filters, im2col would take them.
  const int64_t direct_width = width.out + (pass == ConvPass::WeightGradient && are_filters_cached ? 6 : 0);
  return 1.1 * (kWinogradElements * tiles * per_product + transforms) + per_filter * filters + kPerCall <
         9 * real(job.batch * depth.out * height.out * direct_width) * per_product;
}

bool conv_winograd(const ConvJob<float>& job) { return !has_masked_tap(job) && WinogradConv(job).run(); }

}  // namespace tapewatch::detail::cpu
