// Message passing on graphs. Node features are [..., nodes, channels], and edge weights or scores are [..., edges].
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "tapewatch/tensor.h"

namespace tapewatch {

namespace detail {
struct GraphData;
struct GraphAccess;
}  // namespace detail

// An immutable graph, stored as CSR both by source and by target. Copies share their memory.
class Graph {
 public:
  Graph() = default;
  // edge_index is [2, edges]: sources, then targets. On a device this synchronises, to check the indices.
  Graph(const Tensor& edge_index, int64_t num_nodes, TAPEWATCH_SITE);
  // A bipartite graph, whose sources and targets are numbered separately.
  Graph(const Tensor& edge_index, int64_t num_sources, int64_t num_targets, TAPEWATCH_SITE);

  bool defined() const { return data_ != nullptr; }
  // Throws if num_sources() and num_targets() differ.
  int64_t num_nodes(TAPEWATCH_SITE) const;
  int64_t num_sources(TAPEWATCH_SITE) const;
  int64_t num_targets(TAPEWATCH_SITE) const;
  int64_t num_edges(TAPEWATCH_SITE) const;
  // The number of graphs that join_graphs() combined into this one; otherwise 1.
  int64_t num_graphs(TAPEWATCH_SITE) const;
  Device device(TAPEWATCH_SITE) const;

  // These three return int64 copies.
  Tensor edge_index(TAPEWATCH_SITE) const;
  Tensor in_degree(TAPEWATCH_SITE) const;
  Tensor out_degree(TAPEWATCH_SITE) const;

  Graph to(Device device, TAPEWATCH_SITE) const;

 private:
  friend struct detail::GraphAccess;
  std::shared_ptr<const detail::GraphData> data_;
};

// The disjoint union of the graphs, for batching. Nodes and edges keep their order, so cat() joins their features.
Graph join_graphs(const std::vector<Graph>& graphs, TAPEWATCH_SITE);

enum class Reduce : uint8_t { Sum, Mean, Max, Min };

// For each target, reduces edge_weight * x[source] over its incoming edges; a target without edges gets 0. Mean divides
// by the number of edges. Ties of Max and Min share the gradient. The weights' leading dims broadcast to those of x.
Tensor aggregate(const Tensor& x, const Graph& graph, const Tensor& edge_weight = {}, Reduce reduce = Reduce::Sum,
                 TAPEWATCH_SITE);

// linear(aggregate(x), weight, bias), in whichever order is cheaper.
Tensor graph_conv(const Tensor& x, const Graph& graph, const Tensor& edge_weight, const Tensor& weight,
                  const Tensor& bias = {}, TAPEWATCH_SITE);
// Builds the graph for this one call. Keep a Graph if you use the edges again.
Tensor graph_conv(const Tensor& x, const Tensor& edge_index, const Tensor& edge_weight, const Tensor& weight,
                  const Tensor& bias = {}, TAPEWATCH_SITE);

struct WeightedGraph {
  Graph graph;
  Tensor edge_weight;
};
// Kipf and Welling's GCN normalisation, w / sqrt(degree of source * degree of target), where a degree sums the incoming
// weights. With `add_self_loops`, the last edges are one loop for each node, with weight 1 unless the node already had
// a loop.
WeightedGraph gcn_norm(const Tensor& edge_index, int64_t num_nodes, const Tensor& edge_weight = {},
                       bool add_self_loops = true, TAPEWATCH_SITE);

// For each edge, the dot product of its source's and its target's channels.
Tensor edge_dot(const Tensor& at_sources, const Tensor& at_targets, const Graph& graph, TAPEWATCH_SITE);
// The softmax over each target's incoming edges.
Tensor edge_softmax(const Tensor& scores, const Graph& graph, TAPEWATCH_SITE);

// For messages of your own: the gathers copy node features to [..., edges, channels], and aggregate_edges reduces such
// messages to the targets.
Tensor gather_sources(const Tensor& x, const Graph& graph, TAPEWATCH_SITE);
Tensor gather_targets(const Tensor& x, const Graph& graph, TAPEWATCH_SITE);
Tensor aggregate_edges(const Tensor& messages, const Graph& graph, Reduce reduce = Reduce::Sum, TAPEWATCH_SITE);

// Reduces the features of each joined graph's targets, giving [..., num_graphs(), channels].
Tensor pool_graphs(const Tensor& x, const Graph& graph, Reduce reduce = Reduce::Sum, TAPEWATCH_SITE);

}  // namespace tapewatch
