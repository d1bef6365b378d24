// How kernels are written and launched, and device functions that many of them use.
//
// Note [Kernels]
// A kernel is a struct. Its members are the kernel's arguments, operator() is the code of one thread, and kThreads is
// the largest block size (its __launch_bounds__). launch() runs it on a one-dimensional grid.
// The emulator in tests/emulator compiles the same source with the host compiler. So kernels declare shared memory with
// TW_SHARED, and use no <<<>>> and no inline PTX. cuda/reduce/sort.cu is the one file that uses CUB, for which the
// emulator has stand-ins in tests/emulator/cub.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <type_traits>

#include "cuda/runtime/kernels.h"

#ifndef TW_SHARED
#define TW_SHARED(type, name, count) __shared__ type name[count]
#endif

namespace tapewatch::detail::gpu {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kFullMask = 0xFFFFFFFF;

// The minimum of blocks per multiprocessor in __launch_bounds__, which caps a thread's registers. 0 means no cap.
template <class Kernel>
constexpr int resident_blocks() {
  if constexpr (requires { Kernel::kResidentBlocks; })
    return Kernel::kResidentBlocks;
  else
    return 0;
}

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, resident_blocks<Kernel>())
    run_kernel(const __grid_constant__ Kernel kernel) {
  kernel();
}

template <class Kernel>
void launch_blocks(const StreamGuard& guard, const Kernel& kernel, int64_t blocks, int threads = Kernel::kThreads) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= 4096);
  void (*const entry)(Kernel) = run_kernel<Kernel>;
  const cudaLaunchConfig_t config = guard.prepare_launch(reinterpret_cast<const void*>(entry), blocks, threads);
  check(cudaLaunchKernelEx(&config, entry, kernel), "launch a kernel");
}

// Launches at least `threads` threads, in whole warps. The kernel must ignore the extra ones.
template <class Kernel>
void launch(const StreamGuard& guard, const Kernel& kernel, int64_t threads) {
  const auto per_block = static_cast<int>(std::min(int64_t{Kernel::kThreads}, round_up(threads, kWarpSize)));
  launch_blocks(guard, kernel, ceil_div(threads, per_block), per_block);
}

// This thread's index in the grid, and in its warp.
__device__ inline int64_t thread_number() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int lane_number() { return static_cast<int>(threadIdx.x % kWarpSize); }

// Butterfly sum within each aligned group of `lanes` lanes, a power of two. Every lane gets the sum of its group. The
// whole warp must call it.
template <class T>
__device__ T warp_sum(T value, int lanes = kWarpSize) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kFullMask, value, distance);
  return value;
}

// Binary search for the first index at which a monotonic predicate is true. Returns `end` if there is none.
template <class Predicate>
__device__ int64_t first_where(int64_t begin, int64_t end, const Predicate& predicate) {
  while (begin < end) {
    const int64_t middle = begin + (end - begin) / 2;
    predicate(middle) ? end = middle : begin = middle + 1;
  }
  return begin;
}

// Adjacent elements, aligned so that one vectorised load or store of up to 16 bytes moves them.
template <class T, int kCount = 16 / sizeof(T)>
struct alignas(std::min<size_t>(16, kCount * sizeof(T))) Pack {
  static constexpr int kSize = kCount;
  T values[kCount];
};

// Division by a fixed divisor. GPUs have no integer divide instruction, so this multiplies by a magic number (Granlund
// and Montgomery, PLDI 1994).
class FastDivmod {
 public:
  FastDivmod() = default;
  FastDivmod(int64_t value) : value_(value) {
    while (uint64_t{1} << shift_ < static_cast<uint64_t>(value)) ++shift_;
    magic_ = static_cast<uint64_t>((__uint128_t{(uint64_t{1} << shift_) - value} << 64) / value + 1);
  }

  __host__ __device__ int64_t value() const { return value_; }
  // Divides a non-negative `index` in place, and returns the remainder. Successive calls unravel a linear index.
  __device__ int64_t divmod(int64_t& index) const {
    const int64_t dividend = index;
    index = static_cast<int64_t>((__umul64hi(magic_, dividend) + dividend) >> shift_);
    return dividend - index * value_;
  }

 private:
  int64_t value_ = 1;
  uint64_t magic_ = 1;
  int shift_ = 0;
};

// Records an error for the host, unless one is already pending. `cause` is a format string in host memory.
__device__ inline void report(const DeviceErrorReporter& reporter, const char* cause, int64_t first, int64_t second) {
  if (atomicExch(reporter.claimed, 1) != 0) return;
  *reporter.error = {reporter.origin, cause, first, second, 0};
  __threadfence_system();
  *static_cast<volatile int*>(&reporter.error->raised) = 1;
}

}  // namespace tapewatch::detail::gpu
