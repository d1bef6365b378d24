// What only the emulator can show or provoke.
#include "tests/cuda/cuda_test.h"
#include "tests/emulator/controls.h"

using namespace testing;

TEST_CASE("a training step never waits for the device") {
  const Tensor w = tw::ones({2, 2}, tw::device(kDevice).requires_grad(true));
  const Tensor filter = tw::ones({16, 16, 1, 1, 1}, w.options().requires_grad(true));
  tw::optim::Adam adam({w, filter});
  const auto step = [&] {
    adam.zero_grad();
    const Tensor x = tw::rand({16, 2}).cuda().index_select(0, tw::arange(16, kDevice));
    tw::conv3d(tw::linear(x, tw::linalg_solve(tw::eye(2, kDevice), w)).view({16, 1, 1, 2}), filter)[0]
        .tanh()
        .mean()
        .backward();
    adam.step();
  };
  step();
  tw::cuda::synchronize();
  const int64_t finished = emulator::finished_calls();
  step();
  CHECK(emulator::finished_calls() == finished);
  tw::cuda::synchronize();
  CHECK(emulator::finished_calls() > finished);
}

TEST_CASE("an allocation that fails is tried again with the cache released") {
  constexpr int64_t kFloatsPerMegabyte = 1 << 18;
  tw::cuda::empty_cache();
  const size_t usual = emulator::set_memory_size(size_t{80} << 20);
  tw::empty({30 * kFloatsPerMegabyte}, kDevice);
  const Tensor large = tw::empty({60 * kFloatsPerMegabyte}, kDevice);
  CHECK(FAILS("tensors hold 0.06", tw::empty({30 * kFloatsPerMegabyte}, kDevice)));
  emulator::set_memory_size(usual);
}

TEST_CASE("a plan that cuDNN refuses to run gives way to the next, and the last to our kernels") {
  const auto algorithm = [](int refusals) {
    // Another cap is another choice to make.
    const WithSettings settings({.workspace_bytes = (1 << 29) + refusals});
    emulator::refuse_cudnn_executions(refusals);
    const tw::Profiler profiler;
    CHECK(holds(tw::conv3d(tw::ones({16, 3, 3, 3}, kDevice), tw::ones({16, 16, 3, 3, 3}, kDevice)), Values(16, 432)));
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
              tw::conv3d(tw::ones({16, 3, 3, 3}, kDevice), tw::ones({16, 16, 3, 3, 3}, kDevice))));
}

TEST_CASE("a plan whose workspace does not fit gives way to one that needs none") {
  const WithSettings settings({.allow_tf32 = true, .workspace_bytes = (1 << 28) + 1});
  const Tensor x = tw::ones({2, 16, 6, 8, 8}, kDevice), w = tw::ones({16, 16, 3, 3, 3}, kDevice);
  tw::cuda::empty_cache();
  // Room for the result alone.
  const size_t usual = emulator::set_memory_size(tw::cuda::memory_stats().reserved + 40'000);
  const Tensor y = tw::conv3d(x, w);
  emulator::set_memory_size(usual);
  CHECK(holds(y[1][2][3][4][5], {16 * 27}));
}

// On the emulated clock, our kernels beat every plan at this size.
TEST_CASE("timing the candidates takes the fastest") {
  const WithSettings timed({.time_candidates = true});
  const Tensor x = tw::ones({16, 3, 3, 3}, kDevice), w = tw::ones({16, 16, 3, 3, 3}, kDevice);
  const tw::Profiler profiler;
  tw::conv3d(x, w);
  CHECK(row_of(profiler.report(), "conv3d").algorithm == "direct");
}

TEST_CASE("TF32 reaches both libraries") {
  const WithSettings fast({.allow_tf32 = true});
  const Tensor x = tw::full({2, 64, 4, 8, 8}, 1 + 0x1p-12, kDevice), w = tw::ones({64, 64, 1, 3, 3}, kDevice);
  CHECK(holds(tw::conv3d(x, w).view(-1)[0], {64 * 9}));
  CHECK(holds(x[0][0][0].mm(x[0][0][0])[0][0], {8}));
}

TEST_CASE("a report says that its times are not a GPU's") {
  const tw::Profiler profiler;
  tw::ones({2}, tw::device(kDevice).requires_grad(true)).exp().sum().backward();
  CHECK(mentions(profiler.report().text(), "cuda:0, emulator, not a GPU"));
}

TEST_CASE("depthwise kernels have a block for each of 132 multiprocessors, at 2 channels and at 432") {
  for (const Index& sizes : {Index{1, 2, 12, 56, 56}, Index{1, 432, 3, 7, 7}}) {
    const Tensor x = tw::ones(sizes, tw::device(kDevice).requires_grad(true));
    const Tensor w = tw::ones({sizes[1], 1, 3, 3, 3}, x.options().requires_grad(true));
    emulator::most_blocks_launched();
    const Tensor y = tw::conv3d(x, w, {}, 1, 1, 1, sizes[1]);
    CHECK(emulator::most_blocks_launched() >= 132);
    for (const Tensor& leaf : {x, w}) {
      tw::autograd::grad({y}, {leaf}, {x.detach()}, true);
      CHECK(emulator::most_blocks_launched() >= 132);
    }
  }
}
