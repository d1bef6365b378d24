// The inner loops of depthwise convolution. See Note [Depthwise convolution].
#pragma once

#include <cstdint>

namespace tapewatch::detail::cpu {

// A rectangle of an array, and its layout in a buffer. There, element (i, j) is in the stride phase
// (i % row_phases, j % column_phases), at row i / row_phases and column j / column_phases.
struct PlaneLayout {
  int64_t rows, columns, row_stride;
  int64_t row_phases, column_phases;
  int64_t pitch, phase_elements;
};

// A tap's offsets in the input buffer and in the filter.
struct PlaneTap {
  int64_t offset, weight;
};

inline constexpr int kMaxOutputPlanes = 7;
// Output planes that one input plane contributes to, each through one depth slice of the filter.
struct OutputPlanes {
  int count = 0;
  unsigned is_first = 0;  // bit i is set if this is the first contribution to plane i
  int64_t offsets[kMaxOutputPlanes], filter_offsets[kMaxOutputPlanes];  // in the ring buffer and in the filter
};

// Two streams of software prefetches. Kernels advance both once per vector that they pack or unpack, and twice per
// iteration of a register tile. Bursts of prefetches would stall the arithmetic.
// Unlike two Prefetch, this layout lets one vector add advance both, which frees registers.
struct PrefetchPair {
  uintptr_t address[2], step[2];
};

template <class T>
struct PlaneJob {
  const T* input_plane;
  const PlaneTap* taps;
  int64_t tap_count, vectors;
  T* ring_buffer;
  PrefetchPair prefetch;
};

inline constexpr int kTaps3x3x3 = 27;
// Some rows of y in one contiguous volume, for a 3x3x3 filter with a padding of 1. See kernels_3x3x3.h.
template <class T>
struct Job3x3x3 {
  T *x, *y;
  int64_t depth, height, width;  // of x
  int64_t first_row, end_row;
  T* filter;  // the weight gradient writes its partial result here
  T bias;
};

// The offsets of an output position and of the first input that it reads. See interleaved.cpp.
struct InterleavedPosition {
  int32_t input, output;
};
// Output positions that use the same taps.
struct TapGroup {
  const InterleavedPosition* positions;
  const PlaneTap* taps;
  int64_t position_count, tap_count;
};
template <class T>
struct InterleavedJob {
  const TapGroup *groups, *end;
  const T *input, *bias;
  T *output, *filter;
  PrefetchPair prefetch;  // advanced once per position
};

template <class T>
struct PlaneKernels {
  int max_output_planes;
  // pack() also writes zeros past the end of each row, up to a whole vector.
  void (*pack)(const T* array, const PlaneLayout&, T* buffer, PrefetchPair&);
  void (*unpack)(const T* buffer, const PlaneLayout&, T* array, PrefetchPair&);
  // The next two are indexed by OutputPlanes::count minus 1. forward() computes
  // plane[p] += slice[tap.weight] * input_plane[tap.offset + p]. Planes in `is_first` start from `bias`.
  void (*forward[kMaxOutputPlanes])(PlaneJob<T>&, const OutputPlanes&, const T* filter, unsigned is_first, T bias);
  // sums[filter_offset + tap.weight] += plane[p] * input_plane[tap.offset + p] over all p, with a sum per lane.
  void (*backward_weight[kMaxOutputPlanes])(PlaneJob<T>&, const OutputPlanes&, T* sums);
  // Adds the lanes of each of `count` vectors to its total, and clears the vector.
  void (*flush)(T* sums, int64_t count, double* totals);
  // output[position] = bias + sum over the taps of filter[tap] * input[position + tap]
  void (*interleaved_forward)(InterleavedJob<T>&);
  // filter[tap] += sum over the positions of output[position] * input[position + tap]
  void (*interleaved_backward_weight)(InterleavedJob<T>&);
  // Indexed by ConvPass, then by the stride within a plane minus 1. Null without AVX-512.
  void (*filter_3x3x3[3][2])(const Job3x3x3<T>&) = {};
};

}  // namespace tapewatch::detail::cpu
