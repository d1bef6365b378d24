// Grid sampling and resizing, at sizes that take several blocks.
#include "tests/cuda/cuda_test.h"

using namespace testing;

namespace {

// Compares the result, and the gradient of each input, with the CPU's.
void check_with_gradients(const Tensors& inputs, const std::function<Tensor(const Tensors&)>& function) {
  const Tensor weights = tw::randn_like(function(inputs));
  const auto results_on = [&](tw::Device device) {
    Tensors leaves;
    for (const Tensor& input : inputs) leaves.push_back(input.to(device).detach().requires_grad_());
    const Tensor out = function(leaves);
    Tensors results = tw::autograd::grad({out}, leaves, {weights.to(device)});
    results.push_back(out);
    return results;
  };
  const Tensors expected = results_on(tw::kCPU), actual = results_on(kDevice);
  for (size_t i = 0; i < expected.size(); ++i)
    CHECK(matches(actual[i], expected[i], weights.dtype() == tw::kFloat32 ? 2e-5 : 1e-12));
}

}  // namespace

TEST_CASE("grid sampling is the CPU's, with every filter and padding", "[kernels]") {
  const int64_t mode = GENERATE(range(0, 3)), padding = GENERATE(range(0, 3));
  for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64}) {
    INFO(dtype << ", mode " << mode << ", padding " << padding);
    // Rounding cannot move these coordinates into another cell, however the device contracts its arithmetic.
    const auto grid = [&](const Index& sizes) { return (tw::randint(-96, 96, sizes).to(dtype) + 0.37) / 64; };
    const auto sample = [&](const Tensors& in) { return tw::grid_sampler(in[0], in[1], mode, padding); };
    check_with_gradients({tw::randn({2, 3, 6, 7}, dtype), grid({2, 9, 11, 2})}, sample);
    if (mode != tw::Interpolation::Bicubic)
      check_with_gradients({tw::randn({2, 2, 4, 5, 6}, dtype), grid({2, 3, 5, 7, 3})}, sample);
  }
}

TEST_CASE("resizing is the CPU's, up and down", "[kernels]") {
  for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64}) {
    INFO(dtype);
    const Tensor x = tw::randn({2, 2, 9, 8}, dtype);
    check_with_gradients({x}, [](const Tensors& in) { return tw::upsample_nearest2d(in[0], {4, 19}); });
    check_with_gradients({x}, [](const Tensors& in) { return tw::upsample_bilinear2d(in[0], {260, 5}, true); });
    check_with_gradients({x}, [](const Tensors& in) { return tw::upsample_bicubic2d(in[0], {4, 19}, false); });
    check_with_gradients({x}, [](const Tensors& in) { return tw::adaptive_avg_pool2d(in[0], {4, 11}); });
  }
}
