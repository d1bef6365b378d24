// CUB's radix sort and prefix sum, which turn a scatter into a gather. No other file uses CUB.
// The emulator compiles this file against the stand-ins in tests/emulator/cub.

// A namespace of our own keeps these kernels apart from those of a CUB that the program uses itself.
#define THRUST_CUB_WRAPPED_NAMESPACE tapewatch_cub

#include <bit>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "cuda/runtime/kernel.cuh"

namespace tapewatch::detail::gpu {
namespace {

namespace cub = tapewatch_cub::cub;

// Runs `algorithm(temporary, bytes, stream)` as CUB expects: first with null, to get the temporary storage size.
template <class Algorithm>
void run_cub(const StreamGuard& guard, const char* action, const Algorithm& algorithm) {
  cudaGetLastError();  // CUB would return an earlier error of the user's as its own
  size_t bytes = 0;
  check(algorithm(nullptr, bytes, nullptr), action);
  const Scratch<std::byte> temporary(guard, static_cast<int64_t>(bytes));
  cudaError_t status = algorithm(temporary.data(), bytes, guard.stream());
  // Loading a kernel needs memory beside our pool. All kernels are loaded before the first one changes the input.
  if (!succeeds(status) && status == cudaErrorMemoryAllocation) {
    guard.backend().empty_cache();
    status = algorithm(temporary.data(), bytes, guard.stream());
  }
  check(status, action);
}

// CUB chooses kernels by size. The rasterizer's counts change in every step, so they are rounded to a power of two.
enum class CubAlgorithm : int8_t { Scan = -1, Sort = -2 };  // negative, to differ from the other libraries' problems
bool needs_warm_up(const StreamGuard& guard, CubAlgorithm algorithm, int64_t count) {
  return guard.needs_warm_up(
      {static_cast<int64_t>(algorithm), static_cast<int>(std::bit_width(static_cast<uint64_t>(count)))});
}

void scan_with_cub(const StreamGuard& guard, int64_t* in, int64_t* out, int64_t count) {
  run_cub(guard, "compute a prefix sum", [&](void* temporary, size_t& bytes, cudaStream_t stream) {
#if CUB_VERSION >= 200700
    return cub::DeviceScan::ExclusiveSum(temporary, bytes, in, out, count, stream);
#else
    // Before CUDA 12.8, DeviceScan narrows the count to an int. This is its implementation with 64-bit offsets.
    using Initial = cub::detail::InputValue<int64_t>;
    return cub::DispatchScan<int64_t*, int64_t*, cub::Sum, Initial, int64_t>::Dispatch(temporary, bytes, in, out, cub::Sum(), Initial(0), count, stream);
#endif
  });
}

// CUB sorts structs only from CUDA 12.3 on. So the memory of `count` pairs is used as all keys and then all values.
uint64_t* keys_in(KeyValue* memory) { return reinterpret_cast<uint64_t*>(memory); }
int64_t* values_in(KeyValue* memory, int64_t count) { return reinterpret_cast<int64_t*>(memory) + count; }

struct SplitPairs {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const int64_t i = thread_number();
    if (i >= count) return;
    keys[i] = pairs[i].key;
    values[i] = pairs[i].value;
  }

  const KeyValue* pairs;
  int64_t count;
  uint64_t* keys;
  int64_t* values;
};

struct JoinPairs {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    if (const int64_t i = thread_number(); i < count) pairs[i] = {keys[i], values[i]};
  }

  const uint64_t* keys;
  const int64_t* values;
  int64_t count;
  KeyValue* pairs;
};

}  // namespace

void exclusive_scan(const StreamGuard& guard, int64_t* values, int64_t count) {
  if (needs_warm_up(guard, CubAlgorithm::Scan, count)) {
    const DeviceSetup setup(guard);
    scan_with_cub(guard, values, Scratch<int64_t>(guard, count).data(), count);
  }
  scan_with_cub(guard, values, values, count);
}

KeyValue* sort_by_key(const StreamGuard& guard, KeyValue* items, KeyValue* spare, int64_t count, int bits) {
  if (count < 2 || bits == 0) return items;
  cub::DoubleBuffer<uint64_t> keys(keys_in(spare), keys_in(items));
  cub::DoubleBuffer<int64_t> values(values_in(spare, count), values_in(items, count));
  launch(guard, SplitPairs{items, count, keys.Current(), values.Current()}, count);
  const auto sort = [&](void* temporary, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceRadixSort::SortPairs(temporary, bytes, keys, values, count, 0, bits, stream);
  };
  if (needs_warm_up(guard, CubAlgorithm::Sort, count)) {
    const DeviceSetup setup(guard);
    run_cub(guard, "sort", sort);  // harmless, because a second stable sort changes nothing
  }
  run_cub(guard, "sort", sort);
  KeyValue* const sorted = keys.Current() == keys_in(spare) ? items : spare;
  launch(guard, JoinPairs{keys.Current(), values.Current(), count, sorted}, count);
  return sorted;
}

}  // namespace tapewatch::detail::gpu
