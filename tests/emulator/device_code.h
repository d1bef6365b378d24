// The build puts this before each .cu file, so that a host compiler takes it unchanged. See docs/contributing.md.
#pragma once

#include <cuda_runtime.h>

#include <cstring>
#include <type_traits>
#include <typeinfo>

#include "tests/emulator/grid.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
#undef __launch_bounds__
#define __launch_bounds__(...)  // the one entry point takes its bound from Kernel::kThreads, as the launch below does
#undef __shared__
#define __shared__ static_assert(false, "declare shared memory with TW_SHARED");

#define TW_SHARED(type, name, count)     \
  static const char name##_identity = 0; \
  auto& name =                           \
      *static_cast<type(*)[count]>(::emulator::shared_array(&name##_identity, sizeof(type[count]), alignof(type)))

namespace emulator {

// Each compiled kernel registers itself before main(), for the coverage check.
template <class Kernel>
inline KernelRecord& record_of = add_kernel(typeid(Kernel).name());

template <class T>
uint64_t bits_of(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

// As on a device, a source lane outside the warp gives the lane's own value.
template <class T>
T shuffle(unsigned mask, T value, int source) {
  const uint64_t bits = meet_warp(WarpOp::Shuffle, mask, bits_of(value), source >= 0 && source < 32 ? source : lane());
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T, class Update>
T atomically(T* address, const Update& update) {
  set_atomic(true);
  const T old = *address;
  *address = update(old);
  set_atomic(false);
  return old;
}

}  // namespace emulator

// This overload is more specialised than CUDA's template, which would erase the kernel's type.
template <class Kernel>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*entry)(Kernel), const Kernel& kernel) {
  struct Call {
    void (*entry)(Kernel);
    Kernel kernel;
  } const call{entry, kernel};
  const auto run_thread = [](const void* copy) {
    static_cast<const Call*>(copy)->entry(static_cast<const Call*>(copy)->kernel);
  };
  return emulator::launch(*config, emulator::record_of<Kernel>, Kernel::kThreads, run_thread,
                          std::as_bytes(std::span(&call, 1)));
}

inline void __syncthreads(int line = __builtin_LINE()) { emulator::meet_block(line); }
inline void __syncwarp(unsigned mask = ~0U) { emulator::meet_warp(emulator::WarpOp::Sync, mask, 0, 0); }
// Only one thread runs at a time, so a fence has nothing to order.
inline void __threadfence_system() {}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flipped) {
  return emulator::shuffle(mask, value, emulator::lane() ^ flipped);
}
template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  return static_cast<unsigned>(emulator::meet_warp(emulator::WarpOp::Match, mask, emulator::bits_of(value), 0));
}
inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const unsigned alike = __match_any_sync(mask, vote);
  return vote ? alike : mask & ~alike;
}

template <class T>
T atomicAdd(T* address, std::type_identity_t<T> term) {
  return emulator::atomically(address, [=](T old) { return old + term; });
}
template <class T>
T atomicExch(T* address, std::type_identity_t<T> value) {
  return emulator::atomically(address, [=](T /*old*/) { return value; });
}

template <class T>
T __ldg(const T* address) {
  return *address;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return static_cast<uint64_t>(__uint128_t{a} * b >> 64); }
// NOLINTEND(bugprone-macro-parentheses)
