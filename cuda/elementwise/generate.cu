// Kernels without input arrays: arange and random numbers. Also the check of a flag.
#include "core/kernels/philox.h"
#include "cuda/runtime/offset_calculator.cuh"

namespace tapewatch::detail::gpu {
namespace {

template <class T>
struct Arange {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const int64_t i = thread_number();
    if (i >= count) return;
    out[i] = is_float ? convert<T>(float_start + static_cast<double>(first + i) * float_step)
                      : convert<T>(static_cast<int64_t>(start + static_cast<uint64_t>(first + i) * step));
  }

  T* out;
  int64_t first, count;
  bool is_float;
  double float_start, float_step;
  uint64_t start, step;  // unsigned, because i * step may overflow
};

// A thread writes the values of one Philox block.
template <class T>
struct FillRandom {
  static constexpr int kThreads = 256;
  static constexpr int kCount = RandomBlock<T>::kCount;

  __device__ void operator()() const {
    const int64_t start = thread_number() * kCount, remaining = call.numel - start;
    if (remaining <= 0) return;
    const RandomPosition position = position_of_block(call, thread_number());
    const RandomBlock<T> drawn = distributed<T>(call, philox(position.seed, position.block));
    Pack<T> pack;
#pragma unroll
    for (int i = 0; i < kCount; ++i) pack.values[i] = drawn.values[i];
    store_pack(pack, static_cast<T*>(call.out) + start, 1, remaining < kCount ? static_cast<int>(remaining) : kCount);
  }

  RandomCall call;
};

struct CheckFlag {
  static constexpr int kThreads = kWarpSize;

  __device__ void operator()() const {
    if (thread_number() == 0 && *call.has_failed) report(reporter, call.cause, 0, 0);
  }

  CheckCall call;
  DeviceErrorReporter reporter;
};

}  // namespace

void CudaBackend::run(const CheckCall& call) {
  const StreamGuard guard(*this);
  launch(guard, CheckFlag{call, guard.error_reporter()}, 1);
}

void CudaBackend::run(const ArangeCall& call) {
  const bool is_float = call.start.isFloatingPoint() || call.step.isFloatingPoint();
  const auto as_integer = [&](Scalar value) { return is_float ? 0 : static_cast<uint64_t>(value.toLong()); };
  dispatch<BuiltInTypes>(call.dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, bool>)
      launch(StreamGuard(*this),
             Arange<T>{static_cast<T*>(call.out), call.first, call.count, is_float, call.start.toDouble(),
                       call.step.toDouble(), as_integer(call.start), as_integer(call.step)},
             call.count);
  });
}

void CudaBackend::run(const RandomCall& call) {
  dispatch<FloatsAndInt64>(call.dtype, [&]<class T>(T) {
    launch(StreamGuard(*this), FillRandom<T>{call}, ceil_div(call.numel, FillRandom<T>::kCount));
  });
}

}  // namespace tapewatch::detail::gpu
