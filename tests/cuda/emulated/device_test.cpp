// Behaviour of the back end that only the emulator's controls can observe or provoke.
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

TEST_CASE("TF32 reaches both libraries") {
  const WithSettings fast({.allow_tf32 = true});
  const Tensor x = tw::full({2, 64, 4, 8, 8}, 1 + 0x1p-12, kDevice), w = tw::ones({64, 64, 1, 3, 3}, kDevice);
  CHECK(holds(tw::conv3d(x, w).view(-1)[0], {64 * 9}));
  CHECK(holds(x[0][0][0].mm(x[0][0][0])[0][0], {8}));
}

TEST_CASE("large matrices take turns on cuSOLVER, and batches of smaller ones go to the batched routines") {
  using Routines = std::map<std::string, int>;
  const auto routines_for = [](int64_t batch, int64_t n) {
    const Tensor a = tw::empty({batch, n, n}, kDevice);
    emulator::take_routines();
    tw::linalg_solve(a, a[0][0]);
    tw::linalg_cholesky(a);
    return emulator::take_routines();
  };
  tw::linalg_inv(tw::eye(2, kDevice));  // the device's error flag is cleared on first use
  emulator::skip_work(true);
  CHECK(routines_for(1, 8).empty());
  CHECK(routines_for(1, 9) == Routines{{"getrf", 1}, {"getrs", 1}, {"potrf", 1}});
  CHECK(routines_for(3, 511) == Routines{{"getrfBatched", 1}, {"getrsBatched", 1}, {"potrfBatched", 1}});
  CHECK(routines_for(3, 512) == Routines{{"getrf", 3}, {"getrs", 3}, {"potrfBatched", 1}});
  CHECK(routines_for(3, 2048) == Routines{{"getrf", 3}, {"getrs", 3}, {"potrf", 3}});
  CHECK(routines_for(70'000, 9) == Routines{{"getrfBatched", 2}, {"getrsBatched", 2}, {"potrfBatched", 2}});
  emulator::skip_work(false);
}

// These two use cuda:1, on which no other test starts cuSOLVER or makes a report.
TEST_CASE("cuSOLVER on a full device is an error that says so, and it starts later") {
  const tw::Device second(tw::kCUDA, 1);
  const Tensor a = 4 * tw::eye(9, second);
  tw::linalg_inv(a.slice(0, 7).slice(1, 7));
  const size_t usual = emulator::set_memory_size(1 << 20);
  CHECK(FAILS("cuSOLVER failed to start: out of memory", tw::linalg_cholesky(a)));
  emulator::set_memory_size(usual);
  CHECK(matches(tw::linalg_cholesky(a), a / 2));
}

TEST_CASE("the timer's cost on a device holds its events") {
  constexpr double kEventUs = 2000;
  const tw::Profiler profiler;
  tw::ones({2}, tw::device(tw::Device(tw::kCUDA, 1)).requires_grad(true)).exp().sum().backward();
  emulator::set_event_cost(static_cast<uint64_t>(1000 * kEventUs));
  const tw::Report report = profiler.report();
  emulator::set_event_cost(0);
  CHECK(report.ceilings.timer_us > kEventUs / 2);
  CHECK(mentions(report.text(), "timer cost"));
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
