// argmax, prod, cumsum, cumprod, sorting, nonzero and max pooling, at sizes that take several stages.
#include <cmath>

#include "tests/cuda/cuda_test.h"

using namespace testing;

namespace {

using Function = std::function<Tensor(const Tensor&)>;

// Compares each function with the CPU's, on an input with many ties and a NaN.
void check_on_both(const Index& sizes, tw::ScalarType dtype, const std::vector<Function>& functions) {
  const Tensor x = tw::randn(sizes, tw::kFloat64).mul_(20).round_().to(dtype);
  if (x.is_floating_point()) x.view(-1).index_put_({tw::randint(x.numel(), {1})}, NAN);
  const Tensor on_device = x.to(kDevice);
  for (size_t i = 0; i < functions.size(); ++i) {
    INFO(dtype << " " << x.sizes() << ", function " << i);
    CHECK(matches(functions[i](on_device), functions[i](x)));
  }
}

}  // namespace

TEST_CASE("argmax, argmin, amin and cumsum are the CPU's, along long and short axes", "[kernels]") {
  for (const tw::ScalarType dtype : kDtypes) {
    for (const Index& sizes : std::vector<Index>{{3, 5, 2}, {2, 1100, 3}, {3, 2100, 1}, {40, 33, 1}}) {
      check_on_both(sizes, dtype,
                    {[](const Tensor& x) { return x.argmax(1); }, [](const Tensor& x) { return x.argmin(1); },
                     [](const Tensor& x) {
                       return x.amin({0, 1});
                     },
                     [](const Tensor& x) { return x.cumsum(1); }});
    }
  }
  const auto from_the_end = [](const Tensor& x) {
    const Tensor input = x.detach().requires_grad_();
    return tw::autograd::grad({input.cumsum(1)}, {input}, {x})[0];
  };
  check_on_both({2, 1100, 2}, tw::kFloat32, {from_the_end});
}

TEST_CASE("prod, its gradient and a scatter of single indices are the CPU's, along long and short axes", "[kernels]") {
  for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64}) {
    for (const Index& sizes : std::vector<Index>{{3, 5, 2}, {2, 1100, 3}}) {
      INFO(dtype << " " << sizes[1]);
      const Tensor x = tw::randn(sizes, dtype).mul_(0.05).exp_(),
                   indices = tw::randint(sizes[1], {sizes[0], 1, sizes[2]});
      x[1][4][1] = 0;
      const auto results_on = [&](tw::Device device) {
        const Tensor input = x.to(device).detach().requires_grad_(), product = input.prod(1);
        const Tensor scattered =
            tw::zeros_like(input).scatter_add(1, indices.to(device), product.detach().unsqueeze(1));
        return Tensors{product, scattered, tw::autograd::grad({product.sum()}, {input})[0]};
      };
      const Tensors expected = results_on(tw::kCPU), actual = results_on(kDevice);
      for (size_t i = 0; i < expected.size(); ++i)
        CHECK(matches(actual[i], expected[i], dtype == tw::kFloat32 ? 1e-6 : 1e-12));
    }
  }
}

TEST_CASE("cumprod is the CPU's", "[kernels]") {
  for (const tw::ScalarType dtype : {tw::kInt64, tw::kFloat32, tw::kFloat64})
    check_on_both({9, 5, 11}, dtype, {[](const Tensor& x) { return x.clamp(-2, 2).cumprod(1); }});
}

TEST_CASE("sorting, nonzero and max pooling are the CPU's", "[kernels]") {
  for (const tw::ScalarType dtype : {tw::kInt64, tw::kFloat32, tw::kFloat64}) {
    for (const Index& sizes : std::vector<Index>{{1, 1100}, {260, 3}}) {
      check_on_both(
          sizes, dtype,
          {[](const Tensor& x) { return x.argsort(); }, [](const Tensor& x) { return std::get<1>(x.topk(2)); },
           [](const Tensor& x) { return (x > 3).nonzero(); }});
    }
    if (dtype != tw::kInt64)
      check_on_both({3, 5, 6, 9}, dtype, {[](const Tensor& x) { return tw::max_pool3d(x, 3, 2, 1, 1, true); }});
  }
}

TEST_CASE("random integers and permutations are the CPU's", "[kernels]") {
  const auto draw = [](tw::Device device) {
    tw::manual_seed(6);
    return tw::cat({tw::randint(INT64_MIN, INT64_MAX, {301}, device), tw::randperm(300, device)}).cpu();
  };
  CHECK(draw(kDevice).equal(draw(tw::kCPU)));
}
