// The inner loops that run along the lines of an array. See Note [Instruction sets].
#pragma once

#include <cstdint>

#include "core/backend/reduce_calls.h"

namespace tapewatch::detail::cpu {

// Each has contiguous elements.
template <class T>
struct SummedRows {
  const T* first;
  int64_t count, stride, length;
  bool squared;
};

// As Backend::extremum, with an extent below 2^31.
template <class T>
struct ExtremaJob {
  int64_t extent, inner;
  bool largest;
  const T* in;
  T* values;
  int64_t* indices;
};

// A kernel that takes `begin` and `end` works off those bundles. A bundle is one line, or where the lines lie side by
// side, a vector's worth of them.
template <class T>
struct ReductionKernels {
  // Into a total for each row, and added to a total for each column.
  void (*sum_rows)(const SummedRows<T>&, double* totals);
  void (*add_columns)(const SummedRows<T>&, double* totals);
  void (*find_extrema)(const ExtremaJob<T>&, int64_t begin, int64_t end);
};

template <class T>
struct NormKernels {
  void (*softmax)(const SoftmaxCall&, int64_t begin, int64_t end);
  void (*normalise)(const NormCall&, int64_t begin, int64_t end);
  void (*norm_backward)(const NormBackwardCall&, int64_t begin, int64_t end);
};

}  // namespace tapewatch::detail::cpu
