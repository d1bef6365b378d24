#include "core/host_cache.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/reports.h"
#include "tests/support/targets.h"

using namespace testing;
using tw::autograd::grad;

TEST_CASE("a checkpoint has the plain gradients to second order, also for what it captures") {
  const auto model = [](const Tensors& x) {
    // One captured tensor leads to the other, and one is a view.
    const Tensor gain = x[1].exp(), first = x[1][0];
    const auto inner = [=](const Tensors& y) { return (y[0] * gain).tanh() * x[1]; };
    const Tensors both = tw::checkpoint(
        [=](const Tensors& y) {
          return Tensors{tw::checkpoint(inner, {y[0].sin()}) + first, y[0], y[0].argmax()};
        },
        {x[0].t()[1], x[1]});
    return both[0] * both[1];
  };
  CHECK(differentiates(model, {tw::randn({3, 2}, best_device()), tw::randn({3}, best_device())}));
}

TEST_CASE("a checkpoint draws the same numbers again, and leaves the sequence alone") {
  const auto run = [](bool checkpointed) {
    tw::manual_seed(3);
    const Tensor x = tw::ones({50}, tw::requires_grad());
    const auto noisy = [](const Tensors& y) { return tw::dropout(y[0], 0.5, true) * tw::randn({50}); };
    const auto twice = [=](const Tensors& y) { return noisy({checkpointed ? tw::checkpoint(noisy, y) : noisy(y)}); };
    const Tensor y = checkpointed ? tw::checkpoint(twice, {x}) : twice({x}), between = tw::rand({50});
    y.sum().backward();
    return tw::cat({y, x.grad(), between, tw::rand({50})});
  };
  CHECK(matches(run(true), run(false)));
}

TEST_CASE("a checkpoint keeps no intermediate result") {
  const Tensor x = tw::ones({1 << 16}, tw::requires_grad());
  const size_t before = tw::detail::host_cache::statistics().in_use;
  const Tensor y = tw::checkpoint([](const Tensors& z) { return z[0].sin().tanh().exp().sin().tanh(); }, {x});
  CHECK(tw::detail::host_cache::statistics().in_use - before == size_t{4} << 16);
}

TEST_CASE("a checkpoint's second run calls no hook twice and counts no batch twice") {
  const Tensor x = leaf({1, 3}, {2, 1}), mean = tw::zeros({1}, tw::kFloat64);
  int calls = 0;
  x.register_hook([&](const Tensor&) { ++calls; });
  tw::checkpoint([=](const Tensors& y) { return tw::batch_norm(y[0], {}, {}, mean, {}, true, 0.5); }, {x})
      .sum()
      .backward();
  CHECK(calls == 1);
  CHECK(holds(mean, {1}));
}

TEST_CASE("the rows of a checkpoint keep their lines, and add up") {
  const Tensor x = leaf({1, 2});
  const tw::CallSite line = tw::CallSite::here();
  const tw::Profiler profiler;
  for (int step = 0; step < 3; ++step)
    tw::checkpoint([=](const Tensors& y) { return y[0].sin(line); }, {x}).sum().backward();
  const tw::Report report = profiler.report();
  const Row row = row_of(report, "sin");
  CHECK((row.line == line.line() && row.calls == 1 && row.nodes == 1));
  CHECK(row_of(report, "checkpoint").backward_ms > 0);
  check_adds_up(report);
}

TEST_CASE("a checkpoint refuses what it could not repeat") {
  const Tensor x = leaf({1, 2}), scale = tw::ones({2}, tw::kFloat64);
  const tw::CallSite line = tw::CallSite::here();
  CHECK(FAILS("changed argument 0 in place", tw::checkpoint([](const Tensors& y) { return y[0].exp_(); }, {x * 1})));

  const Tensor scaled = tw::checkpoint([=](const Tensors& y) { return y[0] * scale; }, {x}, line);
  scale.zero_();
  CHECK(fails_at([&] { scaled.sum().backward(); }, "has been changed in place", line));

  Tensor w = leaf({1});
  const Tensor weighted = tw::checkpoint([&](const Tensors& y) { return y[0] + w; }, {x}, line);
  w = leaf({2});
  CHECK(fails_at([&] { weighted.sum().backward(); }, "did something else when it was run again", line));

  const tw::NoGradGuard no_grad;
  CHECK_FALSE(tw::checkpoint([](const Tensors& y) { return y[0] * 2; }, {x}).requires_grad());
}

TEST_CASE("a checkpoint notices a recorded write to what it captures") {
  const Tensor x = leaf({1, 2}), doubled = x * 2, total = tw::zeros({2}, tw::kFloat64);
  const tw::CallSite line = tw::CallSite::here();
  const Tensor shifted = tw::checkpoint([=](const Tensors& y) { return y[0] + doubled; }, {x}, line);
  doubled.mul_(3);
  CHECK(fails_at([&] { shifted.sum().backward(); }, "did something else", line));
  const Tensor summed = tw::checkpoint([=](const Tensors& y) { return total.add_(y[0]) * 2; }, {x}, line);
  CHECK(fails_at([&] { summed.sum().backward(); }, "did something else", line));

  // A write before the checkpoint is none of that, although the view learns of it only inside.
  const Tensor first = doubled[0];
  doubled.mul_(2);
  CHECK(holds(grad({tw::checkpoint([=](const Tensors& y) { return y[0] + first; }, {x}).sum()}, {x})[0], {25, 1}));
}

TEST_CASE("a hook that a checkpointed function registers acts once") {
  const auto hooked = [](const Tensors& y) {
    const Tensor inner = y[0] * 2;
    y[0].register_hook([](const Tensor& gradient) { return gradient * 10; });
    inner.register_hook([](const Tensor& gradient) { return gradient * 3; });
    return inner + 1;
  };
  const Tensor x = leaf({1});
  CHECK(holds(grad({tw::checkpoint(hooked, {x * 1})}, {x})[0], {60}));
}

TEST_CASE("anomaly mode names the line inside a checkpoint") {
  const tw::autograd::DetectAnomalyGuard guard;
  const tw::CallSite line = tw::CallSite::here();
  const Tensor y = tw::checkpoint([=](const Tensors& z) { return z[0].log(line) * 2; }, {leaf({-1})});
  CHECK(fails_at([&] { y.backward(); }, "log: anomaly", line));
}
