// Grid sampling at coordinates far outside the input, and on inputs large enough for threads.
#include <cmath>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/targets.h"

using namespace testing;
namespace Padding = tw::Padding;

TEST_CASE("huge coordinates sample the padding, and NaN harms only its own point") {
  const int64_t mode = GENERATE(as<int64_t>(), tw::Interpolation::Linear, tw::Interpolation::Nearest,
                                tw::Interpolation::Bicubic),
                axes = GENERATE(2, 3);
  if (mode == tw::Interpolation::Bicubic && axes == 3) return;
  const Tensor ramp = leaf({1, 2, 3}), far = leaf({-1e30, -3e9, 3e9, 1e30, 0, -HUGE_VAL, HUGE_VAL, NAN});
  on_each_target([&](tw::Device device) {
    const tw::TensorOptions options = tw::dtype(tw::kFloat32).device(device);
    const Tensor x = ramp.to(options).expand(axes == 2 ? Index{1, 1, 3, 3} : Index{1, 1, 3, 3, 3}),
                 grid = tw::pad(far.to(options).unsqueeze(1), {0, axes - 1})
                            .view(axes == 2 ? Index{1, 1, 8, 2} : Index{1, 1, 1, 8, 3});
    const auto sampled = [&](int64_t padding) { return tw::grid_sampler(x, grid, mode, padding, true).flatten(); };
    CHECK(holds(sampled(Padding::Zeros).slice(0, 0, 5), {0, 0, 0, 0, 2}, 1e-6));
    CHECK(holds(sampled(Padding::Border).slice(0, 0, 5), {1, 1, 3, 3, 2}, 1e-6));
    CHECK(holds(sampled(Padding::Reflection).slice(0, 0, 5).clamp(1, 3),
                to_array(sampled(Padding::Reflection).slice(0, 0, 5)).values, 1e-6));
    // The sanitizers watch the accesses of backward.
    for (const int64_t padding : {Padding::Zeros, Padding::Border, Padding::Reflection})
      CHECK(holds(tw::autograd::grad({sampled(padding).sum()}, {ramp, far}, {}, true)[1].slice(0, 0, 5).isfinite(),
                  Values(5, 1)));
  });
}

TEST_CASE("linear sampling in vectors agrees with float64, inside the input and around it") {
  const Index sizes = GENERATE(Index{2, 11, 9, 5}, Index{1, 3, 2, 2}, Index{2, 9, 3, 5, 9});
  const int64_t padding = GENERATE(as<int64_t>(), Padding::Zeros, Padding::Border);
  tw::manual_seed(0);
  // The coordinates are multiples of 1/8, so that float32 is exact.
  const Index points = sizes.size() == 4 ? Index{sizes[0], 7, 29, 2} : Index{sizes[0], 1, 7, 29, 3};
  const Tensor x = whole_numbers(sizes), grid = tw::randint(-10, 11, points, tw::kFloat64) / 8;
  const auto results_in = [&](tw::ScalarType dtype) {
    const Tensor moved = grid.to(dtype).detach().requires_grad_();
    const Tensor out = tw::grid_sampler(x.to(dtype), moved, tw::Interpolation::Linear, padding, true);
    return tw::cat({out.flatten(), tw::autograd::grad({out}, {moved}, {out.detach().round()})[0].flatten()});
  };
  const Tensor expected = results_in(tw::kFloat64);
  on_each_instruction_set([&] { CHECK(matches(results_in(tw::kFloat32), expected)); });
}

TEST_CASE("the gradients of sampling are the same on any number of threads") {
  tw::manual_seed(0);
  const Tensor x = tw::randn({1, 2, 20, 21, 22}, tw::requires_grad()),
               grid = (tw::randn({1, 40, 41, 42, 3}) * 0.5).requires_grad_();
  const int64_t padding = GENERATE(as<int64_t>(), Padding::Zeros, Padding::Reflection);
  const int threads = tw::get_num_threads();
  const auto gradients_on = [&](int count) {
    tw::set_num_threads(count);
    const Tensor loss =
        (tw::grid_sampler(x, grid, tw::Interpolation::Linear, padding) *
         tw::upsample_trilinear3d(x, {40, 41, 42}, false))
            .sum() +
        tw::grid_sampler(x.flatten(2, 3), grid.flatten(1, 2).slice(3, 1), tw::Interpolation::Bicubic, padding).sum();
    const Tensors gradients = tw::autograd::grad({loss}, {x, grid});
    return tw::cat({gradients[0].flatten(), gradients[1].flatten()});
  };
  const Tensor serial = gradients_on(1);
  for (const int count : {2, 5}) CHECK(gradients_on(count).equal(serial));
  tw::set_num_threads(threads);
}
