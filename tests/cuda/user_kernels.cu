// Test kernels that are launched on a raw stream, as a user's would be.
#include "cuda/runtime/kernel.cuh"

namespace testing {
namespace {

using namespace tapewatch::detail::gpu;

__device__ uint64_t now() {
#ifdef __CUDACC__
  uint64_t nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
#else
  return emulator::device_nanoseconds();
#endif
}

struct Spin {
  static constexpr int kThreads = 1;
  __device__ void operator()() const {
    for (const uint64_t start = now(); now() - start < nanoseconds;) {
    }
  }
  uint64_t nanoseconds;
};

struct AddOne {
  static constexpr int kThreads = 1024;
  __device__ void operator()() const { values[threadIdx.x] += 1; }
  float* values;
};

template <class Kernel>
void start(cudaStream_t stream, const Kernel& kernel, int threads) {
  const cudaLaunchConfig_t config{dim3(1), dim3(threads), 0, stream, nullptr, 0};
  check(cudaLaunchKernelEx(&config, run_kernel<Kernel>, kernel), "launch a test's kernel");
}

}  // namespace

void spin(cudaStream_t stream, double milliseconds) {
  start(stream, Spin{static_cast<uint64_t>(1e6 * milliseconds)}, 1);
}
void add_one(cudaStream_t stream, float* values, int count) { start(stream, AddOne{values}, count); }

}  // namespace testing
