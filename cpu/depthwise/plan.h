// Note [Depthwise convolution]
// A depthwise convolution cannot reuse a load across channels, so it reuses it across neighbouring planes. A pass
// slides along the depth, and copies one input plane at a time into a halo buffer; see Note [Direct convolution]. Each
// vector that is loaded from there serves all output planes that the input plane contributes to. An output plane stays
// in a ring buffer from its first contribution to its last. Large planes are split into tiles, so that both buffers
// stay in the cache.
// In the forward pass the input is x and the output is y. The input gradient is the transposed convolution, with y as
// the input and x as the output. The weight gradient slides like the forward pass, but copies y into the ring buffer.
#pragma once

#include <span>

#include "cpu/conv/halo_buffer.h"

namespace tapewatch::detail::cpu {

// The schedule and the buffer layout of one pass. All channels use the same plan.
struct DepthwisePlan {
  // The row strides of the input and the output, and the filter's strides along the three axes.
  struct Strides {
    int64_t input_row, output_row;
    std::array<int64_t, 3> filter;
  };
  // The pass slides along the first axis. `transposed` is set for the input gradient.
  DepthwisePlan(const Axes& axes, bool transposed, const Strides& strides, int64_t element_bytes, int lanes,
                int max_output_planes);

  // Whether the phases and the padding leave the buffers at a reasonable size.
  static bool suits(const Axes& axes);

  // The part of an input or output plane that a tile covers.
  struct Rectangle {
    PlaneLayout layout;
    int64_t in_array, in_buffer;  // the offsets of its first element
    int64_t prefetch_step;        // bytes per prefetch, to cover the rectangle while one plane is processed; 0 for none
  };
  struct PlaneTile {
    Rectangle input, output;
    int64_t vectors;
  };
  struct RingSlot {
    int64_t plane, offset;  // the plane's index in the output, and its offset in the ring buffer
  };
  // The work for one input plane. Each range indexes the list of the same name below.
  struct Step {
    int64_t plane;
    Range opened, output_planes, closed;
  };

  pool::Vector<PlaneTile> tiles;
  pool::Vector<Step> steps;
  pool::Vector<RingSlot> opened, closed;  // the planes that enter and leave the ring buffer
  pool::Vector<OutputPlanes> output_planes;
  pool::Vector<int64_t> untouched;            // output planes that no input plane contributes to
  pool::Vector<pool::Vector<PlaneTap>> taps;  // for each stride phase of the output
  int64_t input_plane_elements, ring_buffer_elements;
};

template <class T>
std::span<const T> slice_of(const pool::Vector<T>& list, Range range) {
  return {list.data() + range.begin, list.data() + range.end};
}

}  // namespace tapewatch::detail::cpu
