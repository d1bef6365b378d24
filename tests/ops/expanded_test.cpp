// Operands that a batch shares through expand() or broadcasting. See Note [Expanded operands].
#include "tests/support/expanded.h"

#include <map>

#include "tests/ops/records/record.h"
#include "tests/support/catch.h"
#include "tests/support/costs.h"
#include "tests/support/targets.h"

using namespace testing;

namespace {

// An op and its operands' shapes, where a size of 0 stands for the batch size. The first operand is expanded to it.
struct SharedOperand {
  std::vector<Index> shapes;
  Op op;
};

Tensor diagonally_dominant(const Index& sizes) {
  const Tensor half = tw::rand(sizes, tw::kFloat64);
  return half + half.mT() + 2 * sizes.back() * tw::eye(sizes.back(), tw::kFloat64);
}

Tensors operands_for(const SharedOperand& entry, int64_t batch) {
  Tensors operands;
  for (Index sizes : entry.shapes) {
    std::ranges::replace(sizes, 0, operands.empty() ? 1 : batch);
    const bool is_square = sizes.size() > 1 && sizes.back() == sizes[sizes.size() - 2];
    operands.push_back(is_square ? diagonally_dominant(sizes) : tw::randn(sizes, tw::kFloat64));
  }
  return operands;
}

Index expanded_sizes(const SharedOperand& entry, int64_t batch) {
  Index sizes = entry.shapes[0];
  std::ranges::replace(sizes, 0, batch);
  return sizes;
}

// Indices that differ from sample to sample.
Tensor few_of(const Tensor& x, int64_t dim, const Index& sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) count *= size;
  const Tensor steps = tw::arange(count, tw::dtype(tw::kFloat64).device(x.device()));
  return ((steps.sin() + 1) / 2.01 * x.size(dim)).to(tw::kInt64).view(sizes);
}

tw::Graph dense_graph(const Tensor& like) {
  const Tensor nodes = tw::arange(24, like.device());
  return {tw::stack({nodes.repeat({24}), nodes.unsqueeze(1).expand({24, 24}).reshape(-1)}), 24};
}

const std::map<std::string, SharedOperand>& shared_operands() {
  static const std::map<std::string, SharedOperand> kAll = {
      {"bmm, left", {{{0, 30, 40}, {0, 40, 1}}, RUN(x[0].bmm(x[1]))}},
      {"bmm, right", {{{0, 40, 30}, {0, 2, 40}}, RUN(x[1].bmm(x[0]))}},
      {"matmul by heads", {{{0, 2, 40, 30}, {0, 2, 1, 40}}, RUN(x[1].matmul(x[0]))}},
      {"matmul, inner batch dim", {{{2, 0, 30, 40}, {2, 0, 40, 1}}, RUN(x[0].matmul(x[1]))}},
      {"matmul of a transposed view", {{{0, 40, 30}, {0, 40, 1}}, RUN(x[0].mT().matmul(x[1]))}},
      {"mm, columns", {{{900, 0}, {2, 900}}, RUN(x[1].mm(x[0]))}},
      {"linear", {{{0, 900}, {2, 900}, {2}}, RUN(tw::linear(x[0], x[1], x[2]))}},
      {"solve", {{{0, 30, 30}, {0, 30, 1}}, RUN(tw::linalg_solve(x[0], x[1]))}},
      {"solve for vectors", {{{2, 0, 20, 20}, {2, 0, 20}}, RUN(tw::linalg_solve(x[0], x[1]))}},
      {"det", {{{0, 26, 26}}, RUN(x[0].det().log())}},
      {"grid_sampler", {{{0, 2, 30, 40}, {0, 1, 3, 2}}, RUN(tw::grid_sampler(x[0], x[1]))}},
      {"upsample, shrinking", {{{0, 2, 30, 40}}, RUN(tw::upsample_bilinear2d(x[0], {2, 3}, false))}},
      {"adaptive_avg_pool2d", {{{0, 2, 30, 40}}, RUN(tw::adaptive_avg_pool2d(x[0], {2, 3}))}},
      {"einsum", {{{0, 30, 40}, {0, 40}}, RUN(tw::einsum("bij,bj->bi", {x[0], x[1]}))}},
      {"gather", {{{0, 400, 3}}, RUN(x[0].gather(1, few_of(x[0], 1, {x[0].size(0), 2, 3})))}},
      {"index_select", {{{0, 400, 3}}, RUN(x[0].index_select(1, few_of(x[0], 1, {2})))}},
      {"index", {{{0, 400, 3}}, RUN(x[0].index({few_of(x[0], 0, {5}), few_of(x[0], 1, {5})}))}},
      {"sum", {{{0, 30, 40}}, RUN(x[0].sum({1, 2}) + x[0].mean())}},
      {"sum and picks", {{{0, 900}}, RUN(x[0].index_select(1, few_of(x[0], 1, {2})).sum(1) + x[0].sum(1))}},
      {"linear, weight", {{{0, 900}, {2, 900}, {0}}, RUN(tw::linear(x[1], x[0], x[2]))}},
      {"edge_dot", {{{0, 24, 400}}, RUN(tw::edge_dot(x[0], x[0], dense_graph(x[0])))}},
      {"edge weights of a maximum",
       {{{0, 576}, {0, 24, 1}}, RUN(tw::aggregate(x[1], dense_graph(x[0]), x[0], tw::Reduce::Max))}},
      {"amax", {{{0, 900}}, RUN(x[0].amax(1) + x[0].min())}},
      {"max", {{{0, 900}}, RUN(std::get<0>(x[0].max(1)))}},
      {"topk", {{{0, 900}}, RUN(std::get<0>(x[0].topk(2)))}},
      {"prod", {{{900, 0}}, RUN(x[0].prod(0))}},
      {"std", {{{0, 900}}, RUN(x[0].std(1))}},
      {"norm", {{{0, 900}}, RUN(x[0].norm(2, 1) + x[0].norm(3, 1))}},
      {"logsumexp", {{{0, 900}}, RUN(x[0].logsumexp(1, true))}},
      {"pools", {{{0, 1, 900}}, RUN(tw::max_pool1d(x[0], 450) + tw::avg_pool1d(x[0], 450))}},
      {"conv", {{{0, 30, 31}, {1, 30, 30}}, RUN(tw::conv1d(x[0], x[1]))}},
      {"edge weights", {{{0, 576}, {0, 24, 1}}, RUN(tw::aggregate(x[1], dense_graph(x[0]), x[0]))}},
      {"aggregate_edges", {{{0, 576, 1}}, RUN(tw::aggregate_edges(x[0], dense_graph(x[0])))}},
  };
  return kAll;
}

Cost cost_of_both_passes(const Op& op, const Tensors& leaves, const Index& expanded = {}) {
  for (const Tensor& operand : leaves) operand.requires_grad_();
  return cost_of([&] {
    Tensors inputs = leaves;
    if (!expanded.empty()) inputs[0] = inputs[0].expand(expanded);
    op(inputs).square().sum().backward();
  });
}

}  // namespace

TEST_CASE("ops on a shared operand agree with those on its copies, to second order") {
  for (const auto& [name, entry] : shared_operands()) {
    for (const tw::Device device : {tw::Device(tw::kCPU), best_device()}) {
      INFO(name << " on " << device);
      Tensors operands = operands_for(entry, 3);
      for (Tensor& operand : operands) operand = operand.to(device);
      CHECK(agrees_when_expanded(entry.op, operands, 0, expanded_sizes(entry, 3)));
    }
  }
}

TEST_CASE("one more sample costs less than a copy of the operand that it shares") {
  constexpr int64_t kBatch = 200;
  for (const auto& [name, entry] : shared_operands()) {
    INFO(name);
    const Tensors few = operands_for(entry, kBatch), many = operands_for(entry, 2 * kBatch);
    const Cost before = cost_of_both_passes(entry.op, few, expanded_sizes(entry, kBatch)),
               after = cost_of_both_passes(entry.op, many, expanded_sizes(entry, 2 * kBatch));
    const int64_t copies = kBatch * few[0].numel() * few[0].element_size();
    CHECK(after.allocated - before.allocated < copies / 2);
    CHECK(after.touched - before.touched < 2 * copies);
  }
}

TEST_CASE("a matrix that is broadcast over a batch is used once") {
  const Op product = RUN(x[0].matmul(x[1])), solve = RUN(tw::linalg_solve(x[0], x[1]));
  for (const auto& [left, right, op] :
       std::vector<std::tuple<Index, Index, Op>>{{{40, 40}, {50, 40, 1}, product},
                                                 {{50, 1, 40}, {1, 40, 40}, product},
                                                 {{2, 1, 40, 40}, {25, 40, 1}, product},
                                                 {{25, 2, 1, 40}, {2, 40, 40}, product},
                                                 {{40, 1, 1, 160}, {30, 160, 1}, product},
                                                 {{40, 40}, {50, 40, 1}, solve},
                                                 {{2, 40, 40}, {25, 1, 40, 1}, solve}}) {
    const bool is_square = left.back() == left[left.size() - 2];
    const Tensor a = is_square ? diagonally_dominant(left) : tw::randn(left, tw::kFloat64),
                 b = tw::randn(right, tw::kFloat64);
    INFO(a.sizes() << " and " << b.sizes());
    const Op on_copies = [&, &on_broadcast = op](const Tensors& x) {
      const Tensor zero = x[0].detach().sum({-2, -1}, true) * x[1].detach().sum({-2, -1}, true) * 0;
      return on_broadcast({x[0] + zero, x[1] + zero});
    };
    const Tensors leaves = {a.clone().requires_grad_(), b.clone().requires_grad_()};
    const Tensor result = op(leaves), expected = on_copies(leaves), seed = tw::randn_like(expected);
    CHECK(result.is_contiguous());
    CHECK(matches(result, expected, 1e-12));
    const Tensors gradients = tw::autograd::grad({result}, leaves, {seed}),
                  wanted = tw::autograd::grad({expected}, leaves, {seed});
    for (size_t i = 0; i < 2; ++i) CHECK(matches(gradients[i], wanted[i], 1e-12));
    CHECK(cost_of_both_passes(op, {a, b}).allocated < 6 * 8 * (a.numel() + b.numel() + result.numel()));
  }
}

TEST_CASE("a hook that is put on an expanded operand after its use gets each sample's gradient") {
  const Tensor weight = whole_numbers({3, 4}).requires_grad_(), x = whole_numbers({5, 4, 1});
  const Tensor shared = weight.expand({5, 3, 4}), loss = shared.bmm(x).sum();
  shared.register_hook([](const Tensor& gradient) { return gradient.clamp(-1, 1); });
  shared.retain_grad();
  loss.backward();
  const Tensor by_sample = x.mT().expand({5, 3, 4}).clamp(-1, 1);
  CHECK(matches(shared.grad(), by_sample));
  CHECK(matches(weight.grad(), by_sample.sum(0)));
}

TEST_CASE("an operand that backward does not need may change in place, even if forward is recomputed") {
  for (const bool create_graph : {false, true}) {
    const Tensor weight = whole_numbers({3, 4}).requires_grad_(), x = whole_numbers({5, 4, 1});
    const Tensor own = weight.clone(), shared = own.expand({5, 3, 4}), loss = shared.bmm(x).sum();
    own.mul_(2);
    const Tensor unrelated = weight.view(-1);
    unrelated.retain_grad();
    CHECK(matches(tw::autograd::grad({loss}, {weight}, {}, true, create_graph)[0], x.sum(0).t().expand({3, 4})));
  }
}

TEST_CASE("an expanded tensor that is a leaf, or a checkpoint's argument, gets each sample's gradient") {
  const Tensor weight = whole_numbers({3, 4}), x = whole_numbers({5, 4, 1});
  const Tensor own = weight.expand({5, 3, 4}).requires_grad_();
  own.bmm(x).sum().backward();
  CHECK(matches(own.grad(), x.mT().expand({5, 3, 4})));

  const Tensor shared = weight.requires_grad_().expand({5, 3, 4});
  const Tensor y = tw::checkpoint([&](const Tensors& in) { return in[0].bmm(x); }, {shared});
  CHECK(matches(tw::autograd::grad({y.sum()}, {shared})[0], own.grad()));
}

TEST_CASE("sums over expanded dims are exact, and take no pass over them") {
  constexpr int64_t kVast = int64_t{49} << 30;
  on_each_target([](tw::Device device) {
    const Tensor x = tw::tensor({1.0, 3.0}, tw::kFloat64).to(device), vast = x.expand({kVast, 2});
    CHECK(holds(vast.sum(0), {kVast, 3 * kVast}));
    CHECK(holds(vast.sum(), {4 * kVast}));
    CHECK(holds((x > 2).expand({kVast, 2}).sum(0), {0, kVast}));
    const Tensor narrow = x.to(tw::kFloat32).requires_grad_();
    const Tensor wide_sum = narrow.expand({kVast, 2}).sum(tw::kFloat64);
    CHECK(holds(wide_sum, {4 * kVast}));
    CHECK(holds(tw::autograd::grad({wide_sum}, {narrow})[0], {kVast, kVast}));
    CHECK(holds(vast.argmax(0), {0, 0}));
    CHECK(holds(vast.amin(), {1}));
    CHECK(holds(vast.all(0), {1, 1}));
    CHECK(holds(x.to(tw::kFloat32).expand({kVast, 2}).mean(0), {1, 3}));
  });
}
