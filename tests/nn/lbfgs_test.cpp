// L-BFGS and its line search.
#include <cmath>
#include <stdexcept>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/targets.h"

using namespace testing;
using tw::optim::LBFGS;
using tw::optim::LBFGSOptions;

namespace {

// Its minimum is 0, where every element is 1.
Tensor rosenbrock(const Tensor& x) {
  const Tensor front = x.slice(0, 0, -1);
  return (100 * (x.slice(0, 1) - front.square()).square() + (1 - front).square()).sum();
}

// Takes one step, and returns the number of evaluations.
int step_on(LBFGS& optimizer, const std::function<Tensor()>& loss_of, TAPEWATCH_SITE) {
  int evaluations = 0;
  const auto closure = [&] {
    ++evaluations;
    optimizer.zero_grad();
    Tensor loss = loss_of();
    loss.backward();
    return loss;
  };
  optimizer.step({closure, site});
  return evaluations;
}

LBFGSOptions with_search() { return LBFGSOptions().line_search_fn("strong_wolfe"); }

}  // namespace

// The expected values are those of PyTorch 2.14.
TEST_CASE("L-BFGS without a line search follows PyTorch") {
  const Tensor x = leaf({-1.2, 1, 0.5});
  LBFGS optimizer({x}, LBFGSOptions(0.5).max_iter(4).history_size(3));
  for (int step = 0; step < 3; ++step) CHECK(step_on(optimizer, [&] { return rosenbrock(x); }) == 4);
  CHECK(holds(x, {-0.8536332400903937, 0.7505505359832395, 0.5788322737686816}, 1e-10));
}

TEST_CASE("L-BFGS with a line search minimises Rosenbrock's function, over several parameters") {
  const tw::Device device = GENERATE(tw::Device(tw::kCPU), best_device());
  const Tensor a = leaf({-1.2}).detach().to(device), b = leaf({1, 0.5}).detach().to(device),
               unused = tw::ones({2}, a.options());
  LBFGS optimizer({a, unused, b}, with_search().max_iter(100).history_size(5).tolerance_change(0));
  CHECK(step_on(optimizer, [&] { return rosenbrock(tw::cat({a, b})); }) < 80);
  CHECK(holds(tw::cat({a, unused, b}), Values(5, 1), 1e-7));
}

TEST_CASE("each step of the line search meets the strong Wolfe conditions") {
  const double lr = GENERATE(1e-4, 1.0, 1e4);
  const Tensor x = leaf({-1.2, 1});
  const auto gradient_at = [](const Tensor& point) { return tw::autograd::grad({rosenbrock(point)}, {point})[0]; };
  LBFGS optimizer({x}, with_search().lr(lr).max_iter(1));
  for (int step = 0; step < 15; ++step) {
    const Tensor before = x.detach().clone().requires_grad_();
    step_on(optimizer, [&] { return rosenbrock(x); });
    const auto slope = gradient_at(before).dot(x - before).item<double>();
    CHECK(slope < 0);
    CHECK((rosenbrock(x) - rosenbrock(before)).item<double>() <= 1e-4 * slope);
    CHECK(std::abs(gradient_at(x).dot(x - before).item<double>()) <= -0.9 * slope);
  }
}

TEST_CASE("the line search backs away from a loss that is not finite, and ends on one without a minimum") {
  const Tensor x = leaf({5}), y = leaf({0});
  LBFGS bounded({x}, with_search().lr(100).max_iter(50)), unbounded({y}, with_search());
  step_on(bounded, [&] { return (x - x.log()).sum(); });
  CHECK(holds(x, {1}, 1e-4));
  CHECK(step_on(unbounded, [&] { return y.sum(); }) < 60);
  CHECK(y.isfinite().item<bool>());
}

TEST_CASE("L-BFGS leaves the parameters as they were if it cannot take a step") {
  const Tensor x = leaf({-1.2, 1});
  LBFGS optimizer({x}, with_search());
  CHECK(FAILS("LBFGS: a step needs a closure", optimizer.step()));
  CHECK(FAILS("a loss of one element", optimizer.step([&] { return x * 2; })));
  CHECK(FAILS("the loss or its gradient is not finite", optimizer.step([&] { return x.log().sum(); })));
  CHECK(FAILS("strong_wolfe", LBFGSOptions().line_search_fn("armijo")));
  int calls = 0;
  CHECK_THROWS_AS(step_on(optimizer, [&] { return ++calls < 2 ? rosenbrock(x) : throw std::range_error("stop"); }),
                  std::range_error);
  LBFGS fixed({x}, 10);
  CHECK(FAILS("a step led to the loss", step_on(fixed, [&] { return (x + 2).log().sum(); })));
  CHECK(holds(x, {-1.2, 1}));
}

TEST_CASE("L-BFGS keeps to max_eval, and refuses a history of another size") {
  const Tensor x = leaf({-1.2, 1});
  LBFGS optimizer({x}, with_search().lr(1e6).max_eval(3));
  CHECK(step_on(optimizer, [&] { return rosenbrock(x); }) == 3);
  tw::StateDict state = optimizer.state_dict();
  state["state.0.last_step"] = tw::ones({3}, tw::kFloat64);
  CHECK(FAILS("is float64 [3], not float64 [2]", optimizer.load_state_dict(state)));
  CHECK(FAILS("history_size must be positive", LBFGS({x}, LBFGSOptions().history_size(0))));
}
