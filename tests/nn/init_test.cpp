// The initial values of parameters.
#include <cmath>

#include "tests/support/catch.h"
#include "tests/support/checks.h"

using namespace testing;
namespace init = tw::nn::init;

static_assert(!std::is_convertible_v<tw::Nonlinearity, double>, "it would be taken for a slope or a gain");

TEST_CASE("initial values have the variance that their fans ask for") {
  tw::manual_seed(1);
  const Tensor weight = tw::empty({300, 40, 5}, tw::requires_grad());  // fans of 200 in and 1500 out
  const auto has_variance = [&](double variance) {
    return holds(tw::stack({weight.mean() / std::sqrt(variance), weight.var() / variance}), {0, 1}, 0.015);
  };
  CHECK(init::xavier_normal_(weight, 2).is_same(weight));
  CHECK(has_variance(8.0 / 1700));
  init::xavier_uniform_(weight);
  CHECK(has_variance(2.0 / 1700));
  CHECK(holds(weight.abs().max() / std::sqrt(6.0 / 1700), {1}, 1e-3));
  init::kaiming_normal_(weight);
  CHECK(has_variance(2.0 / 200));
  init::kaiming_uniform_(weight, 0.5, tw::kFanOut);
  CHECK(has_variance(2 / 1.25 / 1500));
  init::kaiming_normal_(weight, 0.5, tw::kFanIn, tw::kTanh);
  CHECK(has_variance(25.0 / 9 / 200));
  init::normal_(weight, 0, 3);
  CHECK(has_variance(9));
  init::uniform_(weight, -3, 3);
  CHECK(has_variance(3));
  CHECK((weight.is_leaf() && weight.requires_grad()));
  CHECK(FAILS("xavier_normal_: ", init::xavier_normal_(tw::empty({3}))));
}

TEST_CASE("initial values can be constant, the identity or orthogonal") {
  const Tensor wide = tw::empty({2, 3}, tw::requires_grad()), tall = tw::empty({7, 2, 2}, tw::kFloat64);
  CHECK(holds(init::constant_(wide, 4), Values(6, 4)));
  CHECK(holds(init::eye_(wide), {1, 0, 0, 0, 1, 0}));
  init::orthogonal_(wide, 2);
  CHECK(matches(wide.mm(wide.t()), 4 * tw::eye(2), 1e-6));
  init::orthogonal_(tall);
  CHECK(matches(tall.flatten(1).t().mm(tall.flatten(1)), tw::eye(4), 1e-14));
  CHECK(FAILS("eye_: ", init::eye_(tall)));
}
