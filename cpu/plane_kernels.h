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
struct Partners {
  int count = 0;
  unsigned fresh = 0;  // bit i: this is the first plane that meets partner i
  int64_t places[kMostPartners], weights[kMostPartners];
};

// Memory that is fetched while a kernel runs, `lines` for each of its vectors.
struct Upcoming {
  const char *next = nullptr, *end = nullptr;
  int64_t lines = 0;
};

template <class T>
struct PlaneJob {
  const T* held;
  const PlaneTap* taps;
  int64_t tap_count, vectors;
  T* ring;
  Upcoming upcoming[2];
};

template <class T>
struct PlaneKernels {
  int most_partners;
  // Writes zeros past the end of each row, up to a whole vector.
  void (*pack)(const T* array, const PlaneLayout&, T* buffer);
  void (*unpack)(const T* buffer, const PlaneLayout&, T* array);
  // By the count of partners, less one.
  // partner[p] += filter[its weight + tap's weight] * held[tap's offset + p]. Those in `fresh` begin at `start`.
  void (*spread[kMostPartners])(PlaneJob<T>&, const Partners&, const T* filter, unsigned fresh, T start);
  // sums[its weight + tap's weight] += partner[p] * held[tap's offset + p], where each sum is a vector.
  void (*correlate[kMostPartners])(PlaneJob<T>&, const Partners&, T* sums);
  // Adds each of `count` vectors up into its total, and clears it.
  void (*flush)(T* sums, int64_t count, double* totals);
};

}  // namespace tapewatch::detail::cpu
