// The inner loops of depthwise convolution. See Note [Depthwise convolution].
#pragma once

#include <cstdint>

namespace tapewatch::detail::cpu {

// A rectangle of an array, and its place in a buffer. There, element (i, j) is in the phase
// (i % row_phases, j % column_phases), at row i / row_phases and column j / column_phases.
struct PlaneLayout {
  int64_t rows, columns, row_stride;
  int64_t row_phases, column_phases;
  int64_t pitch, phase_elements;
};

// A tap within a plane: its distance in the held plane, and its place in the filter.
struct PlaneTap {
  int64_t offset, weight;
};

// Planes of the ring that the held plane meets, each through one slice of the filter.
inline constexpr int kMostPartners = 7;
struct OutputPlanes {
  int count = 0;
  unsigned fresh = 0;  // bit i: this is the first plane that meets partner i
  int64_t places[kMostPartners], weights[kMostPartners];
};

// Two runs of memory that the kernels fetch while they work. A beat is a vector that is packed or unpacked, and a step
// of a tile counts as two. The fetches are spread evenly over the beats, since in bursts they would stall the
// arithmetic.
struct Upcoming {
  uintptr_t next[2], bytes_per_beat[2];
};

template <class T>
struct PlaneJob {
  const T* held;
  const PlaneTap* taps;
  int64_t tap_count, vectors;
  T* ring;
  Upcoming upcoming;
};

// Some rows of y in one contiguous volume, for a filter of 3x3x3 with a padding of 1. See
// cpu/depthwise/kernels_3x3x3.h.
inline constexpr int kCubeTaps = 27;
template <class T>
struct CubeJob {
  T *x, *y;
  int64_t depth, height, width;  // of x
  int64_t first_row, end_row;
  const T* filter;
  T bias;
  double* totals;  // the filter's gradient
};

// Places of the result that meet the same taps, in buffers with a vector for each place. See
// cpu/depthwise/interleaved.cpp.
struct LanePlace {
  int32_t read, result;
};
struct InterleavedVolumes {
  const LanePlace* places;
  const PlaneTap* taps;
  int64_t place_count, tap_count;
};
template <class T>
struct LaneJob {
  const InterleavedVolumes *groups, *end;
  const T *read, *bias;
  T *result, *filter;
  Upcoming upcoming;  // a beat is a place here
};

template <class T>
struct PlaneKernels {
  int most_partners;
  // Writes zeros past the end of each row, up to a whole vector.
  void (*pack)(const T* array, const PlaneLayout&, T* buffer, Upcoming&);
  void (*unpack)(const T* buffer, const PlaneLayout&, T* array, Upcoming&);
  // By the count of partners, less one.
  // partner[p] += filter[its weight + tap's weight] * held[tap's offset + p]. Those in `fresh` begin at `start`.
  void (*spread[kMostPartners])(PlaneJob<T>&, const OutputPlanes&, const T* filter, unsigned fresh, T start);
  // sums[its weight + tap's weight] += partner[p] * held[tap's offset + p], where each sum is a vector.
  void (*correlate[kMostPartners])(PlaneJob<T>&, const OutputPlanes&, T* sums);
  // Adds each of `count` vectors up into its total, and clears it.
  void (*flush)(T* sums, int64_t count, double* totals);
  // result[place] = bias + the sum of filter[tap] * read[place + tap]
  void (*gather_lanes)(LaneJob<T>&);
  // filter[tap] += result[place] * read[place + tap]
  void (*correlate_lanes)(LaneJob<T>&);
  // By ConvPass, and by the stride within a plane, less one. Null without AVX-512.
  void (*cubes[3][2])(const CubeJob<T>&) = {};
};

}  // namespace tapewatch::detail::cpu
