// Blocks of tiles and their buffers. See Note [Winograd].
#include "cpu/conv/winograd_block.h"

namespace tapewatch::detail::cpu {
namespace {

// Half of an L2 cache, which is usually larger where vectors are wider.
constexpr int64_t kBlockBytesPerLane = 32 << 10;
constexpr int64_t kMinBlockTiles = 64, kMaxBlockTiles = 256;

int64_t float_lanes() { return kernels().floats->float32.lanes; }

// An odd number of cache lines, so that the elements map to different cache sets.
int64_t in_odd_lines(int64_t floats) {
  constexpr int64_t kPerLine = kCacheLineBytes / sizeof(float);
  return (ceil_div(floats, kPerLine) | 1) * kPerLine;
}

pool::Vector<TileRun> runs_of(const ConvJob<float>& job, Range tiles) {
  const ConvAxis &height = job.axes[1], &width = job.axes[2];
  const int64_t rows = ceil_div(height.out, 2), columns = ceil_div(width.out, 2);
  const auto within = [](int64_t value, int64_t most) { return static_cast<int>(std::clamp<int64_t>(value, 0, most)); };
  pool::Vector<TileRun> runs;
  runs.reserve(tiles.size() / float_lanes() + tiles.size() / columns + 2);
  for (int64_t tile = tiles.begin; tile < tiles.end;) {
    const int64_t item = tile / columns / rows, y = tile / columns % rows * 2, x = tile % columns * 2;
    const int64_t count = std::min({float_lanes(), columns - x / 2, tiles.end - tile});
    const int64_t top = y - height.padding, left = x - width.padding;
    runs.push_back({item * job.in.strides[0] + top * job.in.strides[3] + left,
                    item * job.out.strides[0] + y * job.out.strides[3] + x, static_cast<int>(tile - tiles.begin),
                    within(-top, 4), within(height.in - top, 4), within(-left, 2 * count + 2),
                    within(width.in - left, 2 * count + 2), within(height.out - y, 2),
                    within(width.out - x, 2 * count)});
    tile += count;
  }
  return runs;
}

}  // namespace

WinogradSteps::WinogradSteps(const ConvJob<float>& job, int64_t channels, int64_t least_splits)
    : depth_(job.axes[0].out),
      tiles_(job.batch * ceil_div(job.axes[1].out, 2) * ceil_div(job.axes[2].out, 2)),
      unit_(kernels().floats->float32.tile_vectors * float_lanes()) {
  const int64_t fitting = kBlockBytesPerLane * float_lanes() / (channels * kWinogradElements * int64_t{sizeof(float)});
  const int64_t usual_blocks = tiles_ / round_up(std::clamp(fitting, kMinBlockTiles, kMaxBlockTiles), unit_),
                usual_in_depth = ceil_div(depth_, 4 * job.axes[0].kernel - 3);
  blocks_ = std::max({usual_blocks, std::min(ceil_div(least_splits, usual_in_depth), tiles_ / unit_), int64_t{1}});
  most_splits_ = blocks_ * std::max(usual_in_depth, std::min(ceil_div(least_splits, blocks_), depth_ / 2));
}

WinogradBlock::WinogradBlock(const ConvJob<float>& job, Range tiles, Range in_channels, Range out_channels)
    : job_(job),
      in_(in_channels),
      out_(out_channels),
      runs_(runs_of(job, tiles)),
      positions_(round_up(tiles.size(), float_lanes())),
      stride_(in_odd_lines(positions_ + float_lanes())),
      in_element_stride_(in_odd_lines(job.axes[0].kernel * in_.size() * stride_)),
      out_element_stride_(in_odd_lines(out_.size() * stride_)),
      inputs_(kWinogradElements * in_element_stride_),
      outputs_(kWinogradElements * out_element_stride_),
      depth_in_slot_(job.axes[0].kernel, -1) {
  offsets_.reserve(job.axes[0].kernel * in_.size() + kPrefetchTaps);
  if (positions_ == tiles.size()) return;
  // The microkernels also read the rest of the last vector.
  std::fill_n(inputs_.data(), kWinogradElements * in_element_stride_, 0);
  std::fill_n(outputs_.data(), kWinogradElements * out_element_stride_, 0);
}

Range WinogradBlock::move_to(int64_t depth) {
  const ConvAxis& axis = job_.axes[0];
  const int64_t first = depth * axis.stride - axis.padding, begin = std::clamp<int64_t>(-first, 0, axis.kernel),
                end = std::clamp(axis.in - first, begin, axis.kernel);
  const auto& strides = job_.in.strides;
  offsets_.clear();
  for (int64_t plane = first + begin; plane < first + end; ++plane) {
    const int64_t slot = plane % axis.kernel, offset = slot * in_.size() * stride_;
    if (std::exchange(depth_in_slot_[slot], plane) != plane) {
      kernels().winograd->transform_input({runs_.data(), runs_.data() + runs_.size(), job_.in.data,
                                           job_.batch * strides[0], in_.begin * strides[1] + plane * strides[2],
                                           in_.size(), strides[1], strides[3], &inputs_[offset], in_element_stride_,
                                           stride_});
    }
    for (int64_t channel = 0; channel < in_.size(); ++channel) offsets_.push_back(offset + channel * stride_);
  }
  for (int64_t tap = 0; tap < kPrefetchTaps; ++tap) offsets_.push_back(0);
  return {begin * in_.size(), end * in_.size()};
}

void WinogradBlock::prefetch(int64_t depth, int64_t out_depth, PrefetchList& list) const {
  const ConvAxis& axis = job_.axes[0];
  const auto add = [&](const View5d<float>& array, Range channels, int64_t plane, int64_t TileRun::*offset, int rows) {
    const int64_t first = std::max<int64_t>(runs_[0].*offset, 0),
                  length = runs_[runs_.size() - 1].*offset + (rows - 1) * array.strides[3] + 2 * float_lanes() - first;
    // Otherwise the block's rows are far apart.
    if (length > 4 * kWinogradElements * positions_) return;
    for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
      const int64_t start = first + channel * array.strides[1] + plane * array.strides[2];
      if (start + length <= job_.batch * array.strides[0])
        list.add(array.data + start, length * int64_t{sizeof(float)});
    }
  };
  const int64_t next = (depth + 1) * axis.stride - axis.padding + axis.kernel - 1;
  if (out_depth < axis.out) add(job_.out, out_, out_depth, &TileRun::out_offset, 2);
  if (next >= 0 && next < axis.in) add(job_.in, in_, next, &TileRun::in_offset, 4);
}

WinogradPlane WinogradBlock::output_plane(int64_t depth) const {
  const auto& strides = job_.out.strides;
  return {runs_.data(),
          runs_.data() + runs_.size(),
          job_.out.data,
          job_.batch * strides[0],
          out_.begin * strides[1] + depth * strides[2],
          out_.size(),
          strides[1],
          strides[3],
          outputs_.data(),
          out_element_stride_,
          stride_};
}

}  // namespace tapewatch::detail::cpu
