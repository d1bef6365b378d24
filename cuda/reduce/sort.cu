// Prefix sums and a radix sort, which turn a scatter into a gather.
#include <utility>

#include "cuda/runtime/kernel.cuh"

namespace tapewatch::detail::gpu {
namespace {

// A block scans one tile. It writes the tile's total if `totals` is given, and else the sums, begun at `starts`.
struct ScanTile {
  static constexpr int kThreads = 256;
  static constexpr int kPerThread = 4;
  static constexpr int kTile = kThreads * kPerThread;

  __device__ void operator()() const {
    TW_SHARED(int64_t, warp_totals, kThreads / kWarp);
    const int64_t first = thread_number() * kPerThread;
    int64_t own[kPerThread], own_total = 0;
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) own_total += own[i] = first + i < count ? values[first + i] : 0;

    int64_t through_own = own_total;
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const int64_t before = __shfl_up_sync(kAllLanes, through_own, distance);
      if (lane_number() >= distance) through_own += before;
    }
    const unsigned warp = threadIdx.x / kWarp;
    if (lane_number() == kWarp - 1) warp_totals[warp] = through_own;
    __syncthreads();
    for (unsigned earlier = 0; earlier < warp; ++earlier) through_own += warp_totals[earlier];

    if (totals != nullptr) {
      if (threadIdx.x == kThreads - 1) totals[blockIdx.x] = through_own;
      return;
    }
    int64_t sum = through_own - own_total + (starts != nullptr ? starts[blockIdx.x] : 0);
#pragma unroll
    for (int i = 0; i < kPerThread; sum += own[i++]) {
      if (first + i < count) values[first + i] = sum;
    }
  }

  int64_t* values;
  int64_t count;
  int64_t* totals;
  const int64_t* starts;
};

// A warp goes through one tile in order, and numbers the items of each digit. Without `sorted` it counts from 0 and
// leaves the counts in `places`. With it, it counts on from `places`, and moves each item to its number.
struct SortTile {
  static constexpr int kThreads = kWarp;
  static constexpr int kBits = 8, kDigits = 1 << kBits;
  static constexpr int kTile = 1024;

  __device__ int64_t& place_of(int digit) const { return places[int64_t{digit} * gridDim.x + blockIdx.x]; }

  __device__ void operator()() const {
    TW_SHARED(int64_t, next, kDigits);
    const int lane = lane_number();
    for (int digit = lane; digit < kDigits; digit += kWarp) next[digit] = sorted != nullptr ? place_of(digit) : 0;
    __syncwarp();
    const int64_t begin = int64_t{blockIdx.x} * kTile;
    for (int64_t row = begin; row < begin + kTile && row < count; row += kWarp) {
      const bool present = row + lane < count;
      const KeyValue item = present ? items[row + lane] : KeyValue{};
      const int digit = present ? static_cast<int>((item.key >> shift) % kDigits) : -1;
      const unsigned alike = __match_any_sync(kAllLanes, digit);
      const int earlier = __popc(alike & ((1U << lane) - 1));
      if (present && sorted != nullptr) sorted[next[digit] + earlier] = item;
      __syncwarp();
      if (present && earlier == 0) next[digit] += __popc(alike);
      __syncwarp();
    }
    if (sorted != nullptr) return;
    for (int digit = lane; digit < kDigits; digit += kWarp) place_of(digit) = next[digit];
  }

  const KeyValue* items;
  int64_t count;
  int shift;
  int64_t* places;  // [digit, tile]
  KeyValue* sorted;
};

}  // namespace

void exclusive_scan(const StreamGuard& work, int64_t* values, int64_t count) {
  const int64_t tiles = ceil_div(count, ScanTile::kTile);
  const Scratch<int64_t> starts(work, tiles > 1 ? tiles : 0);
  if (tiles > 1) {
    launch_blocks(work, ScanTile{values, count, starts.data(), nullptr}, tiles);
    exclusive_scan(work, starts.data(), tiles);
  }
  launch_blocks(work, ScanTile{values, count, nullptr, starts.data()}, tiles);
}

KeyValue* sort_by_key(const StreamGuard& work, KeyValue* items, KeyValue* spare, int64_t count, int bits) {
  const int64_t tiles = ceil_div(count, SortTile::kTile);
  const Scratch<int64_t> places(work, tiles * SortTile::kDigits);
  for (int shift = 0; count > 1 && shift < bits; shift += SortTile::kBits) {
    launch_blocks(work, SortTile{items, count, shift, places.data(), nullptr}, tiles);
    exclusive_scan(work, places.data(), tiles * SortTile::kDigits);
    launch_blocks(work, SortTile{items, count, shift, places.data(), spare}, tiles);
    std::swap(items, spare);
  }
  return items;
}

}  // namespace tapewatch::detail::gpu
