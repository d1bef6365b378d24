// What Backend's calls on graphs take.
#pragma once

#include "core/backend/backend.h"

namespace tapewatch::detail {

// Sorts stably: order[starts[key]] up to order[starts[key + 1]] are the places of that key. Keys are below `extent`.
struct CooToCsrCall {
  const int64_t* keys;
  int64_t count, extent;
  int64_t *starts, *order;
};

// The edges, grouped by one of their ends, which is called the row. The other is the neighbour.
struct CsrView {
  int64_t rows, neighbour_count, edge_count;
  int64_t longest;                    // the most edges of a row
  const int64_t *neighbours, *edges;  // at the positions from starts[row] to starts[row + 1]
  const int64_t *starts, *row_of_edge;
};

// Contiguous reals: [batch, rows, channels], [batch, neighbour_count, channels] and [batch, edge_count].
struct EdgeArrays {
  void *at_rows = nullptr, *at_neighbours = nullptr;
  void* weights = nullptr;    // null for ones
  int64_t weight_stride = 0;  // 0 if the batch shares them
};

// An edge wins in a channel if weight * source is NaN or equals the target, in `winners`. If those are given, only the
// winners count. That is how the gradient of a maximum needs no array of edges by channels.
struct EdgeCall {
  ScalarType dtype;
  CsrView list;
  int64_t batch, channels;
  EdgeArrays arrays, winners;
  bool rows_are_targets;
};

}  // namespace tapewatch::detail
