// The weight gradient by Winograd's method: the products of the transformed windows and the transformed gradient are
// summed over the tiles, and then transformed back into filters. See Note [Winograd].
#include <cmath>
#include <numeric>

#include "cpu/conv/split_k.h"
#include "cpu/conv/winograd_block.h"

namespace tapewatch::detail::cpu {
namespace {

constexpr int64_t kMaxWinogradTaps = 96, kMaxWinogradChannels = 64;  // per task, so that its sums stay in the cache
constexpr int64_t kMinTilesPerSplit = 256, kMaxStepsPerSum = 64;
// With fewer output channels, vectors lie along the tiles, and each lane has a sum of its own.
constexpr int64_t kMinChannelsInVectors = 12;

class WinogradWeightGradient {
 public:
  WinogradWeightGradient(const ConvJob<float>& job, Range in, Range out, float* result)
      : job_(job),
        in_(in),
        out_(out),
        result_(result),
        taps_(in.size() * job.axes[0].kernel),
        width_(round_up(out.size(), floats_.lanes)),
        row_blocks_(job.group_out < kMinChannelsInVectors ? ceil_div(out.size(), kTileRows) : 0),
        element_stride_(taps_ * (row_blocks_ > 0 ? row_blocks_ * kTileRows * floats_.lanes : width_) + 16),
        sums_(kWinogradElements * element_stride_) {}

  void add_block(Range tiles, Range depths) {
    WinogradBlock block(job_, tiles, in_, out_);
    const host_cache::Scratch<float> panel(tiles.size() * width_);
    if (out_.size() < width_) std::fill_n(panel.data(), tiles.size() * width_, 0);
    pool::Vector<int64_t> positions(tiles.size(), 0);
    std::iota(positions.begin(), positions.end(), 0);
    // A sum of partial sums is more accurate than one long sum. A part also fits one panel of indirect_gemm() at any
    // width, or the sums would depend on how the channels are split.
    constexpr int64_t kLongestPart = kImplicitPanelBytes / (kMaxTileVectors * kCacheLineBytes);
    const int64_t parts = ceil_div(tiles.size(), std::min(32 * depths.size(), kLongestPart));
    PrefetchList prefetch_list;
    for (int64_t depth = depths.begin; depth < depths.end; ++depth) {
      if (steps_ == kMaxStepsPerSum) flush();
      if (steps_++ == 0) std::fill_n(sums_.data(), kWinogradElements * element_stride_, 0);
      const Range taps = block.move_to(depth);
      kernels().winograd->transform_gradient(block.output_plane(depth));
      prefetch_list.restart(row_blocks_ > 0 ? block.positions() / floats_.lanes : 0);
      block.prefetch(depth, depth + 1, prefetch_list);
      PrefetchQueue queue = prefetch_list.queue();
      for (int element = 0; element < kWinogradElements && taps.size() > 0; ++element) {
        for (int64_t row_block = 0; row_block < row_blocks_; ++row_block) {
          const Range channels = partition(out_.size(), row_blocks_, row_block);
          floats_.conv_weight_microkernel[channels.size() - 1](
              {block.outputs(element) + channels.begin * block.channel_stride(), block.channel_stride(),
               block.inputs(element), block.offsets(), taps.size(), block.positions(),
               lane_sums(element, row_block, taps.begin)},
              queue);
        }
        if (row_blocks_ > 0) continue;
        // Each panel is one register tile wide.
        const int64_t most = floats_.tile_vectors * floats_.lanes;
        for (int64_t first = 0; first < width_; first += most) {
          const int64_t width = std::min(most, width_ - first), channels = std::min(most, out_.size() - first);
          float* const packed = &panel[first * tiles.size()];
          floats_.transpose(block.outputs(element) + first * block.channel_stride(), block.channel_stride(), channels,
                            tiles.size(), packed, width);
          float* const sums = &sums_[element * element_stride_ + first * taps_ + taps.begin * width];
          for (int64_t part = 0; part < parts; ++part) {
            const Range terms = partition(tiles.size(), parts, part);
            indirect_gemm<float>(floats_,
                                 {block.inputs(element), block.offsets(), &positions[terms.begin],
                                  packed + terms.begin * width, terms.size(), width / floats_.lanes, sums},
                                 taps.size(), packed);
          }
        }
      }
    }
  }

  // Adds the sums so far to the result, which keeps each float32 sum short.
  void flush() {
    for (int64_t row = 0; row < 4; ++row) to_taps(4 * row, 1);
    for (int64_t column = 0; column < 3; ++column) to_taps(column, 4);
    const int64_t most = floats_.tile_vectors * floats_.lanes, depth = job_.axes[0].kernel;
    const int64_t blocks = row_blocks_ > 0 ? row_blocks_ : ceil_div(out_.size(), most);
    for (int64_t block = 0; block < blocks; ++block) {
      const Range channels = row_blocks_ > 0 ? partition(out_.size(), blocks, block)
                                             : Range{block * most, std::min((block + 1) * most, out_.size())};
      for (int64_t tap = 0; tap < taps_; ++tap) {
        const float* from = row_blocks_ > 0
                                ? lane_sums(0, block, tap)
                                : &sums_[channels.begin * taps_ + tap * round_up(channels.size(), floats_.lanes)];
        float* to = result_ + (((out_.begin + channels.begin) * job_.group_in + in_.begin + tap % in_.size()) * depth +
                               tap / in_.size()) *
                                  9;
        for (int64_t k = 0; k < channels.size(); ++k, to += job_.group_in * depth * 9) {
          TW_UNROLLED (i, 9) {
            const float* const sums = from + (i / 3 * 4 + i % 3) * element_stride_;
            const float sum =
                row_blocks_ > 0 ? static_cast<float>(floats_.sum(sums + k * floats_.lanes, floats_.lanes)) : sums[k];
            to[i] = has_result_ ? to[i] + sum : sum;
          }
        }
      }
    }
    steps_ = 0;
    has_result_ = true;
  }

 private:
  // Transforms four elements along one axis into three taps, in place.
  void to_taps(int64_t first, int64_t step) const {
    const auto element = [&](int64_t i) { return &sums_[(first + i * step) * element_stride_]; };
    float *const a = element(0), *const b = element(1), *const c = element(2), *const d = element(3);
    for (int64_t k = 0; k < element_stride_; ++k) {
      const float mean = (b[k] + c[k]) / 2;
      b[k] = (b[k] - c[k]) / 2;
      a[k] += mean;
      c[k] = mean + d[k];
    }
  }

  float* lane_sums(int element, int64_t row_block, int64_t tap) const {
    return &sums_[element * element_stride_ + (row_block * taps_ + tap) * kTileRows * floats_.lanes];
  }

  const FloatKernels<float>& floats_ = kernels().floats->float32;
  const ConvJob<float>& job_;
  Range in_, out_;
  float* result_;
  int64_t taps_, width_;
  int64_t row_blocks_;  // 0 if vectors lie along the channels
  int64_t element_stride_;
  host_cache::Scratch<float> sums_;  // [element, panel, tap, channel] or [element, row block, tap, channel, lane]
  int64_t steps_ = 0;
  bool has_result_ = false;
};

}  // namespace

bool conv_backward_weight_winograd(const ConvArrays<float>& arrays, const ConvJob<float>& job) {
  const FloatKernels<float>& floats = kernels().floats->float32;
  const int64_t depth = job.axes[0].kernel;
  int64_t in_blocks = ceil_div(job.group_in, kMaxWinogradTaps / depth),
          out_blocks = ceil_div(job.group_out, kMaxWinogradChannels);
  const WinogradSteps steps(job, ceil_div(job.group_in, in_blocks) * depth + ceil_div(job.group_out, out_blocks));
  const int64_t splits =
      std::clamp<int64_t>(steps.tiles() * job.axes[0].out / kMinTilesPerSplit, 1,
                          std::min(steps.most_splits(), ceil_div(kWinogradTasks, in_blocks * out_blocks)));
  // More splits would change the order of the sums, so more threads get smaller blocks of channels instead.
  while (in_blocks * out_blocks * splits < wanted_tasks() / 8) {
    const int64_t in = job.group_in / in_blocks, out = job.group_out / out_blocks;
    const bool halves_in = in * depth >= 2 * kTileRows && in > 1, halves_out = out >= 2 * floats.lanes;
    if (!halves_in && !halves_out) break;
    (halves_out && (out > in || !halves_in) ? out_blocks : in_blocks) *= 2;
  }
  const int64_t blocks = in_blocks * out_blocks;
  const SplitK<float> split_k(arrays, splits);
  parallel_for(blocks * splits, job.is_worth_threads, [&](int64_t task) {
    WinogradWeightGradient gradient(job, partition(job.group_in, in_blocks, task % blocks / out_blocks),
                                    partition_in_units(job.group_out, floats.lanes, out_blocks, task % out_blocks),
                                    split_k.partial(task / blocks));
    steps.for_each_block(partition(steps.count(), splits, task / blocks),
                         [&](Range tiles, Range depths) { gradient.add_block(tiles, depths); });
    gradient.flush();
  });
  split_k.reduce();
  return std::isfinite(floats.sum(arrays.w.data, job.group_out * arrays.w.strides[0]));
}

}  // namespace tapewatch::detail::cpu
