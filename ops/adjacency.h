// A graph's edges in CSR form, and the two differentiable ops that all graph ops are made of.
#pragma once

#include <memory>

#include "tapewatch/elementwise.h"
#include "tapewatch/graph.h"

namespace tapewatch::detail {

// The tensors behind a CsrView.
struct Csr {
  // Groups the edges by row. The ids in `rows` must be below `count`. On a device, this waits for max_degree.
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
  // A bipartite graph whose sources are the edges of `csr`, each connected to its row.
  static SharedAdjacency from_edges(const Csr& csr);

  SharedAdjacency reversed() const { return std::make_shared<Adjacency>(Adjacency{by_target, by_source}); }
  int64_t edge_count() const { return by_target.edges.numel(); }

  Csr by_source, by_target;
};

struct GraphData {
  SharedAdjacency adjacency;
  SharedAdjacency membership;  // connects each target to its graph in a batch of graphs; null for a single graph
};

struct GraphAccess {
  static const GraphData& checked(const Graph& graph);
  static Graph make(GraphData data);
};

// SpMM: reduces weight * x[source] over each target's edges. The tensors are checked, and have one dtype and device.
// The weights are undefined, [edges], or have the batch dims of x.
Tensor reduce_over(const SharedAdjacency& adjacency, const Tensor& x, const Tensor& weights, Reduce reduce);
// SDDMM: the dot product of each edge's source and target.
Tensor dot_over(const SharedAdjacency& adjacency, const Tensor& at_sources, const Tensor& at_targets);

}  // namespace tapewatch::detail
