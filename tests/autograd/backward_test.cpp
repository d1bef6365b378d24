// The backward pass and its entry points.
#include <atomic>
#include <cmath>
#include <thread>

#include "tests/support/catch.h"
#include "tests/support/checks.h"

using namespace testing;
using tw::autograd::grad;

namespace {

void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace

TEST_CASE("gradients add up over paths and over passes") {
  const Tensor x = leaf({2}), square = x * x;
  (square * square + square * x).backward({}, true);
  CHECK(holds(x.grad(), {44}));
  const Tensor held = x.grad().detach();
  square.backward(tw::tensor({10.}));
  CHECK(holds(held, {84}));
  CHECK_FALSE(square.grad().defined());
}

TEST_CASE("each node runs once, however many paths reach it") {
  const Tensor start = leaf({1});
  Tensor y = start;
  for (int level = 0; level < 60; ++level) {
    const Tensor half = y * 0.5;
    y = half + (half + y);
  }
  y.backward();
  CHECK(holds(start.grad(), {0x1p60}));
}

TEST_CASE("a grad() shares its memory with nothing") {
  const Tensor a = leaf({1, 2}), b = leaf({3, 4}), seed = tw::tensor({5., 6.}, tw::kFloat64);
  (a + b + a).backward(seed);
  a.grad().zero_();
  CHECK(holds(b.grad(), {5, 6}));
  CHECK(holds(seed, {5, 6}));

  std::vector<double> borrowed = {1, 1};
  (b.exp() + b).backward(tw::from_blob(borrowed.data(), {2}, tw::kFloat64));
  CHECK(borrowed == Values{1, 1});

  const Tensor c = leaf({1, 2, 3, 4}, {2, 2});
  c.t().sum().backward();
  CHECK(c.grad().is_contiguous());
}

TEST_CASE("a gradient has its input's shape and dtype") {
  const Tensor narrow = tw::ones({2, 1}, tw::requires_grad()), wide = leaf({1, 2, 3});
  (narrow * wide).sum().backward();
  CHECK(narrow.grad().dtype() == tw::kFloat32);
  CHECK(matches(narrow.grad(), Array{{2, 1}, {6, 6}}));
  CHECK(holds(wide.grad(), {2, 2, 2}));
}

TEST_CASE("only a node whose saved tensors were freed refuses a second pass") {
  const Tensor x = leaf({1, 2}), shifted = x + 1;
  const auto [loss, site] = std::pair((shifted * shifted).sum(), tw::CallSite::here());
  loss.backward({}, true);
  loss.backward();
  CHECK(holds(x.grad(), {8, 12}));
  const Tensor with_other_path = loss + x.sum();
  CHECK(fails_at([&] { with_other_path.backward(); }, "backward of mul: its saved tensors were freed", site));
  CHECK(holds(x.grad(), {8, 12}));
  shifted.sum().backward();
  CHECK(holds(x.grad(), {9, 13}));
}

TEST_CASE("an in-place change is an error only if the tensor was saved for backward") {
  const Tensor x = leaf({1, 2}), constant = tw::ones({2}, tw::kFloat64), y = x.clone();
  const auto product = std::pair(y * constant, tw::CallSite::here());
  y.mul_(3);
  product.first.sum().backward({}, true);
  CHECK(holds(x.grad(), {1, 1}));
  constant.detach()[1] = 2;
  CHECK(fails_at([&] { product.first.sum().backward(); },
                 "(float64 [2]) has been changed in place since: version 1, expected 0", product.second));

  const auto result = std::pair(x.exp(), tw::CallSite::here());
  result.first += 1;
  CHECK(fails_at([&] { result.first.sum().backward(); }, "backward of exp", result.second));
  CHECK(tw::GradMode::is_enabled());
}

TEST_CASE("backward checks its arguments") {
  const Tensor x = leaf({1, 2}), y = x * 2;
  CHECK(FAILS("backward: output 0 has shape [2]; pass a gradient", y.backward()));
  CHECK(FAILS("has shape [3], but the output has shape [2]", y.backward(tw::ones({3}))));
  CHECK(FAILS("output 0 does not require a gradient", y.detach().sum().backward()));
  CHECK(FAILS("output 0 is undefined", Tensor().backward()));
  CHECK(FAILS("2 gradients for 1 outputs", tw::autograd::backward({y}, {y, y})));
  CHECK(FAILS("input 1 does not require a gradient", grad({y.sum()}, {x, x.detach()})));
  CHECK(FAILS("the list of inputs is empty", grad({y.sum()}, {})));
  CHECK(FAILS("only a leaf can stop", y.requires_grad_(false)));
  x.mutable_grad() = tw::ones({3});
  CHECK(FAILS("has been given a grad() of float32 [3]", y.sum().backward()));
}

TEST_CASE("autograd::grad takes leaves and non-leaves as inputs, and leaves Tensor::grad() alone") {
  const Tensor a = leaf({2}), b = leaf({3}), unused = leaf({4}), middle = a * b, loss = middle.square() + a;
  CHECK(FAILS("do not depend on input 1", grad({loss}, {a, unused})));
  const Tensors gradients = grad({loss, middle}, {middle, a, unused, a, loss}, {}, false, false, true);
  CHECK(holds(gradients[0], {13}));
  CHECK(holds(gradients[1], {40}));
  CHECK_FALSE(gradients[2].defined());
  CHECK(holds(gradients[3], {40}));
  CHECK(holds(gradients[4], {1}));
  CHECK_FALSE(a.grad().defined());
}

TEST_CASE("a pass for some inputs runs only the nodes that lead to them") {
  const Tensor a = leaf({2}), b = leaf({3}), spent = b.square(), middle = a.square();
  spent.backward();
  CHECK(holds(grad({middle * spent}, {a}, {}, true)[0], {36}));
  tw::autograd::backward({middle * spent}, {}, false, false, {a, middle, a});
  CHECK(holds(a.grad(), {36}));
  CHECK(holds(middle.grad(), {9}));
  CHECK(holds(b.grad(), {6}));
}

TEST_CASE("create_graph works to any order") {
  const Tensor x = leaf({0.5});
  Tensor y = x.sin() * x;
  for (int order = 0; order < 4; ++order) y = grad({y}, {x}, {}, true, true)[0];
  CHECK(holds(y, {0.5 * std::sin(0.5) - 4 * std::cos(0.5)}, 1e-14));

  for (int pass = 0; pass < 2; ++pass) x.pow(3).backward({}, true, true);
  CHECK(holds(grad({x.grad()}, {x})[0], {6}));
  CHECK_FALSE(grad({x + 1}, {x}, {x})[0].requires_grad());
}

TEST_CASE("masked and saturated elements get zero gradients, not NaN") {
  const Tensor x = leaf({4, -1, 0, NAN});
  tw::where(x > 0, x, 0).sqrt().sum().backward();
  CHECK(holds(x.grad(), {0.25, 0, 0, 0}));
  const Tensor far = leaf({1000, -1000});
  for (const Tensor& y : {tw::elu(far), tw::softplus(far), tw::silu(far), tw::gelu(far), far.sigmoid(), far.tanh()}) {
    CHECK(holds(grad({grad({y.sum()}, {far}, {}, true, true)[0].sum()}, {far})[0], {0, 0}));
  }
}

TEST_CASE("pow saves its base and not its result, and atan2's gradient survives tiny inputs") {
  const Tensor x = leaf({4});
  for (const double power : {0.5, -0.5, -1.0}) {
    CHECK(holds(grad({x.pow(power).add_(1).sum()}, {x}, {tw::ones({1})})[0], {power * std::pow(4, power - 1)}, 1e-15));
  }
  const Tensor tiny = tw::full({}, 0x1p-100, tw::requires_grad());
  CHECK(holds(grad({tiny.atan2(tiny.detach())}, {tiny})[0], {0x1p99}));
}

TEST_CASE("non-differentiable points have libtorch's subgradients") {
  const Tensor zero = leaf({0}), other = leaf({0});
  const auto slope = [&](const Tensor& y) { return grad({y}, {zero})[0].item<double>(); };
  CHECK(slope(zero.abs()) == 0);
  CHECK(slope(zero.relu()) == 0);
  CHECK(slope(tw::leaky_relu(zero, 0.25)) == 0.25);
  CHECK(slope(zero.maximum(other)) == 0.5);
  CHECK(slope(zero.clamp(0, 1)) == 0);
  CHECK(slope(zero.clamp(other, other + 1)) == 0.5);
  CHECK(slope(zero.clamp(other, other)) == 1);
  CHECK(slope(zero.pow(0)) == 0);
  CHECK(slope(other.pow(zero)) == 0);
  CHECK(slope(zero.atan2(other)) == 0);
}

TEST_CASE("grad mode can be switched off, for this thread only") {
  const Tensor x = leaf({1}), y = x * 2;
  {
    const tw::NoGradGuard guard;
    CHECK_FALSE((x * 2).requires_grad());
    x -= 0.5;
    bool recorded_elsewhere = false;
    std::thread([&] { recorded_elsewhere = (x * 2).requires_grad(); }).join();
    CHECK(recorded_elsewhere);
  }
  CHECK(x.is_leaf());
  CHECK(holds(grad({x * x.detach()}, {x})[0], {0.5}));
  x.requires_grad_(false);
  y.backward();
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("a deep graph is walked and freed without recursion") {
  constexpr int kDepth = 300'000;
  const Tensor x = leaf({2}), gain = leaf({1});
  const auto chain = [&] {
    Tensor y = x;
    for (int i = 0; i < kDepth; ++i) y = i % 2 == 0 ? y * gain : y.view({1});
    return y;
  };
  chain();
  chain().backward();
  CHECK(holds(gain.grad(), {kDepth}));
  CHECK(holds(grad({chain()}, {x})[0], {1}));
}

TEST_CASE("threads run backward at once, into one leaf and through one graph") {
  constexpr int kThreads = 4, kPasses = 500;
  const Tensor x = leaf({1, 2}), base = (x * x).clone(), stale_view = base[1];
  base.mul_(2);
  on_threads(kThreads, [&](int /*thread*/) {
    for (int pass = 0; pass < kPasses; ++pass) (x.sum() + stale_view).backward({}, true);
  });
  CHECK(holds(x.grad(), {kThreads * kPasses, 9 * kThreads * kPasses}));
}

TEST_CASE("threads that race to free a graph get its gradient or an error") {
  for (int round = 0; round < 100; ++round) {
    const Tensor x = tw::ones({2000}, tw::requires_grad()), loss = (x * x).sum();
    std::atomic<int> finished = 0, refused = 0;
    on_threads(3, [&](int /*thread*/) {
      try {
        loss.backward();
        ++finished;
      } catch (const tw::Error&) {
        ++refused;
      }
    });
    REQUIRE(finished >= 1);
    REQUIRE(finished + refused == 3);
    REQUIRE(holds(x.grad(), Values(2000, 2.0 * finished)));
  }
}

TEST_CASE("a graph outlives the thread that recorded it") {
  const Tensor x = leaf({3});
  Tensor y;
  std::thread([&] { y = x * x; }).join();
  (y * x).backward();
  CHECK(holds(x.grad(), {27}));
}
