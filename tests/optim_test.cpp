#include <cmath>

#include "tests/support/catch.h"
#include "tests/support/checks.h"

using namespace testing;
using tw::optim::Adam;
using tw::optim::AdamOptions;
using tw::optim::SGD;
using tw::optim::SGDOptions;

namespace {

template <class Optimizer, class Options>
Tensor after_five_steps(const Options& options) {
  Tensor x = leaf({1, -2});
  Optimizer optimizer({x}, options);
  for (int step = 0; step < 5; ++step) {
    optimizer.zero_grad(step % 2 == 0);
    x.pow(4).sum().backward();
    optimizer.step();
  }
  return x;
}

}  // namespace

// The expected values are those of PyTorch 2.14.
TEST_CASE("SGD follows PyTorch") {
  CHECK(holds(after_five_steps<SGD>(SGDOptions(0.01)), {0.838663794966141, -1.178177921508724}, 1e-13));
  CHECK(holds(after_five_steps<SGD>(SGDOptions(0.01).momentum(0.9).dampening(0.2).weight_decay(0.1)),
              {0.6226861261437969, 0.040707620267861074}, 1e-13));
  CHECK(holds(after_five_steps<SGD>(SGDOptions(0.01).momentum(0.9).nesterov(true)),
              {0.5420080772337754, 0.06956482813837629}, 1e-13));
}

TEST_CASE("Adam follows PyTorch") {
  CHECK(holds(after_five_steps<Adam>(AdamOptions(0.1)), {0.5339223782579703, -1.5119663616996282}, 1e-13));
  CHECK(holds(after_five_steps<Adam>(AdamOptions(0.3).betas({0.5, 0.6}).eps(0.01).weight_decay(0.1).amsgrad(true)),
              {0.23247394148174572, -0.9258827667668312}, 1e-13));
}

TEST_CASE("a step skips parameters without a gradient, and outdates graphs that saved the others") {
  const Tensor used = leaf({1}), unused = leaf({2});
  SGD optimizer({used, unused}, 0.25);
  const auto loss = std::pair(used * used, tw::CallSite::here());
  loss.first.backward({}, true);
  optimizer.step();
  CHECK(holds(tw::cat({used, unused}), {0.5, 2}));
  CHECK(fails_at([&] { loss.first.backward(); }, "changed in place", loss.second));
  optimizer.zero_grad();
  CHECK_FALSE(used.grad().defined());
}

TEST_CASE("optimizers refuse what they cannot update") {
  const Tensor x = leaf({1}), y = leaf({2});
  CHECK(FAILS("SGD: lr must be finite and not negative, got -1", SGD({x}, -1)));
  CHECK(FAILS("nesterov needs a momentum", SGD({x}, SGDOptions(1).nesterov(true))));
  CHECK(FAILS("betas must be in [0, 1)", Adam({x}, AdamOptions().betas({0.9, 1}))));
  CHECK(FAILS("parameter 1 is the result of an op", Adam({x, x * 2})));
  CHECK(FAILS("parameter 1 is in the list twice", Adam({x, x})));
  Adam adam({x, y});
  x.backward();
  y.mutable_grad() = tw::ones({3});
  CHECK(FAILS("its grad() is float32 [3]", adam.step()));
  CHECK(holds(x, {1}));
}
