// The fused softmax and normalisation kernels, against their definitions composed of other ops in float64.
#include <cmath>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/targets.h"

using namespace testing;

namespace {

using OfSeveral = std::function<Tensor(const Tensors&)>;

// Returns the gradients of the inputs whose bits are set in `wanted`, followed by the result.
Tensors result_and_gradients(const OfSeveral& op, const Tensors& given, const Tensor& seed, tw::TensorOptions options,
                             unsigned wanted) {
  Tensors inputs, leaves;
  for (size_t i = 0; i < given.size(); ++i) {
    inputs.push_back(given[i].to(options).detach());
    if ((wanted >> i & 1) != 0) leaves.push_back(inputs[i].requires_grad_());
  }
  const Tensor result = op(inputs);
  // Multiplying by `seed` makes the op the sole owner of its incoming gradient, which it may then overwrite.
  Tensors all = tw::autograd::grad({(result * seed.to(options)).sum()}, leaves);
  all.push_back(result);
  return all;
}

void check_against(const OfSeveral& definition, const OfSeveral& op, const Tensors& inputs) {
  INFO("shape " << inputs[0].sizes());
  const Tensor seed = tw::randn(inputs[0].sizes());
  for (unsigned wanted = 1; wanted < 1U << inputs.size(); ++wanted) {
    INFO("gradients " << wanted);
    const Tensors expected = result_and_gradients(definition, inputs, seed, tw::kFloat64, wanted);
    on_each_target([&](tw::Device device) {
      if (device.is_cuda() && inputs[0].numel() > 500) return;
      for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64}) {
        const Tensors got = result_and_gradients(op, inputs, seed, tw::dtype(dtype).device(device), wanted);
        for (size_t i = 0; i < got.size(); ++i)
          REQUIRE(matches(got[i], expected[i], dtype == tw::kFloat32 ? 2e-5 : 1e-12));
      }
    });
  }
}

Tensor standard_scores(const Tensor& x, tw::IntArrayRef dims) {
  const Tensor centred = x - x.mean(dims, true);
  return centred / (centred.square().mean(dims, true) + 1e-5).sqrt();
}

}  // namespace

TEST_CASE("softmax is right along each dim, for lengths that are not multiples of the SIMD width") {
  for (const Index& sizes : {Index{3, 37, 5}, Index{17, 2, 33}, Index{1, 16, 130}}) {
    for (int64_t dim = 0; dim < 3; ++dim) {
      const OfSeveral weights = [&](const Tensors& x) { return x[0].exp() / x[0].exp().sum(dim, true); };
      const Tensors inputs = {3 * tw::randn(sizes) - 200};
      check_against(
          weights, [&](const Tensors& x) { return x[0].softmax(dim); }, inputs);
      check_against([&](const Tensors& x) { return weights(x).log(); },
                    [&](const Tensors& x) { return x[0].log_softmax(dim); }, inputs);
    }
  }
}

TEST_CASE("softmax gives a masked score no weight, and confines NaN to its row") {
  const Tensor scores =
      tw::tensor({{0., -HUGE_VAL, 0.}, {1., NAN, 2.}, {-HUGE_VAL, -HUGE_VAL, -HUGE_VAL}, {HUGE_VAL, 0., 0.}});
  const Values expected = {0.5, 0, 0.5, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN};
  on_each_target([&](tw::Device device) {
    CHECK(holds(scores.to(device).softmax(1), expected));
    CHECK(holds(scores.to(device).t().softmax(0).t(), expected));
    CHECK(holds(scores.to(device).log_softmax(1).exp(), expected, 1e-7));
  });
}

TEST_CASE("batch, group and layer norm are right for each subset of inputs that require a gradient") {
  for (const Index& sizes : {Index{5, 18, 1}, Index{3, 4, 21}, Index{2, 36, 33}}) {
    const int64_t channels = sizes[1];
    const Tensors inputs = {tw::randn(sizes) + 1, tw::randn({channels}), tw::randn({channels})};
    const auto affine = [](const Tensor& scores, const Tensors& x) {
      return scores * x[1].unsqueeze(1) + x[2].unsqueeze(1);
    };
    check_against(
        [&](const Tensors& x) {
          return affine(standard_scores(x[0], {0, 2}), x);
        },
        [](const Tensors& x) { return tw::batch_norm(x[0], x[1], x[2], {}, {}, true, 0.1, 1e-5); }, inputs);
    check_against(
        [&](const Tensors& x) {
          return affine(standard_scores(x[0].view({sizes[0], 2, -1}), 2).view(sizes), x);
        },
        [](const Tensors& x) { return tw::group_norm(x[0], 2, x[1], x[2]); }, inputs);
    check_against([&](const Tensors& x) { return affine(standard_scores(x[0], 1), x); },
                  [&](const Tensors& x) { return tw::layer_norm(x[0].mT(), {channels}, x[1], x[2]).mT(); }, inputs);
  }
}

TEST_CASE("layer_norm keeps its accuracy when the mean is large") {
  const Tensor x = tw::randint(64, {2, 5000}).to(tw::kFloat32) + 4096;
  on_each_instruction_set(
      [&] { CHECK(matches(tw::layer_norm(x, {5000}), standard_scores(x.to(tw::kFloat64), 1), 2e-5)); });
}

TEST_CASE("a norm's input and result may change in place before backward") {
  const auto residual = [](const Tensors& x) {
    const Tensor stream = x[0] * 2;
    return stream.add_(tw::layer_norm(stream, {3}).tanh_());
  };
  for (const tw::Device device : {tw::Device(tw::kCPU), best_device()})
    CHECK(
        differentiates(residual, {tw::tensor({{1., 2., 4.}, {0., -1., 3.}}, tw::dtype(tw::kFloat64).device(device))}));
}
