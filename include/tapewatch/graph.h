// Message passing on graphs. Values at nodes are [..., nodes, channels], and one number for each edge is [..., edges].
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

// The edges, sorted once in both directions. It never changes, and copies share their memory.
class Graph {
 public:
  Graph() = default;
  // edge_index is [2, edges]: sources, then targets. On a device this waits, to check them.
  Graph(const Tensor& edge_index, int64_t num_nodes, TAPEWATCH_SITE);
  // Bipartite: sources and targets are numbered apart.
  Graph(const Tensor& edge_index, int64_t num_sources, int64_t num_targets, TAPEWATCH_SITE);

  bool defined() const { return data_ != nullptr; }
  // Throws if the two counts below differ.
  int64_t num_nodes(TAPEWATCH_SITE) const;
  int64_t num_sources(TAPEWATCH_SITE) const;
  int64_t num_targets(TAPEWATCH_SITE) const;
  int64_t num_edges(TAPEWATCH_SITE) const;
  // How many graphs join_graphs() made it of; else 1.
  int64_t num_graphs(TAPEWATCH_SITE) const;
  Device device(TAPEWATCH_SITE) const;

  // These are int64 copies.
  Tensor edge_index(TAPEWATCH_SITE) const;
  Tensor in_degree(TAPEWATCH_SITE) const;
  Tensor out_degree(TAPEWATCH_SITE) const;

  Graph to(Device device, TAPEWATCH_SITE) const;

 private:
  friend struct detail::GraphAccess;
  std::shared_ptr<const detail::GraphData> data_;
};

// One graph that holds all of them side by side. Nodes and edges keep their order, as cat() would join their values.
Graph join_graphs(const std::vector<Graph>& graphs, TAPEWATCH_SITE);

enum class Reduce : uint8_t { Sum, Mean, Max, Min };

// For each target, reduces edge_weight * x[source] over its edges; without edges it gets 0. Mean divides by their
// count. Equal extremes share the gradient. The weights' leading dims broadcast to those of x.
Tensor aggregate(const Tensor& x, const Graph& graph, const Tensor& edge_weight = {}, Reduce reduce = Reduce::Sum,
                 TAPEWATCH_SITE);

// linear(aggregate(x), weight, bias), in whichever order is cheaper.
Tensor graph_conv(const Tensor& x, const Graph& graph, const Tensor& edge_weight, const Tensor& weight,
                  const Tensor& bias = {}, TAPEWATCH_SITE);
// Builds the graph for this one call.
Tensor graph_conv(const Tensor& x, const Tensor& edge_index, const Tensor& edge_weight, const Tensor& weight,
                  const Tensor& bias = {}, TAPEWATCH_SITE);

struct WeightedGraph {
  Graph graph;
  Tensor edge_weight;
};
// Kipf and Welling's weights, w / sqrt(degree of source * degree of target), where a degree sums the incoming weights.
// With `add_self_loops`, the loops come last, one for each node, and weigh 1 unless the node had one.
WeightedGraph gcn_norm(const Tensor& edge_index, int64_t num_nodes, const Tensor& edge_weight = {},
                       bool add_self_loops = true, TAPEWATCH_SITE);

// For each edge, the dot product of its source's and its target's channels.
Tensor edge_dot(const Tensor& at_sources, const Tensor& at_targets, const Graph& graph, TAPEWATCH_SITE);
// Over the edges that enter each target.
Tensor edge_softmax(const Tensor& scores, const Graph& graph, TAPEWATCH_SITE);

// From nodes to [..., edges, channels], and from there to the targets, for messages of your own.
Tensor gather_sources(const Tensor& x, const Graph& graph, TAPEWATCH_SITE);
Tensor gather_targets(const Tensor& x, const Graph& graph, TAPEWATCH_SITE);
Tensor aggregate_edges(const Tensor& messages, const Graph& graph, Reduce reduce = Reduce::Sum, TAPEWATCH_SITE);

// From the targets to [..., num_graphs(), channels].
Tensor pool_graphs(const Tensor& x, const Graph& graph, Reduce reduce = Reduce::Sum, TAPEWATCH_SITE);

}  // namespace tapewatch
