// The CPU's convolution algorithms, against a naive reference.
#include <cmath>
#include <random>

#include "tests/ops/records/record.h"
#include "tests/support/catch.h"
#include "tests/support/reports.h"
#include "tests/support/targets.h"

using namespace testing;
using tw::autograd::grad;

namespace {

// Checks the forward pass and both gradients against the reference. Returns the names of the algorithms that ran.
Names check_convolution(const ConvGeometry& geometry) {
  INFO(geometry);
  const ConvOptions& options = geometry.options;
  const Tensors operands = {whole_numbers(geometry.input), whole_numbers(geometry.filter),
                            whole_numbers({geometry.filter[0]})};
  const ConvResults expected = convolve_plainly(geometry, operands);
  Names ran;
  on_each_instruction_set([&] {
    for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64}) {
      const Tensors leaves = {operands[0].to(dtype).detach().requires_grad_(),
                              operands[1].to(dtype).detach().requires_grad_()};
      ran = conv_algorithms_in([&] {
        const Tensor result = tw::conv3d(leaves[0], leaves[1], operands[2].to(dtype), options.stride, options.padding,
                                         options.dilation, options.groups);
        REQUIRE(matches(result, expected.output));
        const Tensors gradients = grad({result}, leaves, {expected.seed.to(dtype)});
        REQUIRE(matches(gradients[0], expected.input_gradient));
        REQUIRE(matches(gradients[1], expected.weight_gradient));
      });
    }
  });
  return ran;
}

}  // namespace

TEST_CASE("convolutions of random shapes are exact in all three passes") {
  std::mt19937 random(1);
  for (int round = 0; round < 120; ++round) {
    check_convolution(draw_convolution(random));
  }
}

TEST_CASE("convolutions are exact across output tiles and blocks of channels") {
  check_convolution({{1, 1, 2, 9, 1100}, {2, 1, 1, 3, 3}, {.stride = {1, 1, 2}, .padding = {0, 1, 1}}});
  check_convolution({{1, 2, 7, 50, 60}, {2, 2, 3, 2, 2}, {.padding = {1, 1, 0}}});
  check_convolution({{1, 21, 3, 3, 7}, {27, 21, 3, 3, 3}, {.padding = {1, 0, 0}}});
  check_convolution({{1, 64, 300, 1, 2}, {64, 1, 2, 1, 1}, {.groups = 64}});
  check_convolution({{1, 1, 2, 2, 2},
                     {1, 1, 1, 1, 1},
                     {.stride = {INT64_MAX, 1 << 30, 1}, .padding = {0, 1 << 30, 0}, .dilation = {1, 1, INT64_MAX}}});
}

TEST_CASE("convolutions are exact where the width is a multiple of the SIMD width") {
  for (const int64_t width : {64, 80, 96, 112}) {
    check_convolution({{2, 2, 2, 3, width}, {7, 2, 2, 3, 3}, {.padding = {1, 1, 1}}});
    check_convolution({{1, 3, 1, 3, 2 * width}, {2, 3, 1, 2, 2}, {.stride = {1, 1, 2}}});
  }
}

TEST_CASE("depthwise convolutions of random shapes are exact") {
  std::mt19937 random(2);
  for (int depthwise = 0, round = 0; depthwise < 200; ++round) {
    REQUIRE(round < 300);  // shapes with few outputs use other algorithms, and do not count
    if (check_convolution(draw_depthwise(random, round % 2 == 0)) == Names(3, "depthwise")) ++depthwise;
  }
}

TEST_CASE("depthwise convolutions are exact across tiles, and whichever axis they slide along") {
  const std::vector<ConvGeometry> geometries = {
      {{1, 2, 4, 80, 60}, {2, 1, 3, 3, 1}, {.padding = {1, 1, 0}, .groups = 2}},
      {{1, 2, 1, 5, 2500}, {2, 1, 1, 2, 3}, {.stride = {1, 1, 2}, .padding = {0, 1, 1}, .groups = 2}},
      {{1, 1, 1, 150, 300}, {1, 1, 1, 3, 3}, {.padding = {0, 1, 1}}},
      {{5, 2, 1, 9, 10}, {4, 1, 1, 8, 7}, {.padding = {0, 3, 3}, .groups = 2}},
      {{1, 2, 6, 9, 8}, {2, 1, 1, 9, 7}, {.padding = {0, 3, 3}, .groups = 2}},
      {{2, 3, 1, 1, 700}, {3, 1, 1, 1, 9}, {.padding = {0, 0, 4}, .dilation = {1, 1, 5}, .groups = 3}},
      {{2, 3, 1, 40, 1}, {3, 1, 1, 5, 1}, {.groups = 3}},
      {{1, 2, 20, 3, 3}, {2, 1, 17, 1, 1}, {.padding = {8, 0, 0}, .groups = 2}},
      {{1, 1, 600, 2, 3}, {1, 1, 2, 2, 2}},
      {{1, 2, 2, 2, 2}, {2, 1, 1, 1, 1}, {.stride = {3, 1, 3}, .padding = {1, 5, 1}, .groups = 2}}};
  for (const ConvGeometry& geometry : geometries) CHECK(check_convolution(geometry) == Names(3, "depthwise"));
}

TEST_CASE("depthwise convolutions of many small volumes are exact") {
  std::mt19937 random(4);
  for (int round = 0; round < 60; ++round) {
    ConvGeometry geometry = draw_depthwise(random, round % 2 == 0);
    // The interleaved kernel gives each SIMD lane a volume. Use enough for two vectors, often with a remainder.
    geometry.options.groups = geometry.input[1] = geometry.filter[0] = round % 3 == 0 ? 3 : 16 + round % 5;
    geometry.input[0] = round % 3 == 0 ? 11 : 2;
    if (geometry.input[2] * geometry.input[3] * geometry.input[4] < 150) check_convolution(geometry);
  }
}

TEST_CASE("3x3x3 depthwise filters are exact at widths around multiples of the SIMD width") {
  for (const int64_t stride : {1, 2}) {
    const ConvOptions options{.stride = {1, stride, stride}, .padding = {1, 1, 1}, .groups = 2};
    for (const int64_t width : {4, 7, 8, 9, 14, 16, 17, 31, 32, 33, 34, 49})
      check_convolution({{1 + width % 2, 2, 3 + width % 3, 1 + width % 5, width}, {2, 1, 3, 3, 3}, options});
    // This volume is large enough for its rows to be split among several tasks.
    check_convolution({{1, 2, 150, 29, 17}, {2, 1, 3, 3, 3}, options});
  }
}

TEST_CASE("conv1d and conv2d take the depthwise path, to second order") {
  const auto planar = [](const Tensors& x) { return tw::conv2d(x[0], x[1], x[2], 2, 1, 1, 2); };
  const auto linear = [](const Tensors& x) { return tw::conv1d(x[0][0], x[1].select(2, 0), x[2], 1, 1, 1, 2); };
  const Tensors operands = {tw::randn({2, 2, 2, 4}), tw::randn({4, 1, 3, 3}), tw::randn({4})};
  CHECK(differentiates(planar, operands));
  CHECK(differentiates(linear, operands));
  const tw::Profiler profiler;
  planar(operands);
  linear(operands);
  for (const char* op : {"conv1d", "conv2d"}) CHECK(row_of(profiler.report(), op).algorithm == "depthwise");
}

TEST_CASE("convolutions of random shapes with many channels are exact") {
  std::mt19937 random(3);
  for (int round = 0; round < 12; ++round) {
    ConvGeometry geometry = draw_convolution(random);
    const int64_t groups = geometry.options.groups = round % 4 == 0 ? 2 : 1;
    geometry.filter[0] = groups * (32 + 4 * round + round % 3);
    geometry.filter[1] = round % 3 == 0 ? 3 : 32 + round;
    geometry.input[1] = groups * geometry.filter[1];
    geometry.input[0] = round < 3 ? 2 : 1;
    // Up to 16 positions would be left to im2col.
    const ConvOptions& o = geometry.options;
    const Tensor y =
        tw::conv3d(tw::zeros(geometry.input), tw::zeros(geometry.filter), {}, o.stride, o.padding, o.dilation, groups);
    geometry.input[0] *= 1 + 16 / y.select(1, 0).numel();
    CHECK(check_convolution(geometry) == Names{"packed", round % 3 == 0 ? "direct" : "packed", "packed"});
  }
}

TEST_CASE("convolutions with many weights and few positions are exact") {
  const std::vector<ConvGeometry> geometries = {
      {{3, 5, 1, 6, 5}, {192, 5, 1, 3, 3}, {.stride = {1, 2, 2}, .padding = {0, 1, 1}}},
      {{2, 3, 3, 4, 5}, {194, 3, 2, 3, 2}, {.stride = {2, 1, 3}, .padding = {1, 2, 0}, .dilation = {1, 2, 1}}},
      {{1, 3, 2, 2, 3}, {17, 3, 3, 3, 3}, {.padding = {1, 1, 1}}},
      {{2, 7, 1, 5, 5}, {193, 7, 1, 1, 1}, {.stride = {1, 2, 2}}}};
  for (const ConvGeometry& geometry : geometries) CHECK(check_convolution(geometry) == Names(3, "im2col"));
}

TEST_CASE("patches that do not overlap run as one matrix product") {
  const Names ran =
      check_convolution({{3, 3, 1, 21, 30}, {33, 3, 1, 4, 5}, {.stride = {1, 4, 6}, .padding = {0, 1, 0}}});
  CHECK(ran[0] == "im2col");
  CHECK(ran[2] == "im2col");
}

TEST_CASE("a 1x1x1 convolution is a matrix product") {
  CHECK(std::ranges::count(check_convolution({{2, 6, 3, 9, 11}, {2, 6, 1, 1, 1}}), "product") == 2);
  CHECK(check_convolution({{2, 18, 3, 19, 20}, {16, 9, 1, 1, 1}, {.groups = 2}}) == Names(3, "product"));
  CHECK(check_convolution({{1, 270, 1, 1, 3}, {200, 270, 1, 1, 1}}) == Names(3, "product"));
}

TEST_CASE("a window as large as the input runs as a matrix product or a sum") {
  CHECK(check_convolution({{2, 4, 1, 16, 17}, {6, 2, 1, 16, 17}, {.groups = 2}}) == Names(3, "tiles"));
  CHECK(check_convolution({{9, 6, 1, 1, 1}, {6, 6, 3, 3, 3}, {.padding = {1, 1, 1}}}) == Names(3, "tiles"));
  const Tensor x = tw::ones({1, 2, 100, 100}, tw::requires_grad());
  const tw::Profiler profiler;
  const Tensor gradient = grad({tw::avg_pool2d(x, 100).sum()}, {x})[0];
  CHECK(matches(gradient, tw::full_like(x, 1e-4), 1e-9));
  CHECK(row_of(profiler.report(), "avg_pool2d", "input").flops == 2 * 2);
}

TEST_CASE("the input gradient of large non-overlapping patches runs as a pointwise convolution") {
  CHECK(check_convolution({{2, 3, 1, 10, 15}, {4, 3, 1, 5, 5}, {.stride = {1, 5, 5}}})[1] == "product");
  CHECK(check_convolution({{2, 2, 1, 6, 20}, {4, 2, 1, 1, 20}})[1] == "product");
}

TEST_CASE("dilated taps that fall only on padding cost no memory") {
  constexpr int64_t kFar = int64_t{1} << 40;
  check_convolution({{1, 2, 2, 4, 4},
                     {2, 2, 3, 3, 5},
                     {.stride = {1, 2, 1}, .padding = {kFar, kFar + 1, 2 * kFar}, .dilation = {kFar, kFar, kFar}}});
  const Tensor x = whole_numbers({1, 1, 4}), w = tw::arange(1., 4., tw::kFloat64).view({1, 1, 3});
  CHECK(matches(tw::conv_transpose1d(x, w, {}, 1, kFar, 0, 1, kFar), 2 * x));
}

TEST_CASE("an infinite voxel affects only the gradients of the weights that multiply it") {
  on_each_instruction_set([] {
    for (const int64_t channels : {1, 2, 32}) {
      const Tensor x = tw::ones({1, 1, 1, 3, 3}), w = tw::ones({channels, 1, 1, 2, 2}, tw::requires_grad());
      x.view({3, 3})[1][0] = HUGE_VAL;
      const Tensor y = tw::conv3d(x, w);
      CHECK(holds(y[0][-1], {HUGE_VAL, 4, HUGE_VAL, 4}));
      CHECK(holds(grad({y.sum()}, {w})[0][-1], {HUGE_VAL, 4, HUGE_VAL, 4}));
    }
    for (const int64_t stride : {1, 2}) {
      const Tensor x = tw::ones({1, 1, 3, 4, 28}), w = tw::ones({1, 1, 3, 3, 3}, tw::requires_grad());
      x[0][0][0][3][27] = HUGE_VAL;
      const Tensor is_met =
          grad({tw::conv3d(x, w, {}, {1, stride, stride}, 1).sum()}, {w})[0].isfinite().logical_not().view({3, 3, 3});
      CHECK(is_met.slice(0, 0, 2).slice(1, stride).slice(2, stride).all().item<bool>());
      CHECK(is_met.sum().item<int64_t>() == (stride == 1 ? 8 : 2));
    }
  });
}
