// The edges of a graph as kernels walk them, and the recorded ops that all others on graphs are made of.
#pragma once

#include <memory>

#include "tapewatch/elementwise.h"
#include "tapewatch/graph.h"

namespace tapewatch::detail {

// Owns an CsrView.
struct Csr {
  // The ids in `rows` are known to be below `count`. On a device it waits.
  static Csr from_coo(const Tensor& rows, int64_t count, const Tensor& neighbours);

  int64_t rows() const { return row_offsets.numel() - 1; }
  Tensor degrees() const { return row_offsets.slice(0, 1) - row_offsets.slice(0, 0, -1); }

  Tensor row_offsets, neighbours, edges, row_of_edge;
  int64_t max_degree;
};

using SharedAdjacency = std::shared_ptr<const struct Adjacency>;

struct Adjacency {
  static SharedAdjacency between(const Tensor& sources, int64_t source_count, const Tensor& targets,
                                 int64_t target_count);
  // From the edges of `list`, as sources, to its rows.
  static SharedAdjacency from_edges(const Csr& csr);

  SharedAdjacency reversed() const { return std::make_shared<Adjacency>(Adjacency{by_target, by_source}); }
  int64_t edge_count() const { return by_target.edges.numel(); }

  Csr by_source, by_target;
};

struct GraphData {
  SharedAdjacency adjacency;
  SharedAdjacency membership;  // from the targets to their graphs; null for a single graph
};

struct GraphAccess {
  static const GraphData& checked(const Graph& graph);
  static Graph make(GraphData data);
};

// Both take checked tensors of one dtype and device. The weights are undefined, [edges], or have the batch dims of x.
Tensor reduce_over(const SharedAdjacency& adjacency, const Tensor& x, const Tensor& weights, Reduce reduce);
Tensor dot_over(const SharedAdjacency& adjacency, const Tensor& at_sources, const Tensor& at_targets);

}  // namespace tapewatch::detail
