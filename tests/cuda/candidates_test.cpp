// cuDNN's engines and our direct kernels, side by side on the first layers of a 3D U-Net.
#include <iostream>

#include "tests/cuda/conv_checks.h"

using namespace testing;

// This takes minutes on a GPU, and prints the times needed to tune the default choice of algorithm.
TEST_CASE("at full size every engine gives the same result", "[.][candidates]") {
  const int64_t edge = is_emulated() ? 2 : 128;
  // Small enough for every sum to be exact.
  const auto signs = [](const Index& sizes) { return tw::rand(sizes, kDevice).mul_(3).floor_().sub_(1); };
  for (const Problem& problem : unet_first_layers(edge)) {
    std::cout << ConvGeometry{problem.input, problem.filter, problem.options} << '\n';
    const Tensor x = signs(problem.input).requires_grad_(), w = signs(problem.filter).requires_grad_();
    const auto convolve = [&] { return tw::conv3d(x, w, {}, problem.options.stride, problem.options.padding); };
    const Tensor y = convolve(), seed = signs(y.sizes().vec());
    for (size_t pass = 0; pass < std::size(kForced); ++pass) {
      const auto run = [&] {
        return pass == 0 ? convolve() : tw::autograd::grad({y}, {pass == 1 ? x : w}, {seed}, true)[0];
      };
      const Tensor expected = run();
      const auto check_and_time = [&](const std::string& name) {
        tw::cuda::Settings settings;
        settings.*kForced[pass] = name;
        const WithSettings forced(settings);
        const tw::Profiler profiler;  // the profiler counts a plan's trial run as set-up
        CHECK(run().equal(expected));
        const Row row = row_of(profiler.report(), "conv3d", std::array{"", "input", "weight"}[pass]);
        std::cout << ' ' << row.algorithm << ' ' << (pass == 0 ? row.forward_ms : row.backward_ms) << " ms"
                  << std::flush;
      };
      std::cout << std::array{"  forward", "  input gradient", "  weight gradient"}[pass] << " by the rule:";
      check_and_time("");
      std::cout << "; forced:";
      for (const std::string& name : candidates_for(problem, kForced[pass], {})) {
        if (name.find('.') == std::string::npos) check_and_time(name);
      }
      std::cout << '\n';
    }
  }
}
