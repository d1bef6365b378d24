// Views, writes through them, and loops over slices.
#include <algorithm>
#include <numeric>
#include <random>

#include "tests/support/catch.h"
#include "tests/support/checks.h"

using namespace testing;
using tw::autograd::grad;
using tw::indexing::Slice;

namespace {

using Random = std::mt19937;

int64_t below(Random& random, int64_t limit) { return static_cast<int64_t>(random() % limit); }

Tensor random_view(Random& random, const Tensor& x) {
  if (x.dim() == 0) return x.unsqueeze(0);
  const int64_t dim = below(random, x.dim()), other = below(random, x.dim());
  switch (below(random, 6)) {
    case 0: return x.select(dim, below(random, x.size(dim)));
    case 1: {
      const int64_t start = below(random, x.size(dim));
      return x.slice(dim, start, std::nullopt, 1 + below(random, 2));
    }
    case 2: return x.transpose(dim, other);
    case 3: return dim != other ? x.diagonal(0, dim, other) : x.flatten(dim);
    case 4: return x.numel() % 2 == 0 ? x.reshape({2, -1}) : x.flatten();
    default: return x.dim() < 4 ? x.unsqueeze(dim) : x.squeeze();
  }
}

// Randomly takes views of views, writes through some, and reads others, including views made before a write.
Tensor random_program(unsigned seed, const Tensors& inputs) {
  Random random(seed);
  const Tensor& gain = inputs[1];
  // The base is contiguous, permuted, strided with gaps, or has no grad_fn until it is written to.
  const Tensor blank = tw::zeros({2, 3, 4}, inputs[0].options());
  Tensors pool = {inputs[0].clone(), blank.clone().permute({2, 0, 1}).detach().copy_(inputs[0].permute({2, 0, 1})),
                  tw::stack({blank, blank}, 2).select(2, 1).detach().copy_(inputs[0]), blank};
  pool = {pool[seed % pool.size()]};
  Tensor total = inputs[0].sum();
  for (int step = 0; step < 14; ++step) {
    const Tensor x = pool[below(random, std::ssize(pool))], y = pool[below(random, std::ssize(pool))];
    switch (below(random, 10)) {
      case 0: x.mul_(gain); break;
      case 1: x.add_(y.mean().sin()); break;
      case 2: x.copy_(inputs[0].flatten().slice(0, 0, x.numel()).view(x.sizes()).cos()); break;
      case 3: x.sin_(); break;
      case 4: random_view(random, x).fill_(0.5); break;
      case 5:
        total = total + (x.unsqueeze(-1).expand_as(tw::stack({x, x}, -1)).select(-1, 1) + gain).sin().sum();
        break;
      default: pool.push_back(random_view(random, x));
    }
  }
  for (const Tensor& x : pool)
    total = total + (x * tw::arange(x.numel(), x.options()).cos().view(x.sizes())).sin().sum();
  return total;
}

// Eight times the rows cost 8 times as much if the loop is linear, and 64 times if it is quadratic.
Verdict is_linear(const std::function<Tensor(const Tensor&)>& loop) {
  for (const int order : {1, 2}) {
    const auto cost = [&](int64_t rows) {
      const Tensor x = tw::ones({rows, 8}, tw::requires_grad());
      return bytes_touched([&] {
        Tensor y = loop(x).square().sum();
        if (order == 2) y = grad({y}, {x}, {}, true, true)[0].square().sum();
        y.backward();
      });
    };
    const double growth = static_cast<double>(cost(400)) / static_cast<double>(cost(50));
    if (growth > 9) return {"order " + std::to_string(order) + " grows " + std::to_string(growth) + " times"};
  }
  return {};
}

Verdict reads_linearly(const std::function<Tensor(const Tensor&, int64_t)>& read) {
  return is_linear([&](const Tensor& x) {
    Tensor total = tw::zeros({});
    for (int64_t i = 0; i < x.size(0); ++i) total = total + read(x, i).sin();
    return total;
  });
}

Verdict writes_linearly(const std::function<void(const Tensor& y, const Tensor& x, int64_t i)>& write) {
  return is_linear([&](const Tensor& x) {
    Tensor y = x.clone();
    for (int64_t i = 1; i < x.size(0); ++i) write(y, x, i);
    return y;
  });
}

}  // namespace

TEST_CASE("a write through a view reaches the base and older views") {
  const Tensor x = leaf({1, 2, 3, 4, 5, 6}), y = x.view({2, 3}).clone(), older = y[1];
  y.select(1, 0).mul_(10);
  y.index_put_({Slice(), 2}, 0);
  CHECK(holds(older, {40, 5, 0}));
  (y.square().sum() + older.sum()).backward();
  CHECK(holds(x.grad(), {200, 4, 0, 810, 11, 0}));
}

TEST_CASE("a write gives a grad_fn to a base and to views that had none") {
  const Tensor x = leaf({1, 2}), y = tw::zeros({2, 2}), column = y.select(1, 1);
  y[0] = x;
  CHECK(column.requires_grad());
  CHECK_FALSE(column.is_leaf());
  column.sum().backward();
  CHECK(holds(x.grad(), {0, 1}));
}

TEST_CASE("a write to part of a saved tensor invalidates it") {
  const Tensor y = leaf({3, 5}).clone();
  const auto square = std::pair(y * y, tw::CallSite::here());
  y[0].mul_(7);
  CHECK(fails_at([&] { square.first.sum().backward(); }, "changed in place", square.second));
}

TEST_CASE("a write by index invalidates a saved tensor, and accumulation invalidates a saved grad()") {
  const Tensor x = leaf({3, 5}), y = x.clone(), first = tw::tensor({0});
  const auto square = std::pair(y * y, tw::CallSite::here());
  y.detach().index_add_(0, first, tw::ones({1}, tw::kFloat64));
  CHECK(fails_at([&] { square.first.sum().backward(); }, "changed in place", square.second));
  x.sum().backward();
  const auto scaled = std::pair(x * x.grad(), tw::CallSite::here());
  x.sum().backward();
  CHECK(fails_at([&] { scaled.first.sum().backward(); }, "changed in place", scaled.second));
}

TEST_CASE("in-place ops keep what their own backward needs") {
  const auto running_product = [](const Tensors& x) {
    Tensor y = x[0].clone();
    for (int64_t i = 1; i < 4; ++i) y[i].mul_(y[i - 1]).tanh_();
    return y;
  };
  CHECK(differentiates(running_product, {leaf({0.5, 1.5, -1, 2})}));
}

TEST_CASE("a view with its own requires_grad_() is a leaf") {
  const Tensor base = tw::ones({2, 2}), row = base[1].requires_grad_(),
               spread = base[0].expand({3, 2}).requires_grad_();
  (row[0] * 2 + spread[1].sum()).backward();
  CHECK(row.is_leaf());
  CHECK_FALSE(base.requires_grad());
  CHECK(holds(row.grad(), {2, 0}));
  CHECK(holds(spread.grad(), {0, 0, 1, 1, 0, 0}));
  CHECK(FAILS("a view of a leaf", row[0].zero_()));
}

TEST_CASE("a view in the middle of a chain has its own gradient") {
  const Tensor x = leaf({1, 2, 3, 4, 5, 6}, {2, 3}), flipped = x.t(), spread = x[0].expand({2, 3});
  const Tensors gradients = grad({flipped[2][0] + 10 * spread[1][1]}, {flipped, spread, x});
  CHECK(holds(gradients[0], {0, 0, 0, 0, 1, 0}));
  CHECK(holds(gradients[1], {0, 0, 0, 0, 10, 0}));
  CHECK(holds(gradients[2], {0, 10, 1, 0, 0, 0}));
}

TEST_CASE("a view that has just rebuilt its grad_fn can be an input of grad()") {
  const Tensor w = leaf({1, 2, 3, 4}, {2, 2});
  const std::vector<std::function<Tensor(const Tensor&)>> uses = {
      [&](const Tensor& row) {
        return tw::cat({w[0], row});
      },
      [&](const Tensor& row) { return tw::linear(w[0], w, row); },
      [&](const Tensor& row) {
        return tw::conv3d(w[0][0].view({1, 1, 1, 1}), w[0].view({2, 1, 1, 1, 1}), row);
      }};
  for (const auto& use : uses) {
    const Tensor base = w * 1, row = base[1];
    base.mul_(2);
    const Tensor first = use(row).sum() * 10;
    CHECK(holds(grad({first + row.sum()}, {row})[0], {11, 11}));
  }
}

TEST_CASE("requires_grad_() on a base leaves its older views as they are") {
  const Tensor x = tw::arange(3.), earlier = x.slice(0, 0, 2);
  x.requires_grad_();
  (x.slice(0, 1) - earlier).sum().backward();
  CHECK(holds(x.grad(), {0, 1, 1}));
}

TEST_CASE("repeatedly slicing off the first row runs a linear number of nodes") {
  const Tensor x = tw::ones({200, 4}, tw::requires_grad());
  const tw::Profiler profiler;
  Tensor total = tw::zeros({});
  for (Tensor rest = x; rest.size(0) > 0; rest = rest.slice(0, 1)) total = total + rest[0].sum();
  total.backward();
  CHECK(holds(x.grad(), Values(800, 1)));
  for (const tw::Report::Row& row : profiler.report().rows) CHECK(row.nodes <= 201);
}

TEST_CASE("a view made under NoGradGuard stays out of the graph") {
  const Tensor x = leaf({1, 2}), y = x * 2;
  Tensor view;
  {
    const tw::NoGradGuard guard;
    view = y[0];
    x[1] = 3;
  }
  y.mul_(2);
  CHECK_FALSE(view.requires_grad());
  CHECK(FAILS("made under a NoGradGuard", view.mul_(2)));
  CHECK(holds(y, {4, 8}));
}

TEST_CASE("writes that the tape cannot follow are refused before they happen") {
  const Tensor spread = tw::zeros({2}, tw::kFloat64).expand({2, 2}).detach();
  CHECK(FAILS("elements share memory", spread[0] = leaf({1, 2})));
  CHECK(holds(spread, {0, 0, 0, 0}));
}

TEST_CASE("random programs of views and writes have the gradients of finite differences") {
  const Tensor x = tw::arange(24, tw::kFloat64).sin().view({2, 3, 4}), gain = tw::tensor(0.7, tw::kFloat64);
  for (unsigned seed = 0; seed < 200; ++seed) {
    INFO("seed " << seed);
    const auto program = [=](const Tensors& inputs) { return random_program(seed, inputs); };
    REQUIRE(tw::gradcheck(program, {x, gain}, kStrict));
    if (seed % 5 == 0) REQUIRE(tw::gradgradcheck(program, {x, gain}, {.eps = 1e-6, .atol = 1e-6, .rtol = 1e-6}));
  }
}

TEST_CASE("loops that read slices take linear time, to second order") {
  CHECK(reads_linearly([](const Tensor& x, int64_t i) { return x[i]; }));
  CHECK(reads_linearly([](const Tensor& x, int64_t i) { return x.t().select(1, i); }));
  CHECK(reads_linearly([](const Tensor& x, int64_t i) { return x.select(1, 3)[i]; }));
  CHECK(reads_linearly([](const Tensor& x, int64_t i) { return x.view({-1}).narrow(0, 8 * i, 8); }));
  CHECK(reads_linearly([](const Tensor& x, int64_t i) { return x.expand({2, -1, -1}).index({1, i, Slice(0, 4)}); }));
  CHECK(is_linear([](const Tensor& x) { return tw::stack(x.unbind()).sin() + tw::cat(x.split(2)); }));
  // Negative control: cloning the whole tensor in each iteration is quadratic.
  CHECK_FALSE(reads_linearly([](const Tensor& x, int64_t i) { return x.clone()[i]; }));
}

TEST_CASE("loops that write slices take linear time, to second order") {
  CHECK(writes_linearly([](const Tensor& y, const Tensor& x, int64_t i) { y[i] = x[i].sin(); }));
  CHECK(writes_linearly([](const Tensor& y, const Tensor& x, int64_t i) { y[i] = (y[i - 1] + x[i]).tanh(); }));
  CHECK(writes_linearly([](const Tensor& y, const Tensor& x, int64_t i) { y.t().select(1, i) *= x[i]; }));
  CHECK(writes_linearly([](const Tensor& y, const Tensor& /*x*/, int64_t i) { y.index_put_({i, Slice(0, 2)}, 0); }));
  for (const bool gapped : {false, true}) {
    CHECK(is_linear([=](const Tensor& x) {
      Tensor y = (gapped ? tw::zeros({x.size(0), 9}).slice(1, 1) : tw::zeros({8, x.size(0)}).t()).detach();
      for (int64_t i = 1; i < x.size(0); ++i) y[i] = y[i - 1] * 0.5 + x[i];
      return y;
    }));
  }
}
