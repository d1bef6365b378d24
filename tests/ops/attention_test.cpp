// Attention over more tokens than one block holds: its values, its dropout and its memory.
#include <cmath>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/costs.h"
#include "tests/support/targets.h"

using namespace testing;

namespace {

Tensors with_gradients(const Tensor& result, const Tensors& leaves) {
  Tensors all =
      tw::autograd::grad({result}, leaves, {tw::arange(result.numel(), result.options()).cos().view_as(result)});
  all.push_back(result);
  return all;
}

Tensor random_leaf(const Index& sizes) { return tw::randn(sizes, tw::kFloat64).requires_grad_(); }

}  // namespace

TEST_CASE("attention in blocks agrees with the whole matrix of scores") {
  const bool is_causal = GENERATE(false, true), trains_mask = GENERATE(false, true);
  const int64_t queries = is_causal ? 1100 : 530, keys = 1630 - queries;
  tw::manual_seed(0);
  // Large scores that grow along the keys move each row's maximum from block to block.
  const Tensor q = random_leaf({2, queries, 5}), k = random_leaf({1, keys, 5}), v = random_leaf({2, keys, 3}),
               bias = (tw::linspace(0, 800, keys, tw::kFloat64) / 20).requires_grad_(trains_mask);
  Tensors leaves = {q, k, v};
  if (trains_mask) leaves.push_back(bias);
  const Tensor hidden = tw::ones({queries, keys}, tw::kBool).triu(is_causal ? 1 : keys);
  const Tensors expected =
      with_gradients((q.matmul(k.mT()) * 2 + bias).masked_fill(hidden, -HUGE_VAL).softmax(-1).matmul(v), leaves);
  on_each_instruction_set([&] {
    const Tensors actual = with_gradients(tw::scaled_dot_product_attention(q, k, v, bias, 0, is_causal, 2), leaves);
    for (size_t i = 0; i < actual.size(); ++i) CHECK(matches(actual[i], expected[i], 1e-11));
  });
}

TEST_CASE("a query that sees no key gives zeros, and keys hidden at the start do no harm") {
  const Tensor q = random_leaf({2, 2}), k = random_leaf({700, 2}), v = random_leaf({700, 1});
  const Tensor seen = tw::arange(700) >= tw::tensor({699, 700}).unsqueeze(1);
  on_each_target([&](tw::Device device) {
    for (const Tensor& mask : {seen, seen.to(tw::kFloat64).log()}) {
      const Tensor out = tw::scaled_dot_product_attention(q.to(device), k.to(device), v.to(device), mask.to(device));
      CHECK(holds(out, {v[699].item<double>(), 0}));
      const Tensors gradients = tw::autograd::grad({out.sum()}, {q, k, v});
      CHECK(
          holds(tw::stack({gradients[0].abs().sum(), gradients[1].abs().sum(), gradients[2].sum()}), {0, 0, 1}, 1e-15));
    }
  });
}

// The result is linear in the values, so its gradient shows which weights backward dropped.
TEST_CASE("attention drops the same weights in forward and backward") {
  const Tensor q = random_leaf({1500, 2}), v = (tw::rand({1500, 1}, tw::kFloat64) + 1).requires_grad_();
  const Tensor out = tw::scaled_dot_product_attention(q, q, v, {}, 0.5),
               plain = tw::scaled_dot_product_attention(q, q, v);
  tw::manual_seed(7);
  const Tensor gradient = tw::autograd::grad({out.sum()}, {v})[0], next = tw::rand({3});
  CHECK(matches((gradient * v).sum(), out.sum(), 1e-12));
  CHECK(matches(out.mean(), plain.mean(), 0.01));
  CHECK((out - plain).abs().mean().item<double>() > 0.01);
  tw::manual_seed(7);
  CHECK(matches(next, tw::rand({3})));
}

TEST_CASE("attention takes memory linear in the tokens") {
  const double dropout = GENERATE(0.0, 0.1);
  const auto memory_for = [&](int64_t tokens) {
    const Tensor x = tw::randn({tokens, 8}, tw::requires_grad());
    return cost_of([&] { tw::scaled_dot_product_attention(x, x, x, {}, dropout, true).sum().backward(); }).allocated;
  };
  const int64_t matrix = int64_t{6000} * 6000 * sizeof(float), large = memory_for(6000);
  CHECK(large < 4 * memory_for(2000));  // the scores grow ninefold
  CHECK(large < matrix / 4);
}

TEST_CASE("heads that share their keys cost no more memory than those keys") {
  const int64_t key_heads = GENERATE(1, 2);
  const bool is_causal = GENERATE(false, true);
  const Tensor q = random_leaf({2, 16, 1, 8}), k = random_leaf({2, key_heads, 3000, 8}),
               v = random_leaf({2, key_heads, 3000, 4}), seen = tw::rand({2, 1, 1, 3000}) < 0.9;
  Tensors actual;
  const Cost cost = cost_of([&] {
    actual =
        with_gradients(tw::scaled_dot_product_attention(q, k, v, seen, 0, is_causal, {}, key_heads > 1), {q, k, v});
  });
  const auto for_each_head = [&](const Tensor& x) { return x.repeat_interleave(16 / key_heads, 1); };
  const Tensors expected = with_gradients(
      tw::scaled_dot_product_attention(q, for_each_head(k), for_each_head(v), seen, 0, is_causal), {q, k, v});
  for (size_t i = 0; i < actual.size(); ++i) CHECK(matches(actual[i], expected[i], 1e-13));
  if (!is_causal) CHECK(cost.allocated < 4 * k.numel() * k.element_size());
}
