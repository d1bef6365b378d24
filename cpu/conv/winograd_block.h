// Note [Winograd]
// F(2 x 2, 3 x 3) of Lavin and Gray (arXiv:1509.09308) computes a tile of 2 x 2 outputs with 16 products and not 36.
// Each window and each filter is transformed into 16 elements, and each element is one matrix product over the channels
// and the filter's depth. Larger tiles would save more, and lose too much precision. The tiles of a plane are numbered
// through the whole batch and cut into blocks, so that small images fill the vectors too. A block moves through the
// depth, and transforms each input plane once. The transforms turn infinities into NaN, and add products that are to
// cancel again. So a pass runs again by another algorithm if its result is not finite, or is small beside its elements.
#pragma once

#include "cpu/conv/passes.h"
#include "cpu/conv/winograd_kernels.h"
#include "cpu/runtime/instruction_sets.h"

namespace tapewatch::detail::cpu {

inline constexpr int kWinogradElements = 16;
inline constexpr int64_t kWinogradTasks = 64;

// Splits the tiles into blocks. A step is one block at one depth of the output.
class WinogradSteps {
 public:
  // A block's buffers will hold `channels` channels. Blocks and splits shrink to give about `least_splits`.
  WinogradSteps(const ConvJob<float>& job, int64_t channels, int64_t least_splits = 1);

  int64_t count() const { return blocks_ * depth_; }
  int64_t tiles() const { return tiles_; }
  // The most ranges of steps that leave each enough depths to reuse its planes.
  int64_t most_splits() const { return most_splits_; }

  // Calls `visit(tiles, depths)` for each block among the steps.
  template <class Visitor>
  void for_each_block(Range steps, const Visitor& visit) const {
    for (int64_t block = steps.begin / depth_; block * depth_ < steps.end; ++block) {
      visit(partition_in_units(tiles_, unit_, blocks_, block),
            Range{std::max<int64_t>(steps.begin - block * depth_, 0), std::min(steps.end - block * depth_, depth_)});
    }
  }

 private:
  int64_t depth_, tiles_, unit_, blocks_, most_splits_;
};

// A block of tiles, with the transforms of its windows and of its outputs, each for some channels.
class WinogradBlock {
 public:
  WinogradBlock(const ConvJob<float>& job, Range tiles, Range in_channels, Range out_channels);

  // The tiles, rounded up to whole vectors.
  int64_t positions() const { return positions_; }
  int64_t channel_stride() const { return stride_; }

  // Transforms the missing input planes for one output depth. Returns the taps that do not fall on padding, which are
  // numbered by depth and then by channel.
  Range move_to(int64_t depth);
  const float* inputs(int element) const { return &inputs_[element * in_element_stride_]; }
  // The offset in inputs() of each tap that move_to() returned.
  const int64_t* offsets() const { return offsets_.data(); }
  // Lists the rows that the next depth reads, and the output's rows at `out_depth`.
  void prefetch(int64_t depth, int64_t out_depth, PrefetchList& list) const;

  float* outputs(int element) const { return &outputs_[element * out_element_stride_]; }
  WinogradPlane output_plane(int64_t depth) const;

 private:
  const ConvJob<float>& job_;
  Range in_, out_;
  pool::Vector<TileRun> runs_;
  int64_t positions_, stride_, in_element_stride_, out_element_stride_;
  host_cache::Scratch<float> inputs_;   // [element, slot, channel, tile]
  host_cache::Scratch<float> outputs_;  // [element, channel, tile]
  pool::Vector<int64_t> depth_in_slot_, offsets_;
};

}  // namespace tapewatch::detail::cpu
