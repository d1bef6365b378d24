// The ops on graphs.
#include "autograd/record.h"
#include "ops/adjacency.h"
#include "ops/expanded.h"
#include "ops/operands.h"
#include "tapewatch/factories.h"
#include "tapewatch/layers.h"

namespace tapewatch {

using namespace detail;

namespace {

// `count` is that of the `kind` of thing along the second last dim.
Tensor checked_values(const Tensor& x, const Adjacency& links, int64_t count, const char* kind) {
  check_floating(x);
  if (x.dim() < 2 || x.size(-2) != count)
    fail("the graph has {} {}, so it needs values of shape [..., {}, channels], got {}", count, kind, count, x.sizes());
  if (x.device() != links.by_target.row_offsets.device())
    fail("the values are on {} and the graph is on {}; move one with to()", x.device(),
         links.by_target.row_offsets.device());
  Tensor values = x;
  unify_operands({&values});
  return values;
}

Tensor checked_at(const Csr& end, const Tensor& x, const Adjacency& links) {
  const bool is_bipartite = links.by_source.rows() != links.by_target.rows();
  return checked_values(x, links, end.rows(),
                        !is_bipartite              ? "nodes"
                        : &end == &links.by_source ? "sources"
                                                   : "targets");
}

void check_weights(const Tensor& weights, const Tensor& x, const Adjacency& links) {
  Dims whole = batch_of(x);
  whole.push_back(links.edge_count());
  if (weights.dim() == 0 || weights.size(-1) != whole.back() || !broadcasts_to(weights.sizes(), whole)) {
    fail("the graph has {} edges, so edge_weight must have shape [{}]{}, got {}", whole.back(), whole.back(),
         whole.size() > 1 ? " or " + to_text(IntArrayRef(whole)) : "", weights.sizes());
  }
  check_same_device(impl(x), impl(weights));
}

// As reduce_over takes them: one set for all samples, or one for each.
Tensor weights_for(const Tensor& x, const Tensor& weights) {
  if (!weights.defined()) return weights;
  Dims whole = batch_of(x);
  whole.push_back(weights.size(-1));
  Tensor converted = weights.to(x.dtype());
  if (converted.dim() == 1 || converted.sizes() == whole) return converted;
  return converted.numel() == whole.back() && whole.back() > 0 ? converted.reshape(-1) : converted.expand(whole);
}

// reduce_over, for operands that may be expanded along the batch. See Note [Expanded operands].
Tensor reduce_batch_over(const SharedAdjacency& links, const Tensor& x, const Tensor& weights, Reduce reduce) {
  const auto reduced = [=](TensorList in) { return reduce_over(links, in[0], weights_for(in[0], in[1]), reduce); };
  const DimSet of_weights = weights.defined() ? expanded_in_batch(weights, 1) : 0;
  const DimSet of_values = !weights.defined() || weights.dim() == 1 ? expanded_in_batch(x) : 0;
  if ((of_values | of_weights) == 0) return reduced({x, weights});
  const Dims sizes = with_matrices(batch_of(x), links->by_target.rows(), x.size(-1));
  return on_first_slices({x, weights}, {of_values, of_weights}, sizes, reduced);
}

// A multiply-add along an edge costs about as much as this many in a matrix product.
constexpr double kEdgeCost = 8;

bool aggregates_first(const Adjacency& links, const Tensor& weight) {
  const auto cost = [&](const Csr& mapped, int64_t channels) {
    return static_cast<double>(mapped.rows()) * static_cast<double>(weight.numel()) +
           kEdgeCost * static_cast<double>(links.edge_count()) * static_cast<double>(channels);
  };
  return cost(links.by_target, weight.size(1)) <= cost(links.by_source, weight.size(0));
}

Tensor gathered(const Csr& end, const Tensor& x, const Adjacency& links) {
  return reduce_over(Adjacency::from_edges(end)->reversed(), checked_at(end, x, links), {}, Reduce::Sum);
}

}  // namespace

Tensor aggregate(const Tensor& x, const Graph& graph, const Tensor& edge_weight, Reduce reduce, CallSite site) {
  const OpCall call("aggregate", site, x);
  const SharedAdjacency& links = GraphAccess::checked(graph).links;
  const Tensor values = checked_at(links->by_source, x, *links);
  if (edge_weight.defined()) check_weights(edge_weight, values, *links);
  return reduce_batch_over(links, values, edge_weight, reduce);
}

Tensor graph_conv(const Tensor& x, const Graph& graph, const Tensor& edge_weight, const Tensor& weight,
                  const Tensor& bias, CallSite site) {
  const OpCall call("graph_conv", site, x, weight);
  const Adjacency& links = *GraphAccess::checked(graph).links;
  Tensor values = checked_at(links.by_source, x, links), matrix = weight, offset = bias;
  if (checked(weight, "the weight").rank() != 2 || weight.size(1) != x.size(-1))
    fail("values of shape {} need a weight of shape [out, {}], got {}", x.sizes(), x.size(-1), weight.sizes());
  if (bias.defined() && bias.sizes() != IntArrayRef{weight.size(0)})
    fail("the bias must have shape [{}], got {}", weight.size(0), bias.sizes());
  unify_operands({&values, &matrix, &offset});
  if (aggregates_first(links, weight)) return linear(aggregate(values, graph, edge_weight), matrix, offset);
  Tensor result = aggregate(linear(values, matrix), graph, edge_weight);
  return offset.defined() ? result.add_(offset) : result;
}

Tensor graph_conv(const Tensor& x, const Tensor& edge_index, const Tensor& edge_weight, const Tensor& weight,
                  const Tensor& bias, CallSite site) {
  const OpCall call("graph_conv", site, x, weight);
  if (checked(x).rank() < 2) fail("needs values of shape [..., nodes, channels], got {}", x.sizes());
  return graph_conv(x, Graph(edge_index, x.size(-2)), edge_weight, weight, bias);
}

Tensor edge_dot(const Tensor& at_sources, const Tensor& at_targets, const Graph& graph, CallSite site) {
  const OpCall call("edge_dot", site, at_sources, at_targets);
  const SharedAdjacency& links = GraphAccess::checked(graph).links;
  Tensor a = checked_at(links->by_source, at_sources, *links), b = checked_at(links->by_target, at_targets, *links);
  if (batch_of(a) != batch_of(b) || a.size(-1) != b.size(-1))
    fail("shapes {} and {} may differ only in the nodes", a.sizes(), b.sizes());
  unify_operands({&a, &b});
  const DimSet expanded = expanded_in_batch(a) & expanded_in_batch(b);
  if (expanded == 0) return dot_over(links, a, b);
  Dims sizes = batch_of(a);
  sizes.push_back(links->edge_count());
  return on_first_slices({a, b}, {expanded, expanded}, sizes,
                         [links](TensorList in) { return dot_over(links, in[0], in[1]); });
}

Tensor edge_softmax(const Tensor& scores, const Graph& graph, CallSite site) {
  const OpCall call("edge_softmax", site, scores);
  const Adjacency& links = *GraphAccess::checked(graph).links;
  if (checked(scores).rank() == 0 || scores.size(-1) != links.edge_count())
    fail("the graph has {0} edges, so it needs scores of shape [..., {0}], got {1}", links.edge_count(),
         scores.sizes());
  const Tensor column = checked_values(scores.unsqueeze(-1), links, links.edge_count(), "edges");
  const SharedAdjacency inward = Adjacency::from_edges(links.by_target);
  const auto at_each_edge = [&](const Tensor& values, Reduce reduce) {
    return reduce_over(inward->reversed(), reduce_over(inward, values, {}, reduce), {}, Reduce::Sum);
  };
  const Tensor powers = (column - at_each_edge(column.detach(), Reduce::Max)).exp();
  return powers.squeeze(-1) / at_each_edge(powers, Reduce::Sum).squeeze(-1);
}

Tensor gather_sources(const Tensor& x, const Graph& graph, CallSite site) {
  const OpCall call("gather_sources", site, x);
  const Adjacency& links = *GraphAccess::checked(graph).links;
  return gathered(links.by_source, x, links);
}

Tensor gather_targets(const Tensor& x, const Graph& graph, CallSite site) {
  const OpCall call("gather_targets", site, x);
  const Adjacency& links = *GraphAccess::checked(graph).links;
  return gathered(links.by_target, x, links);
}

Tensor aggregate_edges(const Tensor& messages, const Graph& graph, Reduce reduce, CallSite site) {
  const OpCall call("aggregate_edges", site, messages);
  const Adjacency& links = *GraphAccess::checked(graph).links;
  return reduce_batch_over(Adjacency::from_edges(links.by_target),
                           checked_values(messages, links, links.edge_count(), "edges"), {}, reduce);
}

Tensor pool_graphs(const Tensor& x, const Graph& graph, Reduce reduce, CallSite site) {
  const OpCall call("pool_graphs", site, x);
  const GraphData& data = GraphAccess::checked(graph);
  const Tensor values = checked_at(data.links->by_target, x, *data.links);
  if (data.members != nullptr) return reduce_batch_over(data.members, values, {}, reduce);
  const int64_t count = x.size(-2);
  const TensorOptions indices = dtype(kInt64).device(x.device());
  const Tensor nodes = arange(count, indices);
  return reduce_batch_over(
      Adjacency::from_edges({arange(2, indices) * count, nodes, nodes, zeros({count}, indices), count}), values, {},
      reduce);
}

}  // namespace tapewatch
