// Results and gradients that are representable although a naive formula would overflow, underflow or cancel. Most are
// checked in float32 and float64, on every instruction set and device, and with and without create_graph.
#include <cmath>
#include <limits>
#include <numbers>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/targets.h"

using namespace testing;

namespace {

constexpr double kInfinity = HUGE_VAL;

using OpUnderTest = std::function<Tensor(const Tensor&)>;

// Compares with a purely relative tolerance, so that tiny expected values are checked too.
Verdict agrees(const Tensor& actual, const Values& expected, double tolerance) {
  const Values got = to_array(actual).values;
  if (got.size() != expected.size()) return {"has " + std::to_string(got.size()) + " elements"};
  for (size_t i = 0; i < got.size(); ++i) {
    const double want = expected[i];
    if (got[i] == want || (std::isnan(got[i]) && std::isnan(want))) continue;
    if (std::isfinite(want) && std::abs(got[i] - want) <= tolerance * std::abs(want)) continue;
    return {"element " + std::to_string(i) + " is " + Catch::Detail::stringify(got[i] / want) + " times the expected"};
  }
  return {};
}

struct Range {
  Tensor floats(const Values& values) const { return tw::tensor(values, tw::kFloat64).to(options); }
  Tensor indices(const Index& values) const { return tw::tensor(values, options.device()); }

  // Checks the op's result and gradient at `point`, skipping either if its list is empty. `seeds` is the output's
  // gradient, and defaults to ones.
  void check(const OpUnderTest& op, const Values& point, const Values& result, const Values& gradient,
             const Values& seeds = {}) const {
    for (const bool create_graph : {false, true}) {
      INFO("create_graph " << create_graph << ", first input " << point[0] << " of " << point.size());
      const Tensor x = floats(point).requires_grad_(), y = op(x);
      CHECK(y.dtype() == x.dtype());
      if (!result.empty()) CHECK(agrees(y, result, tolerance));
      const Tensor seed = seeds.empty() ? tw::ones_like(y) : floats(seeds).view(y.sizes());
      const Tensor slope = tw::autograd::grad({y}, {x}, {seed}, create_graph, create_graph)[0];
      if (!gradient.empty()) CHECK(agrees(slope, gradient, tolerance));
    }
  }

  tw::TensorOptions options;
  double tolerance;
  double large;    // its square overflows
  double largest;  // nearly the largest finite value
  double coarse;   // from this value on, adjacent floats are at least 2 apart
};

void in_each_range(const std::function<void(const Range&)>& test) {
  on_each_target([&](tw::Device device) {
    for (const Range& range : {Range{tw::dtype(tw::kFloat32).device(device), 2e-5, 1e24, 0x1.fp127, 0x1p24},
                               Range{tw::dtype(tw::kFloat64).device(device), 1e-12, 1e190, 0x1.fp1023, 0x1p53}}) {
      INFO("large is " << range.large);
      test(range);
    }
  });
}

// Ops that each standardise the rows of a matrix with 3 columns, by layer, group or batch norm.
std::vector<OpUnderTest> row_norms(double eps) {
  const auto as_batch = [=](const Tensor& x) { return tw::batch_norm(x, {}, {}, {}, {}, true, 0.1, eps); };
  return {[=](const Tensor& x) {
            return tw::layer_norm(x.view({-1, 3}), {3}, {}, {}, eps);
          },
          [=](const Tensor& x) {
            return tw::group_norm(x.view({1, -1, 3}), x.numel() / 3, {}, {}, eps);
          },
          [=](const Tensor& x) {
            return as_batch(x.view({1, -1, 3}));
          },
          [=](const Tensor& x) {
            return as_batch(x.view({-1, 3}).t()).t();
          }};
}

Tensor slope_by(const Tensor& y, const Tensor& x) { return tw::autograd::grad({y.sum()}, {x}, {}, true, true)[0]; }

}  // namespace

#define OF_X(...) [&](const Tensor& x) { return __VA_ARGS__; }

TEST_CASE("shift-invariant ops stay accurate under a large common offset", "[numerics]") {
  in_each_range([](const Range& r) {
    const double c = r.coarse, root = std::numbers::sqrt2;
    r.check(OF_X(x.var()), {c, c + 2}, {2}, {-2, 2});
    r.check(OF_X(x.std()), {c, c + 2}, {root}, {-1 / root, 1 / root});
    r.check(OF_X(x.view({2, 1, 2}).logsumexp({0, 2})), Values(4, r.large), {r.large}, Values(4, 0.25));
    for (const OpUnderTest& norm : row_norms(0)) r.check(norm, {c, c, c + 2}, {-1 / root, -1 / root, root}, {});
  });
}

TEST_CASE("an element that the loss does not use adds nothing to a gradient", "[numerics]") {
  in_each_range([](const Range& r) {
    r.check(OF_X(x.log()), {0, -1, 2}, {}, {0, 0, 0.5}, {0, 0, 1});
    r.check(OF_X(tw::where(x > 0, x.sqrt(), 0)), {0, -1, 4}, {0, 0, 2}, {0, 0, 0.25});
    r.check(OF_X(x.rsqrt() + x.pow(-1.5) + 1 / x), {0, 1}, {}, {0, -3}, {0, 1});
    r.check(OF_X(x.exp() * x.sinh() + x.square()), {kInfinity, 0}, {}, {0, 1}, {0, 1});
    r.check(OF_X(x.asin()), {1, 2, 0}, {}, {0, 0, 1}, {0, 0, 1});

    const Values rows = {1, 1, -kInfinity, -kInfinity, kInfinity, 1}, first = {1, 0, 0, 0, 0, 0};
    r.check(OF_X(x.view({3, 2}).softmax(1)), rows, {}, {0.25, -0.25, 0, 0, 0, 0}, first);
    r.check(OF_X(x.view({3, 2}).log_softmax(1)), rows, {}, {0.5, -0.5, 0, 0, 0, 0}, first);
    r.check(OF_X(x.view({3, 2}).logsumexp(1)), rows, {}, {0.5, 0.5, 0, 0, 0, 0}, {1, 0, 0});
    r.check(OF_X(x.view({3, 2}).prod(1)), rows, {}, {1, 1, 0, 0, 0, 0}, {1, 0, 0});
    const Values pairs = {3, 4, kInfinity, 1};
    r.check(OF_X(x.view({2, 2}).norm(2, 1)), pairs, {5, kInfinity}, {0.6, 0.8, 0, 0}, {1, 0});
    r.check(OF_X(x.view({2, 2}).var(1)), pairs, {0.5, NAN}, {-1, 1, 0, 0}, {1, 0});
    r.check(OF_X(x.view({2, 1, 2}).expand({2, 2, 2}).tril().det()), pairs, {}, {4, 3, 0, 0}, {1, 0});
    const double step = std::sqrt(1.5) / 6;
    for (const OpUnderTest& norm : row_norms(0))
      r.check(norm, {-1, 0, 1, kInfinity, 0, 0}, {}, {step, -2 * step, step, 0, 0, 0}, first);
    r.check(OF_X(tw::layer_norm(r.floats({-1, 1, kInfinity, 0}).view({2, 2}), {2}, x, {}, 0)), {1, 1}, {}, {-1, 1},
            {1, 1, 0, 0});
  });
}

TEST_CASE("an unused element adds nothing to a second derivative either", "[numerics]") {
  in_each_range([](const Range& r) {
    r.check(OF_X(slope_by(tw::where(x > 0, x.sqrt().log(), 0), x)), {0, 2}, {0, 0.25}, {0, -0.125});
  });
}

TEST_CASE("a weight of zero cancels an infinite term", "[numerics]") {
  in_each_range([](const Range& r) {
    const double ln2 = std::numbers::ln2;
    const Values masked = {-kInfinity, 0, 0, -kInfinity, 0, 0};
    const Tensor weight = r.floats({0, 1, 1}), classes = r.indices({0, 1});
    r.check(OF_X(tw::cross_entropy_loss(x.view({2, 3}), classes, weight)), masked, {ln2}, {0, 0, 0, 0, -0.5, 0.5});
    r.check(OF_X(tw::cross_entropy_loss(x, classes[1], weight, tw::Reduction::Sum, -100, 1)), {-kInfinity, 0, 0},
            {2 * ln2 / 3}, {});
    r.check(OF_X(tw::cross_entropy_loss(x.view({2, 2}), r.indices({-100, 1}))), {-kInfinity, -kInfinity, 0, 0}, {ln2},
            {0, 0, 0.5, -0.5});
    r.check(OF_X(tw::cross_entropy_loss(x, r.floats({0, 0, 1}))), {-kInfinity, 5, 5}, {ln2}, {0, 0.5, -0.5});
    r.check(
        OF_X(tw::binary_cross_entropy_with_logits(x, r.floats({1, 1, 1}), r.floats({0, 1, 1}), r.floats({1, 0, 2}))),
        {-kInfinity, -kInfinity, kInfinity}, {0}, {0, 0, 0});
    r.check(OF_X(x.add(r.floats({kInfinity}), 0)), {3}, {3}, {1});
    r.check(OF_X(tw::leaky_relu(x, 0)), {-kInfinity}, {0}, {0});

    const tw::Graph graph(r.indices({0, 1, 2, 2}).view({2, 2}), 3);
    for (const tw::Reduce reduce : {tw::Reduce::Sum, tw::Reduce::Max})
      r.check(OF_X(tw::aggregate(x.view({3, 1}), graph, r.floats({0, 2}), reduce)), {kInfinity, 3, 0}, {0, 0, 6},
              {0, 2, 0});
    r.check(OF_X(tw::aggregate(r.floats({kInfinity, 3, 0}).view({3, 1}), graph, x)), {1, 1}, {}, {0, 0}, {1, 1, 0});
    r.check(OF_X(tw::aggregate(x.view({3, 1}), graph, r.floats({NAN, 1}))), {1, 2, 3}, {}, {0, 0, 0}, {1, 1, 0});
    r.check(OF_X(tw::composite(r.indices({0, 1}).view({1, 1, 1, 2}), r.floats({1, 0.5}).view({1, 1, 1, 2}),
                               x.view({1, 2, 1}))),
            {3, kInfinity}, {3}, {1, 0});
  });
}

TEST_CASE("sums of powers stay in range", "[numerics]") {
  in_each_range([](const Range& r) {
    for (const double s : {r.large, 1 / r.large}) {
      r.check(OF_X(x.view({2, 2}).norm(2, 0)), {5 * s, 3, -12 * s, 4}, {13 * s, 5}, {5. / 13, 0.6, -12. / 13, 0.8});
      r.check(OF_X(x.norm()), Values(400, s), {20 * s}, Values(400, 0.05));
      r.check(OF_X(x.norm(3)), {3 * s, 4 * s, -5 * s}, {6 * s}, {9. / 36, 16. / 36, -25. / 36});
      r.check(OF_X(x.norm(-2)), {15 * s, 20 * s}, {12 * s}, {0.512, 0.216});
      r.check(OF_X(x.std(false)), {s, 3 * s}, {s}, {-0.5, 0.5});
      const double unit = std::sqrt(1.5), step = unit / 6 / s;
      for (const OpUnderTest& norm : row_norms(0)) {
        r.check(norm, {-s, s, 0, -1, 1, 0}, {-unit, unit, 0, -unit, unit, 0}, {step, step, -2 * step, 0, 0, 0},
                {1, 0, 0, 0, 0, 0});
      }
    }
    const double most = r.largest, root = 2 * std::sqrt(most), half = std::sqrt(0.5);
    r.check(OF_X(tw::mse_loss(x, tw::zeros_like(x))), {root, 0, 0, 0, 0}, {most * 0.8}, {0.4 * root, 0, 0, 0, 0});
    r.check(OF_X(x.var(false)), {root, 0, 0, 0, 0}, {most * 0.64}, {});
    r.check(OF_X(x.mean()), {most, most}, {most}, {0.5, 0.5});
    r.check(OF_X(x.std(false)), {most, most, -most}, {most * (std::sqrt(8) / 3)}, {});
    r.check(OF_X(tw::avg_pool1d(x.view({1, 4}), 3, 1)), Values(4, most), {most, most},
            {1. / 3, 2. / 3, 2. / 3, 1. / 3});
    for (const OpUnderTest& norm : row_norms(1e-5))
      r.check(norm, {most, most, -most, most, most, most}, {half, half, -2 * half, 0, 0, 0}, {});
  });
}

TEST_CASE("products stay in range", "[numerics]") {
  in_each_range([](const Range& r) {
    const double big = r.large, small = 1 / big;
    const OpUnderTest scattered =
        OF_X(x.slice(0, 0, 1).scatter_reduce(0, r.indices(Index(x.numel() - 1, 0)), x.slice(0, 1), "prod"));
    const OpUnderTest determinant = OF_X((tw::eye(x.numel(), r.options) * x).det());
    for (const OpUnderTest& product : {OpUnderTest(OF_X(x.view({-1, 1}).prod(0))), scattered, determinant}) {
      r.check(product, {small, small, -2, big, big}, {-2}, {-2 * big, -2 * big, 1, -2 * small, -2 * small});
      Values many(30, 1);
      many[0] = many[1] = big;
      many[28] = many[29] = small;
      r.check(product, many, {1}, {});
    }
    r.check(OF_X(x.prod()), {big, big, small, 0}, {0}, {0, 0, 0, big});
    r.check(OF_X(x.prod()), {small, small}, {0}, {small, small});
    r.check(OF_X(x.prod()), {big, big, big}, {kInfinity}, {big, big, big}, {small});
    Values halves(1500, 4), shares(1500, 0.25);
    halves.resize(3000, 0.25);
    shares.resize(3000, 4);
    r.check(OF_X(x.prod()), halves, {1}, shares);
    r.check(OF_X(x.view({2, 2}).det()), {big, big, small, 3 * small}, {2}, {3 * small, -small, -big, big});
    r.check(OF_X(tw::linalg_solve(r.floats({big, big, small, 3 * small}).view({2, 2}), x)), {3 * big, 7 * small},
            {1, 2}, {});
  });
}

TEST_CASE("gradients that multiply several factors stay in range", "[numerics]") {
  in_each_range([](const Range& r) {
    for (const double s : {r.large, 1 / r.large}) {
      const double root = std::sqrt(s);
      r.check(OF_X(1 / x), {s}, {1 / s}, {-1 / s}, {s});
      r.check(OF_X(s / x), {root}, {root}, {-s}, {s});
      r.check(OF_X(x.pow(-1)), {s}, {1 / s}, {-1 / s}, {s});
      r.check(OF_X(x.pow(-2)), {root}, {1 / s}, {-2 / root}, {s});
      r.check(OF_X(x.rsqrt()), {s * root}, {}, {-0.5 / s / std::sqrt(root)}, {s});
    }
    r.check(OF_X(x.atan()), {-r.large}, {}, {1 / r.large}, {r.large});
    r.check(OF_X(x[0].atan2(x[1])), {r.largest, r.largest}, {}, {0.5, -0.5}, {r.largest});
  });
}

TEST_CASE("activations follow their asymptotes and keep their tails", "[numerics]") {
  in_each_range([](const Range& r) {
    for (const OpUnderTest& activation : std::vector<OpUnderTest>{
             OF_X(tw::gelu(x)), OF_X(tw::gelu(x, "tanh")), OF_X(tw::silu(x)), OF_X(tw::softplus(x, 4, kInfinity))}) {
      r.check(activation, {-r.largest, r.largest}, {0, r.largest}, {0, 1});
      r.check(activation, {-kInfinity, kInfinity}, {}, {0, 1});
      r.check(OF_X(slope_by(activation(x), x)), {-r.large, r.large}, {0, 1}, {0, 0});
    }
    const double cumulative = std::erfc(7 / std::numbers::sqrt2) / 2;
    const double density = std::exp(-24.5) / std::sqrt(2 * std::numbers::pi);
    r.check(OF_X(tw::gelu(x)), {-7}, {-7 * cumulative}, {cumulative - 7 * density});
    const double gate = 1 / (1 + std::exp(std::sqrt(8 / std::numbers::pi) * (6 + 0.044715 * 216)));
    r.check(OF_X(tw::gelu(x, "tanh")), {-6}, {-6 * gate}, {});
    r.check(OF_X(x.expm1()), {-45}, {-1}, {std::exp(-45)});
    Values points, tails;
    for (int step = -24; step <= 72; ++step) tails.push_back(std::erfc(points.emplace_back(step / 8.0)));
    r.check(OF_X(x.erfc()), points, tails, {});
  });
}

TEST_CASE("a confident prediction keeps its small loss and gradient", "[numerics]") {
  in_each_range([](const Range& r) {
    const double tail = std::exp(-50);
    r.check(OF_X(x.logsumexp(0)), {-50, 0}, {tail}, {tail, 1});
    r.check(OF_X(tw::cross_entropy_loss(x, r.indices({1}))), {0, 50, 0}, {2 * tail}, {tail, -2 * tail, tail});
    r.check(OF_X(x.view({2, 2}).log_softmax(0)), {50, 0, 0, 0}, {-tail, -std::numbers::ln2, -50, -std::numbers::ln2},
            {tail, 0, -tail, 0}, {1, 0, 0, 0});
    r.check(OF_X(x.log_softmax(0)), Values(37, 3), Values(37, -std::log(37)), {});
  });
}

TEST_CASE("the cofactors of a 3 x 3 matrix stay in range", "[numerics]") {
  for (const auto& [dtype, large] : {std::pair(tw::kFloat32, 0x1p80), std::pair(tw::kFloat64, 0x1p600)}) {
    const Tensor a = leaf({1, 0, 0, 0, large, large, 0, large, large}, {3, 3}).to(dtype);
    const Tensor cofactors = tw::autograd::grad({a.det()}, {a})[0];
    CHECK(holds(cofactors, {0, 0, 0, 0, large, -large, 0, -large, large}));
  }
  const Tensor a = leaf({2, 1, 0, -1, 3, 4, 5, 0, 7}, {3, 3}).to(tw::kFloat32);
  CHECK(holds(tw::autograd::grad({a.det()}, {a})[0], {21, 27, -15, -7, 14, 5, 4, -8, 7}));
}

TEST_CASE("binary cross-entropy is smooth at a logit of 0", "[numerics]") {
  const auto loss = [](const Tensors& x) { return tw::binary_cross_entropy_with_logits(x[0], x[1], {}, x[2]); };
  CHECK(differentiates(loss, {leaf({0, 0, 0}), leaf({0, 0.3, 1}), leaf({2, 0.5, 0})}));
}

TEST_CASE("a far point does not spoil a camera's second derivative", "[numerics]") {
  const auto curvature = [](tw::TensorOptions options) {
    const Tensor points = tw::tensor({{0.3, -0.2, 2.0}, {2e32, 1e32, 1e33}, {-3e38, 3e38, 3e38}}, options);
    const Tensor target = tw::tensor({0.1, 0.0, 1.0}, options).requires_grad_();
    const Tensor seen = tw::perspective(tw::to_camera(points, tw::look_at(tw::zeros({3}, options), target)), 2);
    return slope_by(slope_by(seen.slice(0, 0, 2).slice(1, 0, 2).square(), target), target);
  };
  on_each_target([&](tw::Device device) {
    CHECK(matches(curvature(tw::dtype(tw::kFloat32).device(device)), curvature(tw::kFloat64), 1e-4));
  });
}

TEST_CASE("piecewise linear ops have zeros for their higher derivatives", "[numerics]") {
  const Tensor x = leaf({-1.5, 2.25, 0.5, 3.5}).to(best_device()), other = x.detach().flip(0);
  const Tensor pairs = tw::tensor({0, 0, 1, 1}, best_device());
  const tw::Graph graph(tw::stack({tw::arange(4, best_device()), pairs}), 4);
  const Tensors results = {tw::leaky_relu(x),
                           x.clone().relu_(),
                           x.abs(),
                           x.floor(),
                           x.nan_to_num(),
                           x.clamp(0, 1),
                           x.clamp_min(1),
                           x.clamp(other, other + 1),
                           other.maximum(x),
                           x.minimum(other),
                           x.amax(),
                           std::get<0>(x.min(0)),
                           std::get<0>(x.sort()),
                           std::get<0>(x.topk(2)),
                           x.norm(kInfinity),
                           tw::l1_loss(x, other),
                           tw::max_pool1d(x.view({1, 4}), 2),
                           other.scatter_reduce(0, pairs, x, "amin"),
                           tw::aggregate(x.view({4, 1}), graph, {}, tw::Reduce::Max)};
  for (size_t i = 0; i < results.size(); ++i) {
    INFO("op " << i);
    const Tensor second = slope_by(slope_by(results[i], x), x);
    CHECK(holds(second, {0, 0, 0, 0}));
    CHECK(holds(slope_by(second, x), {0, 0, 0, 0}));
  }
}

TEST_CASE("a loss broadcasts one operand, but not both", "[numerics]") {
  const Tensor column = tw::ones({2, 3, 1}), row = tw::zeros({2, 3});
  CHECK(FAILS("the input [3, 1] and the target [3] broadcast to [3, 3]", tw::l1_loss(column[0], row[0])));
  CHECK(FAILS("give them one shape", tw::mse_loss(row[0], column, tw::Reduction::None)));
  CHECK(holds(tw::mse_loss(row, column[0].t(), tw::Reduction::Sum), {6}));
  CHECK(holds(tw::l1_loss(row[0], column[0].view({1, 1, 3})), {1}));
}

TEST_CASE("a focal length or scale that is a tensor is validated", "[numerics]") {
  const Tensor points = tw::ones({2, 1, 3}, best_device());
  CHECK(FAILS("the focal length must be positive and finite, got -2",
              tw::perspective(points, tw::tensor({1., -2.}, best_device()))));
  CHECK(FAILS("the scale must be positive and finite, got nan", tw::orthographic(points, tw::full({}, NAN))));
}
