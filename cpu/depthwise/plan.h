// Note [Depthwise convolution]
// With one channel there is nothing to share a load with but the neighbouring planes. So a pass slides through the
// planes of the array that it reads, and holds one at a time: copied with its zero padding, and sorted into phases by
// the strides, so that each tap is a fixed offset and vectors run across the ends of rows. Each vector that is loaded
// from it serves all the planes of the other array that it meets. Those wait in a ring, from the first plane that
// meets them to the last. Large planes are cut into bands, to keep all that near the core.
// The forward pass holds x and sums y in the ring, the input gradient holds y and sums x, and the weight gradient holds
// x with copies of y in the ring.
#pragma once

#include <span>

#include "cpu/conv/halo_buffer.h"

namespace tapewatch::detail::cpu {

// What a pass does for each channel, worked out once from the shapes.
struct DepthwisePlan {
  // The steps from row to row in the held and in the ring's array, and along the three axes in the filter.
  struct Strides {
    int64_t held_row, ring_row;
    std::array<int64_t, 3> filter;
  };
  // It slides along the first axis. `holds_y` is for the input gradient.
  DepthwisePlan(const Axes& axes, bool holds_y, const Strides& strides, int64_t element_bytes, int lanes,
                int most_partners);

  // Whether the phases and the padding leave the buffers at a reasonable size.
  static bool suits(const Axes& axes);

  struct Rectangle {
    PlaneLayout layout;
    int64_t in_array, in_buffer;  // the offsets of its first element
    int64_t bytes_per_beat;       // to fetch it in one step; 0 if the rows are too far apart for one run
  };
  struct OutputTile {
    Rectangle held, ring;
    int64_t vectors;
  };
  struct Visit {
    int64_t plane, place;  // in the array and in the ring
  };
  // The ranges are those in the lists of the same names.
  struct Step {
    int64_t plane;
    Range opened, output_planes, closed;
  };

  pool::Vector<OutputTile> bands;
  pool::Vector<Step> steps;
  pool::Vector<Visit> opened, closed;
  pool::Vector<OutputPlanes> output_planes;
  pool::Vector<int64_t> unmet;                // planes of the ring's array that no step opens
  pool::Vector<pool::Vector<PlaneTap>> taps;  // by the ring's phase
  int64_t held_elements, ring_elements;
};

template <class T>
std::span<const T> part_of(const pool::Vector<T>& list, Range range) {
  return {list.data() + range.begin, list.data() + range.end};
}

}  // namespace tapewatch::detail::cpu
