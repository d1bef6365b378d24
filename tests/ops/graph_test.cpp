// tw::Graph and its kernels, at sizes that reach high-degree nodes, several tasks and every SIMD width.
#include <cmath>
#include <random>

#include "tests/support/catch.h"
#include "tests/support/references.h"
#include "tests/support/reports.h"
#include "tests/support/targets.h"

using namespace testing;
using tw::Reduce;
using tw::autograd::grad;

namespace {

// Random edges with a heavily skewed degree distribution, so that a few nodes are hubs.
EdgeList with_hubs(int64_t nodes, int64_t edges) {
  std::mt19937 random(5);
  const auto draw = [&](int64_t count) {
    return static_cast<int64_t>(std::pow(random() * 0x1p-32, 8) * static_cast<double>(count));
  };
  EdgeList list{{}, {}, nodes, nodes + 3};
  for (int64_t edge = 0; edge < edges; ++edge) {
    list.sources.push_back(draw(nodes));
    list.targets.push_back((draw(nodes) + nodes / 2) % nodes);
  }
  return list;
}

// Returns the result of `op` and the gradients of both inputs. operands[2] is the output's gradient.
Tensors all_passes(const std::function<Tensor(const Tensor&, const Tensor&)>& op, const Tensors& operands,
                   tw::TensorOptions options) {
  const Tensors leaves = {operands[0].to(options).detach().requires_grad_(),
                          operands[1].to(options).detach().requires_grad_()};
  Tensors results = {op(leaves[0], leaves[1])};
  for (const Tensor& gradient : grad(results, leaves, {operands[2].to(options)})) results.push_back(gradient.cpu());
  results[0] = results[0].cpu();
  return results;
}

// Aggregation by index_select and scatter_reduce, which materialises a message for each edge.
Tensor by_scatter(const EdgeList& list, const Tensor& x, const Tensor& weights, const char* reduce) {
  const Tensor messages = x.index_select(1, index_for(x, list.sources)) * weights.unsqueeze(1);
  const Tensor index = index_for(x, list.targets).unsqueeze(1).expand_as(messages);
  return tw::zeros({x.size(0), list.target_count, x.size(2)}, x.options())
      .scatter_reduce(1, index, messages, reduce, false);
}

}  // namespace

TEST_CASE("a graph keeps its own copy of the edges") {
  on_each_target([](tw::Device device) {
    const Tensor edges = tw::tensor({{0, 0, 2, 2}, {1, 1, 2, 0}}).to(device), given = edges.clone();
    const tw::Graph graph(given, 4), bipartite(edges.to(tw::kInt32), 3, 5);
    given.fill_(9);
    graph.edge_index().fill_(9);
    CHECK(graph.edge_index().equal(edges));
    CHECK(holds(graph.in_degree(), {1, 2, 1, 0}));
    CHECK(holds(graph.out_degree(), {2, 0, 2, 0}));
    CHECK(Index{graph.num_nodes(), graph.num_edges(), graph.num_graphs(), bipartite.num_targets()} ==
          Index{4, 4, 1, 5});
    CHECK(FAILS("bipartite, with 3 sources and 5 targets", bipartite.num_nodes()));

    const tw::Graph both = tw::join_graphs({bipartite, graph}).to(tw::kCPU);
    CHECK(holds(both.edge_index(), {0, 0, 2, 2, 3, 3, 5, 5, 1, 1, 2, 0, 6, 6, 7, 5}));
    CHECK(holds(tw::pool_graphs(tw::ones({9, 1}), both), {5, 4}));
    if (device.is_cpu()) return;
    CHECK(FAILS("the values are on cpu and the graph is on cuda:0", tw::aggregate(tw::ones({4, 1}), graph)));
    CHECK(FAILS("graph 1 is on cpu", tw::join_graphs({graph, both})));
  });
}

TEST_CASE("bad edges are refused with an error that names the edge") {
  on_each_target([](tw::Device device) {
    const Tensor edges = tw::tensor({{0, 1, -1}, {1, 5, 0}}).to(device);
    CHECK(FAILS("Graph: edge 1, from node 1 to node 5, has its target out of range for 5 nodes", tw::Graph(edges, 5)));
    CHECK(FAILS("edge 2, from node -1 to node 0, has its source out of range for 2 nodes", tw::Graph(edges, 2, 6)));
    CHECK(FAILS("got [3, 2], which looks transposed", tw::Graph(edges.t(), 6)));
    CHECK(FAILS("must have shape [2, edges], got [3]", tw::Graph(edges[0], 6)));
    CHECK(FAILS("int64 or int32, got float32", tw::Graph(edges.to(tw::kFloat32), 6)));
    CHECK(FAILS("must not be negative", tw::Graph(edges, -1)));
    CHECK(FAILS("overflows", tw::Graph(edges.abs(), INT64_MAX)));
  });
  CHECK(FAILS("at least one graph", tw::join_graphs({})));
  CHECK(FAILS("num_edges: the graph is undefined", tw::Graph().num_edges()));
}

TEST_CASE("aggregation over hubs agrees with a scatter, ties and all") {
  const auto [nodes, edges, channels] =
      GENERATE(std::tuple(40, 2500, 3), std::tuple(12, 900, 20), std::tuple(6, 60, 150), std::tuple(4, 12'000, 1));
  const EdgeList list = with_hubs(nodes, edges);
  const Tensors operands = {whole_numbers({2, nodes, channels}), whole_numbers({edges}),
                            whole_numbers({2, nodes + 3, channels})};
  for (const auto& way : {std::pair(Reduce::Sum, "sum"), std::pair(Reduce::Mean, "mean"),
                          std::pair(Reduce::Max, "amax"), std::pair(Reduce::Min, "amin")}) {
    INFO(way.second << " of " << channels << " channels");
    const Tensors expected = all_passes(
        [&](const Tensor& x, const Tensor& w) { return by_scatter(list, x, w, way.second); }, operands, tw::kFloat64);
    REQUIRE(
        matches(expected[0], aggregate_plainly(list, to_array(operands[0]), to_array(operands[1]), way.first), 1e-13));
    on_each_target([&](tw::Device device) {
      const tw::Graph graph = list.on(tw::ones({}, device));
      for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64}) {
        const Tensors actual =
            all_passes([&](const Tensor& x, const Tensor& w) { return tw::aggregate(x, graph, w, way.first); },
                       operands, tw::dtype(dtype).device(device));
        for (size_t i = 0; i < actual.size(); ++i)
          REQUIRE(matches(actual[i], expected[i], way.first == Reduce::Sum ? 0 : dtype == tw::kFloat32 ? 2e-5 : 1e-12));
      }
    });
  }
}

TEST_CASE("max aggregation propagates NaN, and keeps non-maximal infinities out of the gradients") {
  on_each_target([](tw::Device device) {
    const tw::Graph graph = EdgeList{{0, 1, 2}, {0, 0, 0}, 3, 2}.on(tw::ones({}, device));
    const Tensors results =
        all_passes([&](const Tensor& x, const Tensor& w) { return tw::aggregate(x, graph, w, Reduce::Max); },
                   {to_tensor({{3, 2}, {-HUGE_VAL, 1, 2, NAN, 2, 5}}), tw::ones({3}), tw::ones({2, 2})}, device);
    CHECK(holds(results[0], {2, NAN, 0, 0}));
    CHECK(holds(results[1], {0, 0, 0.5, 1, 0.5, 0}));
    CHECK(holds(results[2], {0, NAN, 1}));
  });
}

TEST_CASE("aggregation is bitwise repeatable, for any number of threads and any scheduling on a device") {
  const int usual = tw::get_num_threads();
  on_each_target([](tw::Device device) {
    const int64_t edges = device.is_cpu() ? 20'000 : 1500;
    const tw::Graph graph = with_hubs(50, edges).on(tw::ones({}, device));
    const Tensors operands = {tw::randn({50, 24}), tw::randn({edges}), tw::randn({53, 24})};
    const Tensor hot = graph.edge_index()[0];
    const auto run = [&](int threads) {
      tw::set_num_threads(threads);
      return all_passes(
          [&](const Tensor& x, const Tensor& w) {
            return tw::aggregate(x, graph, w) + tw::aggregate(x, graph, w, Reduce::Max) +
                   tw::aggregate_edges(x.index_select(0, hot), graph);
          },
          operands, device);
    };
    const Tensors first = run(1);
    for (const int threads : {2, 3, 5}) {
      const Tensors again = run(threads);
      for (size_t i = 0; i < first.size(); ++i) CHECK(again[i].equal(first[i]));
    }
  });
  tw::set_num_threads(usual);
}

TEST_CASE("a sum over a million edges of one node keeps its accuracy in float32") {
  constexpr int64_t kLeaves = 1'000'000;
  const tw::Graph star(tw::stack({tw::arange(kLeaves), tw::zeros({kLeaves}, tw::kInt64)}), kLeaves, 1);
  CHECK(holds(tw::aggregate(tw::full({kLeaves, 1}, 0.1F), star), {kLeaves * double{0.1F}}, 1e-5));
}

TEST_CASE("scatters are right when most indices are equal") {
  const Tensor index = tw::randint(5, {9000}).masked_fill_(tw::rand({9000}) < 0.97, 2),
               source = whole_numbers({9000, 2});
  const Tensor is_hit = (index == tw::arange(6).unsqueeze(1)).unsqueeze(2),
               last = (is_hit * tw::arange(9000).unsqueeze(1)).amax({1});
  on_each_target([&](tw::Device device) {
    for (const tw::ScalarType dtype : {tw::kFloat32, tw::kInt32}) {
      const Tensor table = tw::zeros({6, 2}, tw::dtype(dtype).device(device)), rows = index.to(device);
      const Tensor each = rows.unsqueeze(1).expand({9000, 2}),
                   counting = tw::arange(9000, table.options()).unsqueeze(1).expand({9000, 2});
      CHECK(matches(table.index_add(0, rows, source.to(table)), (is_hit * source).sum(1)));
      CHECK(matches(table.scatter(0, each, counting), last.expand({6, 2})));
      CHECK(matches(table.scatter_reduce(0, each, -counting, "amin"), -last.expand({6, 2})));
    }
  });
}

TEST_CASE("graph_conv aggregates the side with fewer channels, and aggregate stores no per-edge messages") {
  constexpr int64_t kNodes = 50, kEdges = 5000, kWide = 256;
  const tw::Graph graph = with_hubs(kNodes, kEdges).on(tw::ones({}));
  for (const Index& sizes : {Index{2, kWide}, Index{kWide, 2}}) {
    const tw::Profiler profiler;
    tw::graph_conv(tw::ones({kNodes, sizes[1]}, tw::requires_grad()), graph, {}, tw::ones(sizes)).sum().backward();
    CHECK(row_of(profiler.report(), "graph_conv", "nodes").flops == 2 * kEdges * 2);
  }
  const Tensor x = tw::ones({kNodes, kWide}, tw::requires_grad()), weights = tw::ones({kEdges}, tw::requires_grad());
  CHECK(bytes_touched([&] { tw::aggregate(x, graph, weights, Reduce::Max).sum().backward(); }) <
        kEdges * kWide * sizeof(float) / 2);
}

TEST_CASE("gcn_norm appends self-loops, and without them gives weight 0 to edges from nodes of in-degree 0") {
  const Tensor edges = tw::tensor({{0, 1, 2}, {1, 1, 1}});
  const auto [graph, weights] = tw::gcn_norm(edges, 3);
  CHECK(holds(graph.edge_index(), {0, 2, 0, 1, 2, 1, 1, 0, 1, 2}));
  CHECK(holds(weights, {1 / std::sqrt(3), 1 / std::sqrt(3), 1, 1. / 3, 1}, 1e-6));
  const Tensor given = leaf({1, 2, 1}), plain = tw::gcn_norm(edges, 3, given, false).edge_weight;
  CHECK(holds(plain, {0, 0.5, 0}));
  CHECK(holds(grad({plain.sum()}, {given})[0], {-0.125, 0.125, -0.125}, 1e-12));
}

TEST_CASE("a large batch with few channels matches its items aggregated one by one") {
  const tw::Graph graph(tw::stack({tw::randint(9, {40}), tw::randint(6, {40})}), 9, 7);
  const Tensor x = whole_numbers({75, 9, 3}), weight = whole_numbers({40});
  on_each_instruction_set([&] {
    for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64}) {
      for (const Reduce reduce : {Reduce::Sum, Reduce::Max}) {
        const Tensor together = tw::aggregate(x.to(dtype), graph, weight.to(dtype), reduce);
        for (int64_t item = 0; item < x.size(0); ++item)
          REQUIRE(matches(together[item], tw::aggregate(x[item], graph, weight, reduce)));
      }
    }
  });
}
