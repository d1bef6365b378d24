// The choice of a plan when cuDNN fails or the device runs out of memory.
#include "tests/cuda/conv_checks.h"
#include "tests/emulator/controls.h"

using namespace testing;

TEST_CASE("a plan that cuDNN refuses to run gives way to the next, and the last to our kernels") {
  const auto algorithm = [](int refusals) {
    // A different workspace cap bypasses the cache of choices.
    const WithSettings settings({.workspace_bytes = (1 << 29) + refusals});
    emulator::refuse_cudnn_executions(refusals);
    const tw::Profiler profiler;
    CHECK(holds(tw::conv3d(tw::ones({16, 3, 3, 4}, kDevice), tw::ones({16, 16, 3, 3, 3}, kDevice)), Values(32, 432)));
    emulator::refuse_cudnn_executions(0);
    return row_of(profiler.report(), "conv3d").algorithm;
  };
  const std::string first = algorithm(0), second = algorithm(1);
  CHECK(second.starts_with("cudnn:"));
  CHECK(second != first);
  CHECK(algorithm(1000) == "direct");

  const WithSettings chosen_before({.workspace_bytes = 1 << 29});
  emulator::refuse_cudnn_executions(1);
  CHECK(FAILS("cuDNN failed to run the plan " + first,
              tw::conv3d(tw::ones({16, 3, 3, 4}, kDevice), tw::ones({16, 16, 3, 3, 3}, kDevice))));
}

TEST_CASE("a plan whose workspace does not fit gives way to one that needs none") {
  const WithSettings settings({.allow_tf32 = true, .workspace_bytes = (1 << 28) + 1});
  const Tensor x = tw::ones({2, 16, 6, 8, 8}, kDevice), w = tw::ones({16, 16, 3, 3, 3}, kDevice);
  tw::cuda::empty_cache();
  // Room for the result alone.
  const size_t usual = emulator::set_memory_size(emulator::used_memory() + 40'000);
  const Tensor y = tw::conv3d(x, w);
  emulator::set_memory_size(usual);
  CHECK(holds(y[1][2][3][4][5], {16 * 27}));
}

// On the emulated clock, our kernels beat every plan at this size.
TEST_CASE("timing the candidates takes the fastest") {
  const WithSettings timed({.time_candidates = true});
  const Tensor x = tw::ones({16, 3, 3, 4}, kDevice), w = tw::ones({16, 16, 3, 3, 3}, kDevice);
  const tw::Profiler profiler;
  tw::conv3d(x, w);
  CHECK(row_of(profiler.report(), "conv3d").algorithm == "direct");
}

TEST_CASE("a plan that was chosen while there was room is split once the device has filled up") {
  const WithSettings settings({.allow_tf32 = true, .workspace_bytes = (1 << 28) + 2});
  const Tensor x = tw::ones({6, 16, 6, 8, 8}, kDevice), w = tw::ones({16, 16, 3, 3, 3}, kDevice);
  const auto algorithm = [&] {
    const tw::Profiler profiler;
    CHECK(holds(tw::conv3d(x, w)[5][2][3][4][5], {16 * 27}));
    return row_of(profiler.report(), "conv3d").algorithm;
  };
  const std::string with_room = algorithm();
  tw::cuda::empty_cache();
  const size_t usual = emulator::set_memory_size(emulator::used_memory() + 200'000);
  const std::string without = algorithm();
  emulator::set_memory_size(usual);
  INFO(with_room << ", then " << without);
  CHECK(without.starts_with(with_room + "/"));
}

TEST_CASE("the buggy versions of cuDNN do no 3D convolution on tensor cores") {
  const auto [version, is_buggy] = GENERATE(std::pair(90701, false), std::pair(90800, true), std::pair(91002, true),
                                            std::pair(91501, true), std::pair(91600, false));
  INFO(version);
  emulator::fake_cudnn_version(version);
  // A different workspace cap bypasses the cache of choices.
  tw::cuda::Settings settings{.allow_tf32 = true, .workspace_bytes = (1 << 29) + version};
  const WithSettings fast(settings);
  const auto uses_tensor_cores = [](const Problem& problem) {
    emulator::take_routines();
    CHECK(all_start_with(check_passes(problem), "cudnn:"));
    return emulator::take_routines().contains("tensor cores");
  };
  CHECK(uses_tensor_cores(wide()) != is_buggy);
  CHECK(uses_tensor_cores({{2, 64, 1, 8, 8}, {64, 64, 1, 3, 3}}));
  if (version == 91002) {
    const WithSettings forced({.allow_tf32 = true, .conv_forward = "cudnn:67"});
    CHECK(FAILS("cuDNN 9.10 gets some 3D convolutions wrong on tensor cores",
                tw::conv3d(tw::ones({16, 3, 3, 4}, kDevice), tw::ones({16, 16, 3, 3, 3}, kDevice))));
  }
  emulator::fake_cudnn_version(0);
}
