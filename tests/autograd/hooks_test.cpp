// Hooks, retain_grad and anomaly mode.
#include <cmath>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/reports.h"
#include "tests/support/targets.h"

using namespace testing;
using tw::autograd::grad;

TEST_CASE("hooks see the whole gradient once, in order, and may replace it") {
  const Tensor x = leaf({1, 2}), y = x * 3;
  Tensors seen;
  y.register_hook([&](const Tensor& gradient) { seen.push_back(gradient.clone()); });
  const unsigned doubling = y.register_hook([](const Tensor& gradient) { return gradient * 2; });
  x.register_hook([](const Tensor& gradient) { return gradient + 1; });
  const Tensor loss = y.sum() + y[1] * 4;
  loss.backward({}, true);
  REQUIRE(seen.size() == 1);
  CHECK(holds(seen[0], {1, 5}));
  CHECK(holds(x.grad(), {7, 31}));

  y.remove_hook(doubling);
  CHECK(holds(grad({loss}, {x})[0], {4, 16}));
  CHECK(FAILS("has no hook", y.remove_hook(doubling)));
  CHECK(FAILS("does not require a gradient", tw::ones({1}).register_hook([](const Tensor&) {})));
}

TEST_CASE("a hook that writes to its gradient corrupts no other gradient") {
  const Tensor a = leaf({1, 1}), b = leaf({1, 1}), seed = tw::ones({2}, tw::kFloat64);
  a.register_hook([](const Tensor& gradient) { gradient.mul_(5); });
  (a + b).backward(seed);
  CHECK(holds(tw::cat({a.grad(), b.grad(), seed}), {5, 5, 1, 1, 1, 1}));
}

TEST_CASE("a hook on an intermediate view in a chain of views is not skipped") {
  const Tensor x = leaf({1, 2, 3, 4}, {2, 2}), row = x[1], element = row[0];
  row.register_hook([](const Tensor& gradient) { return gradient + 10; });
  element.backward();
  CHECK(holds(x.grad(), {0, 0, 11, 10}));
}

TEST_CASE("hooks are recorded under create_graph, and have a row in the profile") {
  const Tensor x = leaf({3}), y = x.square();
  const tw::CallSite line = tw::CallSite::here();
  y.register_hook([x = x](const Tensor& gradient) { return gradient * x; }, line);
  const tw::Profiler profiler;
  CHECK(holds(grad({grad({y}, {x}, {}, true, true)[0]}, {x})[0], {12}));
  CHECK(row_of(profiler.report(), "hook").line == line.line());
}

TEST_CASE("a hook that fails changes no grad(), and hooks are freed with their graph") {
  const Tensor x = leaf({1}), w = leaf({1});
  const auto token = std::make_shared<int>();
  const tw::CallSite line = tw::CallSite::here();
  w.register_hook([](const Tensor& gradient) { return gradient.to(tw::kFloat32); }, line);
  {
    const Tensor y = x * w;
    y.retain_grad();
    y.register_hook([token](const Tensor&) {});
    CHECK(fails_at([&] { y.backward(); }, "it returned float32 [1] on cpu for a gradient of float64 [1]", line));
    CHECK_FALSE((x.grad().defined() || y.grad().defined()));
  }
  CHECK(token.use_count() == 1);
}

TEST_CASE("retain_grad follows a tensor through writes, and only backward() fills it") {
  const Tensor x = leaf({1, 2}), y = x * 2, first = y[0];
  y.retain_grad();
  first.retain_grad();
  CHECK((y.retains_grad() && !x.retains_grad()));
  y.mul_(3);
  const Tensor loss = y.square().sum() + first;
  grad({loss}, {x}, {}, true);
  CHECK_FALSE(y.grad().defined());
  loss.backward({}, true);
  CHECK(holds(y.grad(), {13, 24}));
  CHECK(holds(first.grad(), {1}));
  loss.backward();
  CHECK(holds(y.grad(), {26, 48}));
}

TEST_CASE("anomaly mode names the line where a NaN or an infinity began") {
  const tw::autograd::DetectAnomalyGuard guard;
  const tw::CallSite line = tw::CallSite::here();
  const auto blames = [&](const Tensor& loss, const std::string& cause) {
    return fails_at([&] { loss.backward(); }, cause, line);
  };
  const Tensor x = leaf({-1, 0, 2}).to(best_device());

  CHECK(blames((x.log(line) * 2).view({3, 1}).exp().sum(), "log: anomaly: its result has the first NaN"));
  CHECK(blames((x.abs().sqrt(line) + 1).sum(), "backward of sqrt: anomaly: its gradient has the first NaN"));
  // The loss is finite, and the NaN comes back through the matrix product.
  CHECK(blames(x.sqrt(line).view({3, 1}).mm(x[2].view({1, 1}))[2].sum(), "sqrt: anomaly: its result"));
  const Tensor written = x.clone();
  written[1].div_(0, line);
  CHECK(blames(written.sum(), "div_: anomaly"));
  CHECK(FAILS("was passed in has a NaN", x.backward(x.detach() / 0)));

  // A deliberate -inf mask before softmax is not an anomaly.
  CHECK_NOTHROW(x.masked_fill(x < 0, -HUGE_VAL).softmax(0)[1].backward());
  tw::autograd::AnomalyMode::set_enabled(false);
  CHECK_NOTHROW(x.log().sum().backward());
}

TEST_CASE("a hook that captures its own tensor runs while it can be reached, and is then freed") {
  const auto token = std::make_shared<int>();
  const auto hooked = [&](const Tensor& tensor) {
    tensor.register_hook([tensor, token](const Tensor& gradient) { return gradient * tensor; });
    return tensor;
  };
  hooked(hooked(leaf({1}) + 1));
  hooked(leaf({1}));
  CHECK(token.use_count() == 1);

  const Tensor x = leaf({2});
  Tensor loss = hooked(hooked(x + 1)[0]) + 0;
  for (int step = 0; step < 2; ++step) loss.backward();
  CHECK(holds(x.grad(), {18}));
  loss.reset();
  CHECK(token.use_count() == 1);

  Tensor chain = x;
  for (int i = 0; i < 50000; ++i) chain = hooked(chain + 0);
  chain.reset();
  CHECK(token.use_count() == 1);
}
