// Winograd's method: its results, its error, and the values that it leaves to the direct method.
#include <cmath>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/reports.h"
#include "tests/support/targets.h"

using namespace testing;

namespace {

struct Layer3x3 {
  Index input, filter, padding = {1, 1, 1};
  int64_t depth_stride = 1;

  // The output, and the gradients of the input and the weight.
  Tensors passes(const Tensors& operands, tw::ScalarType dtype, Names* algorithms = nullptr) const {
    const Tensors leaves = {operands[0].to(dtype).detach().requires_grad_(),
                            operands[1].to(dtype).detach().requires_grad_()};
    Tensors results;
    const auto run = [&] {
      const Tensor y = tw::conv3d(leaves[0], leaves[1], operands[2].to(dtype), {depth_stride, 1, 1}, padding);
      results = tw::autograd::grad({y}, leaves, {operands[3].to(dtype)});
      results.insert(results.begin(), y.detach());
    };
    if (algorithms != nullptr) *algorithms = conv_algorithms_in(run);
    if (algorithms == nullptr) run();
    return results;
  }

  // The input, the weight, the bias and the output's gradient.
  Tensors operands(const std::function<Tensor(const Index&)>& draw) const {
    Index output = {input[0], filter[0]};
    for (int axis = 0; axis < 3; ++axis)
      output.push_back((input[2 + axis] + 2 * padding[axis] - filter[2 + axis]) / (axis == 0 ? depth_stride : 1) + 1);
    return {draw(input), draw(filter), draw({filter[0]}), draw(output)};
  }
};

Tensor normal_numbers(const Index& sizes) { return tw::randn(sizes); }

double largest_error(const Tensor& got, const Tensor& exact) { return (got - exact).abs().max().item<double>(); }

}  // namespace

// Float64 never takes this method, and convolution_test.cpp checks it against plain sums.
TEST_CASE("Winograd's method is exact on whole numbers") {
  const std::vector<Layer3x3> layers = {{{1, 16, 5, 30, 64}, {16, 16, 3, 3, 3}},
                                        {{1, 9, 7, 37, 61}, {11, 9, 3, 3, 3}},
                                        {{5, 40, 1, 23, 29}, {70, 40, 1, 3, 3}, {0, 1, 1}},
                                        {{3, 100, 1, 14, 15}, {130, 100, 1, 3, 3}, {0, 0, 2}},
                                        {{1, 24, 3, 20, 31}, {24, 24, 5, 3, 3}, {4, 3, 0}},
                                        {{2, 24, 2, 31, 30}, {25, 24, 2, 3, 3}, {3, 1, 1}}};
  for (const Layer3x3& layer : layers) {
    INFO(tw::IntArrayRef(layer.input));
    const Tensors operands = layer.operands([](const Index& sizes) { return whole_numbers(sizes); });
    const Tensors expected = layer.passes(operands, tw::kFloat64);
    on_each_instruction_set([&] {
      Names ran;
      const Tensors results = layer.passes(operands, tw::kFloat32, &ran);
      CHECK(ran == Names(3, "winograd"));
      for (size_t pass = 0; pass < 3; ++pass) CHECK(largest_error(results[pass], expected[pass]) == 0);
    });
  }
}

TEST_CASE("Winograd's method takes a stride in depth") {
  const Layer3x3 layer{{1, 24, 8, 30, 32}, {24, 24, 3, 3, 3}, {1, 1, 1}, 2};
  const Tensors operands = layer.operands([](const Index& sizes) { return whole_numbers(sizes); });
  Names ran;
  const Tensors expected = layer.passes(operands, tw::kFloat64), results = layer.passes(operands, tw::kFloat32, &ran);
  CHECK(ran == Names{"winograd", "direct", "winograd"});
  for (size_t pass = 0; pass < 3; ++pass) CHECK(largest_error(results[pass], expected[pass]) == 0);
}

TEST_CASE("the error of Winograd's method is within 4 times the direct method's") {
  const Layer3x3 layer = GENERATE(Layer3x3{{1, 8, 12, 40, 64}, {8, 8, 3, 3, 3}},
                                  Layer3x3{{7, 127, 1, 4, 32}, {30, 127, 1, 3, 3}, {0, 1, 1}},
                                  Layer3x3{{2, 64, 1, 30, 32}, {64, 64, 1, 3, 3}, {0, 1, 1}});
  const double mean = GENERATE(0.0, 100.0);
  tw::manual_seed(1);
  Tensors operands = layer.operands(normal_numbers);
  operands[0] += mean;
  const Tensors exact = layer.passes(operands, tw::kFloat64);
  // Two equal groups do the same sums, and Winograd's method does not take groups.
  const Tensors twice = {operands[0].repeat({1, 2, 1, 1, 1}).requires_grad_(),
                         operands[1].repeat({2, 1, 1, 1, 1}).requires_grad_()};
  on_each_instruction_set([&] {
    Names ran;
    const Tensors results = layer.passes(operands, tw::kFloat32, &ran);
    REQUIRE(ran == Names(3, "winograd"));
    const Tensor y = tw::conv3d(twice[0], twice[1], operands[2].repeat({2}), 1, layer.padding, 1, 2);
    const Tensors gradients = tw::autograd::grad({y}, twice, {operands[3].repeat({1, 2, 1, 1, 1})});
    const Tensors direct = {y.chunk(2, 1)[0], gradients[0].chunk(2, 1)[0], gradients[1].chunk(2, 0)[0]};
    for (size_t pass = 0; pass < 3; ++pass) {
      INFO("pass " << pass << ", mean " << mean);
      CHECK(largest_error(results[pass], exact[pass]) <= 4 * largest_error(direct[pass], exact[pass]));
    }
  });
}

TEST_CASE("a large pixel at the border, which meets only small taps, costs no precision") {
  const Layer3x3 layer{{4, 32, 1, 32, 32}, {32, 32, 1, 3, 3}, {0, 1, 1}};
  const Tensors operands = layer.operands(normal_numbers);
  operands[0].select(4, 0).select(3, 0).fill_(1e6);
  operands[1].slice(3, 0, 2).slice(4, 0, 2).mul_(1e-4);
  const Tensor exact = layer.passes(operands, tw::kFloat64)[0];
  CHECK(largest_error(layer.passes(operands, tw::kFloat32)[0], exact) < 1e-5 * exact.abs().max().item<double>());
}

TEST_CASE("infinities and NaN reach only the results that they reach by the direct method") {
  const Layer3x3 layer{{1, 16, 3, 30, 64}, {16, 16, 3, 3, 3}};
  const size_t operand = GENERATE(0, 1, 3);
  const double value = GENERATE(HUGE_VAL, NAN);
  const Tensors operands = layer.operands([](const Index& sizes) { return whole_numbers(sizes).abs() + 1; });
  operands[operand].view(-1)[operands[operand].numel() / 2 + 13] = value;
  const Tensors expected = layer.passes(operands, tw::kFloat64), results = layer.passes(operands, tw::kFloat32);
  for (size_t pass = 0; pass < 3; ++pass)
    CHECK(results[pass].nan_to_num(-1, -2).equal(expected[pass].nan_to_num(-1, -2).to(tw::kFloat32)));
}

TEST_CASE("a sum that overflows only in Winograd's transforms stays finite") {
  const Tensor y = tw::conv3d(tw::full({1, 16, 3, 30, 64}, 0x1p127), tw::full({16, 16, 3, 3, 3}, 0x1p-127));
  CHECK(y.equal(tw::full_like(y, 16 * 27)));
}

TEST_CASE("the pixels that a filter masks have no effect at all") {
  const Layer3x3 layer{{2, 32, 1, 30, 32}, {32, 32, 1, 3, 3}, {0, 1, 1}};
  const Tensors operands = layer.operands(normal_numbers);
  operands[1].view({-1, 9}).slice(1, 5).zero_();
  operands[3].view({-1, 30 * 32}).slice(1, 400).zero_();
  const Tensors before = layer.passes(operands, tw::kFloat32);
  CHECK(!before[1].view({-1, 30 * 32}).slice(1, 400).any().item<bool>());
  operands[0].view({-1, 30 * 32}).slice(1, 400).normal_();
  const Tensor change = layer.passes(operands, tw::kFloat32)[0] - before[0];
  CHECK(!change.view({-1, 30 * 32}).slice(1, 0, 400).any().item<bool>());
}

TEST_CASE("Winograd's method gives the same bits on any number of threads") {
  const Layer3x3 layer =
      GENERATE(Layer3x3{{1, 8, 20, 40, 64}, {8, 8, 3, 3, 3}}, Layer3x3{{1, 20, 6, 30, 34}, {70, 20, 3, 3, 3}},
               Layer3x3{{4, 128, 1, 14, 16}, {128, 128, 1, 3, 3}, {0, 1, 1}});
  const Tensors operands = layer.operands(normal_numbers);
  const int usual = tw::get_num_threads();
  Names ran;
  const Tensors expected = layer.passes(operands, tw::kFloat32, &ran);
  CHECK(ran == Names(3, "winograd"));
  for (const int threads : {1, 5, 64, 200}) {
    tw::set_num_threads(threads);
    const Tensors results = layer.passes(operands, tw::kFloat32);
    for (size_t pass = 0; pass < 3; ++pass) CHECK(results[pass].equal(expected[pass]));
  }
  tw::set_num_threads(usual);
}

TEST_CASE("the roofline counts only the products of Winograd's method") {
  const Layer3x3 layer{{2, 64, 1, 30, 32}, {64, 64, 1, 3, 3}, {0, 1, 1}};
  const Tensors operands = layer.operands(normal_numbers);
  const tw::Profiler profiler;
  layer.passes(operands, tw::kFloat32);
  const tw::Report report = profiler.report();
  const Row row = row_of(report, "conv3d", "input");
  CHECK(row.flops == 2 * operands[3].numel() * 64 * 9);
  CHECK(std::abs(row.roof_ms / (1e3 * row.flops * 16 / 36 / report.ceilings.float_flops) - 1) < 1e-6);
}
