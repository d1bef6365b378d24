// The inner loops of the calls on graphs. See core/backend/graph_calls.h.
#pragma once

#include <cstdint>

namespace tapewatch::detail::cpu {

// Some rows of one item of the batch. `starts` and `at_rows` begin at the first of them.
template <class T>
struct EdgeJob {
  struct Arrays {
    T *at_rows, *at_neighbours, *weights;
  };

  const int64_t *row_offsets, *neighbours, *edges;
  int64_t rows, channels;
  int64_t begin, end;    // edges at other positions are left out
  int64_t prefetch_end;  // up to this position, coming neighbours are fetched ahead
  Arrays arrays, winners;
  bool rows_are_targets;
  // If not 0, each row fetches its like in a later item, which lies this many bytes on.
  uintptr_t later_rows = 0, later_neighbours = 0;
};

inline constexpr int64_t kEdgesAhead = 12;

template <class T>
struct EdgeKernels {
  using Kernel = void (*)(const EdgeJob<T>&);
  Kernel sum, sum_of_winners, max, min, dot, dot_of_winners;
};

}  // namespace tapewatch::detail::cpu
