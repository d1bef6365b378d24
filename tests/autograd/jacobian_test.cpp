// jacobian, hessian, vjp and jvp.
#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/targets.h"

using namespace testing;
using namespace tw::autograd;

namespace {

// Maps (a, b) to (a b, a^2, b), along the last dim.
Tensor curve(const Tensor& x) {
  const Tensor a = x.select(-1, 0), b = x.select(-1, 1);
  return tw::stack({a * b, a.square(), b}, -1);
}

// x^2 with a backward that is not recorded, as if it were a user's own kernel.
struct RawSquare : Function<RawSquare> {
  static Tensor forward(AutogradContext* context, const Tensor& x) {
    context->save_for_backward({x});
    return x * x;
  }
  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    return {(2 * context->get_saved_variables()[0] * gradients[0]).detach()};
  }
};

struct Rounded : Function<Rounded> {
  static Tensor forward(AutogradContext* /*context*/, const Tensor& x) { return x.round(); }
  static Tensors backward(AutogradContext* /*context*/, const Tensors& gradients) {
    return {tw::zeros_like(gradients[0])};
  }
};

}  // namespace

TEST_CASE("jacobian, vjp and jvp give the derivatives, and keep the graph") {
  const Tensor x = leaf({2, 5}).to(best_device()), y = curve(x);
  const Tensor by_output = tw::tensor({1., 10., 100.}, x.options()), by_input = by_output.slice(0, 0, 2);
  for (const Tensor& matrix : {jacobian(y, x), jacobian(curve, x.detach())})
    CHECK(matches(matrix, {{3, 2}, {5, 2, 4, 0, 0, 1}}));
  for (const Tensor& product : {vjp(y, x, by_output), vjp(curve, x, by_output)}) CHECK(holds(product, {45, 102}));
  for (const Tensor& product : {jvp(y, x, by_input), jvp(curve, x, by_input)}) {
    CHECK(holds(product, {25, 4, 10}));
    CHECK_FALSE(product.requires_grad());
  }
  CHECK_NOTHROW(y.sum().backward());
}

TEST_CASE("per-sample Jacobians take one pass for each output of a sample, and one to check") {
  const Tensor x = leaf({2, 5, 3, 7, 0, 1, 4, 4}, {4, 2}), y = curve(x);
  int passes = 0;
  x.register_hook([&](const Tensor&) { ++passes; });
  const Tensor each = jacobian(y, x, {.batch_dim = 0});
  CHECK(passes == 4);
  CHECK(matches(each, jacobian(y, x).diagonal(0, 0, 2).permute({2, 0, 1})));
  CHECK(matches(jacobian([](const Tensor& z) { return curve(z.t()).t(); }, x.t(), {.batch_dim = -1}), each));
}

TEST_CASE("hessians, whole and per sample") {
  const auto energy = [](const Tensor& x) { return x.select(-1, 0).square() * x.select(-1, 1); };
  CHECK(matches(hessian(energy, leaf({2, 5})), {{2, 2}, {10, 4, 4, 0}}));
  const Tensor x = leaf({2, 5, 3, 7}, {2, 2});
  CHECK(matches(hessian(energy(x), x, {.batch_dim = 0}), {{2, 2, 2}, {10, 4, 4, 0, 14, 6, 6, 0}}));
  CHECK(matches(hessian(x.sum(), x), tw::zeros({2, 2, 2, 2})));
}

TEST_CASE("with create_graph, jacobian, hessian, vjp and jvp can be differentiated") {
  const auto wavy = [](const Tensor& x) { return curve(x.sin()); };
  const auto derivatives = [&](const Tensors& x) {
    return tw::cat({jacobian(wavy, x[0], {.batch_dim = 0, .create_graph = true}).flatten(),
                    hessian([&](const Tensor& z) { return wavy(z).sum(); }, x[0], {.create_graph = true}).flatten(),
                    vjp(wavy, x[0], x[1], true).flatten(), jvp(wavy, x[0], x[1].slice(1, 1), true).flatten()});
  };
  CHECK(differentiates(derivatives, {tw::randn({2, 2}), tw::randn({2, 3})}));
}

TEST_CASE("zero and empty Jacobians, and bad arguments") {
  const Tensor x = leaf({1, 2}), y = curve(x), constant = tw::ones({2});
  CHECK(matches(jacobian([&](const Tensor&) { return x * 2; }, x), tw::zeros({2, 2})));
  CHECK(jacobian(y.slice(0, 3), x).sizes() == tw::IntArrayRef{0, 2});
  CHECK(FAILS("the input does not require a gradient", jacobian(y, constant)));
  CHECK(FAILS("the output does not require a gradient", jacobian(constant, x)));
  CHECK(FAILS("differ in their batch_dim 0", jacobian(y, x, {.batch_dim = 0})));
  CHECK(FAILS("the output must have 1 elements", hessian(y, x)));
  CHECK(FAILS("the vector has shape [2], but the output has shape [3]", vjp(y, x, x)));
  CHECK(FAILS("but the input has shape [2]", jvp(y, x, y)));
}

TEST_CASE("jvp and hessian refuse a backward that they cannot differentiate") {
  const tw::CallSite line = tw::CallSite::here();
  const Tensor x = leaf({3}), y = RawSquare::apply(x, line) + x;
  CHECK(holds(jacobian(y, x), {7}));
  CHECK(fails_at([&] { jvp(y, x, x); }, "must compute its gradients with recorded ops", line));
  CHECK(fails_at([&] { hessian(y, x); }, "must compute its gradients with recorded ops", line));
  CHECK(holds(jvp(Rounded::apply(x) + x, x, x), {3}));
}

TEST_CASE("batch_dim refuses samples that depend on each other") {
  on_each_target([](tw::Device device) {
    for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64}) {
      const Tensor x = tw::randn({2, 40}, tw::device(device).dtype(dtype)).requires_grad_();
      const Tensor one_leak = x.clone();
      one_leak[1][7].add_(x[0][30] * 0.01);
      for (const Tensor& y : {x.softmax(1), x.cumsum(1), x.flip({1}), one_leak})
        CHECK(FAILS("other samples depend on the input of sample", jacobian(y, x, {.batch_dim = 1})));
      CHECK(FAILS("other samples depend", hessian(x[0].square() + x[1].flip({0}).exp(), x, {.batch_dim = 1})));
      CHECK(FAILS("other samples depend", hessian(x.sum(0) * x.mean(), x, {.batch_dim = 1})));
      // Rounding error and terms that cancel do not count as dependence between samples.
      CHECK_NOTHROW(jacobian(x.softmax(0).sum(0, true), x, {.batch_dim = 1}));
      CHECK_NOTHROW(jacobian((x + 1e4).square() - 2e4 * x, x, {.batch_dim = 1}));
      CHECK_NOTHROW(jacobian((x - x.max()).softmax(0), x, {.batch_dim = 1}));
    }
  });
}
