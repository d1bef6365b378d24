// Gradient checkpointing.
#include "core/memory/host_cache.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/reports.h"
#include "tests/support/targets.h"

using namespace testing;
using tw::autograd::grad;

TEST_CASE("a checkpoint has correct gradients to second order, also for captured tensors") {
  const auto model = [](const Tensors& x) {
    // The captured `gain` and `first` both derive from the captured x[1], and `first` is a view.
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

TEST_CASE("a checkpoint recomputes with the same random numbers, and restores the generator") {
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

TEST_CASE("a checkpoint's recomputation neither calls a hook nor updates running statistics again") {
  const Tensor x = leaf({1, 3}, {2, 1}), mean = tw::zeros({1}, tw::kFloat64);
  int calls = 0;
  x.register_hook([&](const Tensor&) { ++calls; });
  tw::checkpoint([=](const Tensors& y) { return tw::batch_norm(y[0], {}, {}, mean, {}, true, 0.5); }, {x})
      .sum()
      .backward();
  CHECK(calls == 1);
  CHECK(holds(mean, {1}));
}

TEST_CASE("profile rows inside a checkpoint keep their source lines, and add up") {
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

TEST_CASE("a checkpoint refuses a function that it cannot recompute") {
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

TEST_CASE("a checkpoint detects a recorded in-place write to a captured tensor") {
  const Tensor x = leaf({1, 2}), doubled = x * 2, total = tw::zeros({2}, tw::kFloat64);
  const tw::CallSite line = tw::CallSite::here();
  const Tensor shifted = tw::checkpoint([=](const Tensors& y) { return y[0] + doubled; }, {x}, line);
  doubled.mul_(3);
  CHECK(fails_at([&] { shifted.sum().backward(); }, "did something else", line));
  const Tensor summed = tw::checkpoint([=](const Tensors& y) { return total.add_(y[0]) * 2; }, {x}, line);
  CHECK(holds(grad({(summed + total).sum()}, {x})[0], {3, 3}));
  CHECK(holds(total, {1, 2}));

  // A write before the checkpoint is allowed, although the view rebuilds its grad_fn only inside the checkpoint.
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

TEST_CASE("a checkpoint refuses a recomputation that gives different values") {
  on_each_target([](tw::Device device) {
    const tw::CallSite line = tw::CallSite::here();
    const Tensor x = tw::arange(21, tw::device(device).dtype(tw::kFloat32)).requires_grad_();
    Tensor offsets = x.detach() + 1;
    double power = 2;
    const auto refuses = [&](const std::function<void()>& change) {
      const Tensor y = tw::checkpoint([&](const Tensors& z) { return (z[0] * 0 - offsets).pow(power); }, {x}, line);
      change();
      return fails_at([&] { y.sum().backward(); }, "did something else", line);
    };
    CHECK(refuses([&] { offsets[20].add_(1); }));
    CHECK(refuses([&] { offsets = offsets.flip({0}); }));
    CHECK(refuses([&] { power = 3; }));
  });
}

TEST_CASE("a checkpoint's writes to captured tensors take effect once") {
  on_each_target([](tw::Device device) {
    const Tensor x = leaf({1, -2}), counts = tw::zeros({3}, tw::device(device).dtype(tw::kInt64));
    const auto inner = [=](const Tensors& y) { return counts[1].add_(1), y[0].sin(); };
    const auto outer = [=](const Tensors& y) { return counts[2].add_(10), tw::checkpoint(inner, {y[0] * 2}).exp(); };
    (tw::checkpoint(outer, {x}) + tw::checkpoint(outer, {x})).sum().backward();
    CHECK(holds(counts, {0, 2, 20}));
  });
}

TEST_CASE("a checkpoint's recomputation does not reseed the generator") {
  const auto seeded = [](const Tensors& y) { return tw::manual_seed(5), y[0] * tw::rand({2}); };
  const Tensor y = tw::checkpoint(seeded, {leaf({1, 2})});
  tw::manual_seed(8);
  const Tensor expected = tw::rand({4});
  tw::manual_seed(8);
  y.sum().backward();
  CHECK(matches(tw::rand({4}), expected));
}

TEST_CASE("a tensor that escapes from a checkpoint has its gradient") {
  const Tensor x = leaf({1, 2});
  Tensor escaped;
  const Tensor y = tw::checkpoint([&](const Tensors& z) { return (escaped = z[0] + 1).pow(3)[1]; }, {x});
  escaped.retain_grad();
  CHECK(holds(grad({y}, {escaped}, {}, true)[0], {0, 27}));
  y.backward();
  CHECK(holds(tw::cat({escaped.grad(), x.grad()}), {0, 27, 0, 27}));
}
