// The inner loops of SpMM and SDDMM. See core/backend/graph_calls.h.
#pragma once

#include <cstdint>

namespace tapewatch::detail::cpu {

// A range of CSR rows of one batch item. `row_offsets` and `at_rows` point to the first row of the range.
template <class T>
struct EdgeJob {
  struct Arrays {
    T *at_rows, *at_neighbours, *weights;
  };

  const int64_t *row_offsets, *neighbours, *edges;
  int64_t rows, channels;
  int64_t begin, end;    // only the edges at these CSR positions count
  int64_t prefetch_end;  // edges before this position prefetch the neighbour kPrefetchEdges ahead
  Arrays arrays, winners;
  bool rows_are_targets;
  // If not 0, each row prefetches the same row of the next batch item, which lies this many bytes further on.
  uintptr_t next_item_rows = 0, next_item_neighbours = 0;
};

inline constexpr int64_t kPrefetchEdges = 12;

template <class T>
struct EdgeKernels {
  using Kernel = void (*)(const EdgeJob<T>&);
  Kernel sum, sum_of_winners, max, min;  // SpMM
  Kernel dot, dot_of_winners;            // SDDMM
};

}  // namespace tapewatch::detail::cpu
