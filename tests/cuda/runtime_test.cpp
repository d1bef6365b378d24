// Streams, memory and copies.
#include <cuda_runtime_api.h>

#include <thread>

#include "cuda/runtime/shared_library.h"
#include "cuda/runtime/staging.h"
#include "tests/cuda/cuda_test.h"

using namespace testing;

TEST_CASE("devices do not mix, but for a scalar on the CPU") {
  const Tensor host = tw::ones({2, 2}), on_device = host.cuda();
  CHECK(FAILS("different devices, cpu and cuda:0; move one with to()", host + on_device));
  CHECK(FAILS("different devices", host.mm(on_device)));
  CHECK(FAILS("different devices", tw::cat({host, on_device})));
  CHECK(FAILS("different devices", tw::conv3d(on_device.view({1, 1, 2, 2}), host.view({1, 1, 1, 2, 2}))));
  CHECK(FAILS("different devices", on_device.index_select(0, tw::arange(1))));
  CHECK(FAILS("different devices", host[0][0].add_(on_device[0][0])));
  CHECK(holds(on_device + host[0][0], {2, 2, 2, 2}));
  CHECK(FAILS("there is no device cuda:99; the last is", tw::cuda::synchronize(99)));
  CHECK(FAILS("there is no device cuda:-2", tw::cuda::memory_stats(-2)));

  std::ostringstream text;
  text << tw::tensor(true, kDevice);
  CHECK(text.str() == "true\nbool [] on cuda:0");
}

TEST_CASE("a copy to the device has a gradient, and serves every step") {
  const Tensor parameter = leaf({1, 2}), copy = parameter.to(kDevice, tw::kFloat32);
  for (int step = 0; step < 2; ++step) copy.square().cpu().sum().backward();
  CHECK(parameter.grad().is_cpu());
  CHECK(holds(parameter.grad(), {4, 8}));
}

TEST_CASE("copies go round the staging ring, and leave the source free at once") {
  constexpr auto kPerBuffer = static_cast<int64_t>(tw::detail::gpu::StagingRing::kBufferBytes / sizeof(int32_t));
  Tensors copies;
  const Index counts = {5 * kPerBuffer + 3, 1, kPerBuffer, kPerBuffer - 1, 7, kPerBuffer / 2 + 1, kPerBuffer / 2 + 1};
  for (const int64_t count : counts) {
    const Tensor source = tw::arange(count, 2 * count, tw::kInt32);
    copies.push_back(source.cuda());
    source.zero_();
  }
  for (size_t i = 0; i < counts.size(); ++i)
    CHECK(copies[i].cpu().equal(tw::arange(counts[i], 2 * counts[i], tw::kInt32)));
}

TEST_CASE("the user's stream takes over in order, for our kernels and for the libraries") {
  cudaStream_t own = tw::cuda::stream(), theirs = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&theirs, cudaStreamNonBlocking) == cudaSuccess);
  const Tensor x = tw::zeros({1, 16, 1, 1, 16}, kDevice), w = tw::ones({16, 16, 1, 1, 1}, kDevice);
  const auto step = [&] {
    spin(tw::cuda::stream(), 5);
    add_one(tw::cuda::stream(), x.data_ptr<float>(), 256);
    return tw::linalg_solve(tw::eye(16, kDevice), tw::conv3d(x, w).view({16, 16}).mm(w.view({16, 16}))).mean();
  };
  Tensors results = {step()};
  for (cudaStream_t next : {theirs, cudaStream_t{}, own}) {
    tw::cuda::set_stream(next);
    CHECK(tw::cuda::stream() == next);
    results.push_back(step());
  }
  CHECK(holds(tw::stack(results), {256, 512, 768, 1024}));
  CHECK(cudaStreamDestroy(theirs) == cudaSuccess);
  CHECK(FAILS("all threads share the stream", tw::cuda::set_stream(cudaStreamPerThread)));
}

TEST_CASE("a kernel on CUDA's default stream is in order with ours") {
  spin(tw::cuda::stream(), 5);
  const Tensor x = tw::full({3}, 2., kDevice);
  add_one(nullptr, x.data_ptr<float>(), 3);
  CHECK(holds(x * 2, {6, 6, 6}));
}

TEST_CASE("from_blob wraps device memory, and frees it only after the work that uses it") {
  void* memory = nullptr;
  REQUIRE(cudaMalloc(&memory, 3 * sizeof(float)) == cudaSuccess);
  bool freed = false;
  const Tensor doubled = tw::from_blob(
                             memory, {3}, [&](void* data) { freed = cudaFree(data) == cudaSuccess; }, kDevice)
                             .fill_(4) *
                         2;
  CHECK(freed);
  CHECK(holds(doubled, {8, 8, 8}));
  float on_host = 0;
  CHECK(FAILS("the pointer is to host memory", tw::from_blob(&on_host, {1}, kDevice)));
}

TEST_CASE("pinned host memory serves as a device tensor") {
  void* memory = nullptr;
  REQUIRE(cudaHostAlloc(&memory, 2 * sizeof(float), cudaHostAllocMapped) == cudaSuccess);
  const Tensor pinned = tw::from_blob(memory, {2}, kDevice);
  pinned.copy_(tw::tensor({1.F, 2.F}));
  CHECK(holds(pinned.mul_(3).cpu(), {3, 6}));
  if (tw::cuda::device_count() > 1) CHECK(holds(pinned.to(tw::Device(tw::kCUDA, 1)), {3, 6}));
}

TEST_CASE("memory is counted, kept for reuse, and given back on request") {
  constexpr int64_t kBytes = int64_t{128} << 20;
  tw::cuda::empty_cache();
  tw::cuda::reset_peak_memory();
  const tw::cuda::MemoryStats before = tw::cuda::memory_stats();
  CHECK(before.peak_allocated == before.allocated);
  {
    const Tensor block = tw::empty({kBytes / 4}, kDevice);
    CHECK(tw::cuda::memory_stats().allocated == before.allocated + kBytes);
  }
  tw::cuda::synchronize();
  const tw::cuda::MemoryStats after = tw::cuda::memory_stats();
  CHECK(after.allocated == before.allocated);
  CHECK(after.peak_allocated == before.allocated + kBytes);
  CHECK(after.reserved >= kBytes);
  tw::cuda::empty_cache();
  CHECK(tw::cuda::memory_stats().reserved <= after.reserved - kBytes / 2);
}

TEST_CASE("exhausted memory is an error that leaves the device usable") {
  const int64_t before = tw::cuda::memory_stats().allocated;
  CHECK(FAILS("on cuda:0: out of memory, also with the cache released", tw::empty({int64_t{1} << 38}, kDevice)));
  CHECK(tw::cuda::memory_stats().allocated == before);
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK(holds(tw::ones({2}, kDevice).sum(), {2}));
}

TEST_CASE("a library that is missing or too old is named") {
  using tw::detail::gpu::SharedLibrary;
  const auto error_of = [](const char* path, const char* soname) -> std::string {
    try {
      SharedLibrary(path, soname).find<void()>("cusolverDnCreate");
    } catch (const tw::Error& error) {
      return error.what();
    }
    return "";
  };
  const std::string missing = error_of("/moved/libnone.so.1", "libnone.so.1");
  CHECK(mentions(missing, "cannot load libnone.so.1"));
  CHECK(mentions(missing, "add its folder to LD_LIBRARY_PATH; the build found it at /moved/libnone.so.1"));
  CHECK(mentions(error_of("/moved/libm.so.6", "libm.so.6"), "libm.so.6 lacks cusolverDnCreate"));
}

TEST_CASE("threads train on one device at the same time") {
  const Tensor w = tw::ones({4, 4}, tw::dtype(tw::kFloat64).device(kDevice).requires_grad(true));
  std::vector<std::thread> threads;
  Values losses(4);
  threads.reserve(losses.size());
  for (double& loss : losses) {
    threads.emplace_back([&] {
      const tw::Profiler profiler;
      for (int step = 0; step < 25; ++step) {
        const Tensor result = tw::ones({1, 4}, tw::kFloat64).cuda().mm(w).sum();
        result.backward();
        loss += result.item<double>();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(losses == Values(4, 400));
  CHECK(holds(w.grad(), Values(16, 100)));
}

TEST_CASE("a second device works beside the first, and the user's current device stays", "[second_device]") {
  if (tw::cuda::device_count() < 2) {
    WARN("SKIPPED: there is only one device.");
    return;
  }
  const tw::Device second(tw::kCUDA, 1);
  const auto loss_of = [](const Tensor& y) {
    return tw::conv3d(y.view({16, 1, 1, 16}), y.view({16, 16, 1, 1, 1})).view({16, 16}).mm(y.detach()).sin().sum();
  };
  const Tensor on_host = (tw::randn({16, 16}, tw::kFloat64) / 8).requires_grad_();
  loss_of(on_host * 3).backward();

  // The library must put back the current device after work on the other one.
  const auto stays_current = [](int device) {
    int current = -1;
    return cudaGetDevice(&current) == cudaSuccess && current == device;
  };
  const tw::Profiler profiler;
  Tensor x, on_second;
  for (const int current : {1, 0}) {
    REQUIRE(cudaSetDevice(current) == cudaSuccess);
    x = on_host.detach().to(tw::Device(tw::kCUDA, 0)).requires_grad_();
    {
      const Tensor source = x * 3;
      CHECK(stays_current(current));
      on_second = source.to(second);
      source.detach().zero_();
    }
    const Tensor loss = loss_of(on_second);
    CHECK(stays_current(current));
    loss.backward();
    CHECK(stays_current(current));
    CHECK(matches(on_second, on_host * 3, 0));
    CHECK(matches(x.grad(), on_host.grad(), 1e-12));
  }
  CHECK(FAILS("different devices, cuda:0 and cuda:1", x + on_second));
  CHECK(FAILS("memory of cuda:1, not of cuda:0", tw::from_blob(on_second.data_ptr(), {1}, kDevice)));
  CHECK(FAILS("the stream is not one of cuda:0", tw::cuda::set_stream(tw::cuda::stream(1), 0)));
}

// Too slow for the emulator.
TEST_CASE("offsets past 2^32 are right", "[.][large]") {
  constexpr int64_t kRow = (int64_t{1} << 31) + 16;
  const Tensor bytes = tw::ones({3, kRow}, tw::dtype(tw::kUInt8).device(kDevice));
  bytes.select(1, -1).copy_(tw::tensor({5, 6, 7}));
  CHECK(holds(bytes.add_(1)[2].slice(0, -2), {2, 8}));
  CHECK(holds(bytes.index_select(1, tw::tensor({kRow - 1}).cuda()), {6, 7, 8}));
  CHECK(holds(tw::ones({}, tw::dtype(tw::kFloat64).device(kDevice)).expand({3, kRow}).sum(), {3.0 * kRow}));
}
