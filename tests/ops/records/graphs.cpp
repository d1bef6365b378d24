// Records of the graph ops.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/references.h"

namespace testing {
namespace {

using tw::Reduce;

// A bipartite graph with a duplicate edge, an isolated source and an isolated target.
EdgeList usual() { return {{0, 1, 1, 3, 0}, {0, 0, 2, 2, 2}, 4, 3}; }
EdgeList without_edges() { return {{}, {}, 2, 3}; }

Index counting(size_t count) {
  Index values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

EdgeList from_edges(const EdgeList& list) {
  return {counting(list.targets.size()), list.targets, std::ssize(list.targets), list.target_count};
}

Case aggregates(const EdgeList& list, const Index& sizes, const Index& weights, Reduce reduce) {
  Case entry{
      {{sizes}}, RUN(tw::aggregate(x[0], list.on(x[0]), x.size() > 1 ? x[1] : Tensor(), reduce)), [=](const Arrays& x) {
        return aggregate_plainly(list, x[0], x.size() > 1 ? x[1] : Array{{}, {1}}, reduce);
      }};
  if (!weights.empty()) entry.inputs.push_back({.sizes = weights, .is_optional = true});
  return entry;
}

Case reduces_by(const EdgeList& list, const Index& sizes, Reduce reduce, const Op& run) {
  return {{{sizes}}, run, [=](const Arrays& x) { return aggregate_plainly(list, x[0], {{}, {1}}, reduce); }};
}

Case convolves(const EdgeList& list, int64_t batch, int64_t in, int64_t out, bool builds_graph = false) {
  const auto reference = [=](const Arrays& x) {
    const Array sums = aggregate_plainly(list, x[0], x[2], Reduce::Sum);
    return Array::generate({batch, list.target_count, out}, [&](const Index& at) {
      double total = x[3].values[at[2]];
      for (int64_t c = 0; c < in; ++c) total += sums.at({at[0], at[1], c}) * x[1].at({at[2], c});
      return total;
    });
  };
  return {{{{batch, list.source_count, in}}, {{out, in}}, {{std::ssize(list.sources)}}, {{out}}},
          RUN(builds_graph ? tw::graph_conv(x[0], list.on(x[0]).edge_index(), x[2], x[1], x[3])
                           : tw::graph_conv(x[0], list.on(x[0]), x[2], x[1], x[3])),
          reference};
}

Case dots(const EdgeList& list, int64_t batch, int64_t channels) {
  const auto reference = [=](const Arrays& x) {
    return Array::generate({batch, std::ssize(list.sources)}, [&](const Index& at) {
      double total = 0;
      for (int64_t c = 0; c < channels; ++c)
        total += x[0].at({at[0], list.sources[at[1]], c}) * x[1].at({at[0], list.targets[at[1]], c});
      return total;
    });
  };
  return {{{{batch, list.source_count, channels}}, {{batch, list.target_count, channels}}},
          RUN(tw::edge_dot(x[0], x[1], list.on(x[0]))),
          reference};
}

Case softens(const EdgeList& list, int64_t batch) {
  const auto reference = [=](const Arrays& x) {
    return Array::generate(x[0].sizes, [&](const Index& at) {
      double total = 0;
      for (const int64_t edge : counting(list.targets.size())) {
        if (list.targets[edge] == list.targets[at[1]]) total += std::exp(x[0].at({at[0], edge}) - x[0].at(at));
      }
      return 1 / total;
    });
  };
  // The scores are so large that exp() overflows unless the maximum is subtracted first.
  return {{{{batch, std::ssize(list.sources)}, 800, 804}}, RUN(tw::edge_softmax(x[0], list.on(x[0]))), reference};
}

// The reference for gcn_norm. The edges 0->1, 1->1, 2->1 and 1->0 become 0->1, 2->1, 1->0 and three self-loops.
Array normalised(const Arrays& x) {
  const Values& w = x[0].values;
  const Values degrees = {w[3] + 1, w[0] + w[2] + w[1], 1};
  const auto between = [&](double weight, int a, int b) { return weight / std::sqrt(degrees[a] * degrees[b]); };
  return {{6},
          {between(w[0], 0, 1), between(w[2], 2, 1), between(w[3], 1, 0), between(1, 0, 0), between(w[1], 1, 1), 1}};
}

tw::Graph joined(const Tensor& like) {
  return tw::join_graphs({EdgeList{{0}, {1}, 2, 2}.on(like), EdgeList{}.on(like), usual().on(like)});
}

}  // namespace

tw::Graph EdgeList::on(const Tensor& like) const {
  return {tw::stack({index_for(like, sources, {std::ssize(sources)}), index_for(like, targets, {std::ssize(targets)})}),
          source_count, target_count};
}

Array aggregate_plainly(const EdgeList& list, const Array& x, const Array& weights, Reduce reduce) {
  std::vector<Index> incoming(list.target_count);
  for (const int64_t edge : counting(list.targets.size())) incoming[list.targets[edge]].push_back(edge);
  Index sizes = x.sizes;
  const size_t node_dim = sizes.size() - 2;
  sizes[node_dim] = list.target_count;
  return Array::generate(sizes, [&](const Index& at) {
    Values messages;
    Index source = at, edge_at(at.begin(), at.end() - 1);
    for (const int64_t edge : incoming[at[node_dim]]) {
      source[node_dim] = list.sources[edge_at[node_dim] = edge];
      messages.push_back(weights.at(edge_at) * x.at(source));
    }
    if (messages.empty() || reduce == Reduce::Sum) return sum_of(messages);
    return reduce == Reduce::Mean  ? mean_of(messages)
           : reduce == Reduce::Max ? std::ranges::max(messages)
                                   : std::ranges::min(messages);
  });
}

Records graph_records() {
  const Tensor m = tw::ones({4, 2}), edges = tw::tensor({{0, 1, 2}, {1, 2, 0}});
  const EdgeList list = usual(), none = without_edges(), members{{0, 1, 2, 3, 4}, {0, 0, 2, 2, 2}, 5, 3};
  const tw::Graph graph = list.on(m);
  Record aggregate{
      "aggregate",
      {aggregates(none, {2, 2}, {0}, Reduce::Max), aggregates(list, {0, 4, 2}, {5}, Reduce::Sum),
       aggregates(list, {2, 2, 4, 1}, {2, 5}, Reduce::Sum), aggregates(list, {2, 4, 1}, {1, 5}, Reduce::Sum)},
      {ERROR("aggregate: the graph has 4 sources, so it needs values of shape [..., 4, channels], got [2, 4]",
             tw::aggregate(m.t(), graph)),
       ERROR("the graph has 5 edges, so edge_weight must have shape [5], got [4]",
             tw::aggregate(m, graph, tw::ones({4}))),
       ERROR("shape [5] or [1, 5], got [2, 5]", tw::aggregate(m.unsqueeze(0), graph, tw::ones({2, 5}))),
       ERROR("floating-point", tw::aggregate(m.to(tw::kInt64), graph)),
       ERROR("the graph is undefined", tw::aggregate(m, {}))}};
  Record aggregate_edges{
      "aggregate_edges",
      {reduces_by(from_edges(none), {0, 2}, Reduce::Min, RUN(tw::aggregate_edges(x[0], none.on(x[0]), Reduce::Min)))},
      {ERROR("the graph has 5 edges", tw::aggregate_edges(m, graph))}};
  Record pool{
      "pool_graphs",
      {reduces_by({{}, {}, 0, 1}, {0, 2}, Reduce::Mean, RUN(tw::pool_graphs(x[0], EdgeList{}.on(x[0]), Reduce::Mean))),
       reduces_by({{0, 1, 2}, {0, 0, 0}, 3, 1}, {3, 2}, Reduce::Max,
                  RUN(tw::pool_graphs(x[0], list.on(x[0]), Reduce::Max)))},
      {ERROR("the graph has 3 targets", tw::pool_graphs(m, graph))}};
  for (const Reduce reduce : {Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::Min}) {
    aggregate.cases.insert(aggregate.cases.end(),
                           {aggregates(list, {4, 2}, {}, reduce), aggregates(list, {2, 4, 4}, {5}, reduce),
                            aggregates(list, {2, 4, 3}, {2, 5}, reduce)});
    aggregate_edges.cases.push_back(
        reduces_by(from_edges(list), {2, 5, 2}, reduce, RUN(tw::aggregate_edges(x[0], list.on(x[0]), reduce))));
    pool.cases.push_back(reduces_by(members, {5, 2}, reduce, RUN(tw::pool_graphs(x[0], joined(x[0]), reduce))));
  }
  const auto gcn_weights = [](const Tensor& weights, const Index& ends, int64_t nodes) {
    return tw::gcn_norm(index_for(weights, ends, {2, std::ssize(ends) / 2}), nodes, weights).edge_weight;
  };
  return {
      aggregate,
      aggregate_edges,
      pool,
      {"graph_conv",
       {convolves(list, 2, 2, 3), convolves(list, 1, 4, 1), convolves(list, 0, 2, 2),
        convolves({{0, 1, 1}, {1, 1, 0}, 3, 3}, 1, 2, 2, true)},
       {ERROR("graph_conv: values of shape [4, 2] need a weight of shape [out, 2], got [2, 4]",
              tw::graph_conv(m, graph, {}, m.t())),
        ERROR("the bias must have shape [4]", tw::graph_conv(m, graph, {}, m, m[0])),
        ERROR("graph_conv: edge 1, from node 1 to node 2, has its target out of range for 2 nodes",
              tw::graph_conv(m.t(), edges, {}, m.t()))}},
      {"gcn_norm",
       {{{{{4}, 0.5, 2}}, RUN(gcn_weights(x[0], {0, 1, 2, 1, 1, 1, 1, 0}, 3)), normalised},
        {{{{0}}},
         RUN(gcn_weights(x[0], {}, 2)),
         [](const Arrays& /*unused*/) {
           return Array{{2}, {1, 1}};
         }}},
       {ERROR("gcn_norm: edge_weight must have shape [3]", tw::gcn_norm(edges, 3, m[0]))}},
      {"edge_dot",
       {dots(list, 2, 3), dots(list, 1, 8), dots(list, 1, 0)},
       {ERROR("may differ only in the nodes", tw::edge_dot(m, tw::ones({3, 3}), graph))}},
      {"edge_softmax",
       {softens(list, 2), softens(none, 1)},
       {ERROR("scores of shape [..., 5], got [4, 2]", tw::edge_softmax(m, graph))}},
      {"gather_sources",
       {picks({2, 4, 2}, RUN(tw::gather_sources(x[0], list.on(x[0]))), {2, 5, 2}, FROM(i[0], list.sources[i[1]], i[2])),
        picks({4, 0}, RUN(tw::gather_sources(x[0], list.on(x[0]))), {5, 0}, FROM())},
       {ERROR("the graph has 4 sources", tw::gather_sources(m[0], graph))}},
      {"gather_targets",
       {picks({3, 2}, RUN(tw::gather_targets(x[0], list.on(x[0]))), {5, 2}, FROM(list.targets[i[0]], i[1])),
        picks({3, 0}, RUN(tw::gather_targets(x[0], list.on(x[0]))), {5, 0}, FROM())},
       {ERROR("the graph has 3 targets", tw::gather_targets(m, graph))}}};
}

}  // namespace testing
