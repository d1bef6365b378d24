// The inner loops that reduce along an axis. See Note [Instruction sets].
#pragma once

#include <cstdint>

#include "core/backend/reduce_calls.h"

namespace tapewatch::detail::cpu {

// `count` rows of `length` contiguous elements.
template <class T>
struct SummedRows {
  const T* first;
  int64_t count, stride, length;
  bool squared;
};

// An ArgReduceCall with an extent below 2^31.
template <class T>
struct ArgReduceJob {
  int64_t extent, inner;
  bool largest;
  const T* in;
  T* values;
  int64_t* indices;
};

// An index as wide as T, so that both fill the same lanes.
template <class T>
using Position = std::conditional_t<sizeof(T) == sizeof(int32_t), int32_t, int64_t>;

// A kernel with `begin` and `end` processes that range of lane groups. A lane group gives one result if the axis is
// contiguous, and otherwise a vector of adjacent results. See cpu/simd/lane_group.h.
template <class T>
struct ReductionKernels {
  // sum_rows() writes a total for each row, and add_columns() adds to a total for each column.
  void (*sum_rows)(const SummedRows<T>&, double* totals);
  void (*add_columns)(const SummedRows<T>&, double* totals);
  void (*arg_reduce)(const ArgReduceJob<T>&, int64_t begin, int64_t end);
  // Finds the first maximum of each column among the rows at `offsets`, and its row's offset. It returns false if there
  // is a NaN. The results are written in whole vectors.
  bool (*column_maxima)(const T* in, const Position<T>* offsets, int64_t rows, int64_t columns, T* maxima,
                        Position<T>* found);
};

template <class T>
struct NormKernels {
  void (*softmax)(const SoftmaxCall&, int64_t begin, int64_t end);
  void (*norm)(const NormCall&, int64_t begin, int64_t end);
  void (*norm_backward)(const NormBackwardCall&, int64_t begin, int64_t end);
  // One step of the online softmax. It raises `largest` to the row's maximum if need be, replaces each score with
  // exp(score - largest), and returns their sum.
  T (*exponentiate)(T* scores, int64_t count, T& largest);
  // Turns scores into attention weights, given their row's statistics (see AttentionCall). Turns the weights' gradients
  // into those of the scores, given their mean under the weights.
  void (*attention_backward)(T* scores, T* gradients, int64_t count, const T* statistics, T mean_gradient);
};

}  // namespace tapewatch::detail::cpu
