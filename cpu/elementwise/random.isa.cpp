// The rounds of philox(), with a block in each 64-bit lane.
#include "core/kernels/philox.h"
#include "cpu/runtime/tables.h"
#include "cpu/simd/lane_group.h"

namespace tapewatch::detail::cpu::TW_ISA {

void random_bits(uint64_t seed, uint64_t first_block, int64_t blocks, RandomBits* out) {
  using Words = Vec<uint64_t>;
  constexpr uint64_t kLow = UINT32_MAX;
  constexpr auto kAllLanes = kEachLane<uint64_t>;
  int64_t done = 0;
  // Two lanes are no faster than scalars.
  for (; Words::kLanes > 2 && done + Words::kLanes <= blocks; done += Words::kLanes) {
    const Words::Raw block = lane_numbers<uint64_t>(kAllLanes).raw + first_block + static_cast<uint64_t>(done);
    // Only the lower half of each word counts.
    Words::Raw a = block, b = block >> 32, c{}, d{};
    TW_UNROLLED (round, kPhiloxRounds) {
      const Words::Raw low = (a & kLow) * kPhiloxFactor0, high = (c & kLow) * kPhiloxFactor1;
      a = high >> 32 ^ b ^ (seed + round * uint64_t{kPhiloxKeyStep0}), b = high;
      c = low >> 32 ^ d ^ ((seed >> 32) + round * uint64_t{kPhiloxKeyStep1}), d = low;
    }
    const Words left((a & kLow) | b << 32), right((c & kLow) | d << 32);
    const Words halves[] = {interleave<0>(left, right, kAllLanes), interleave<1>(left, right, kAllLanes)};
    __builtin_memcpy(out + done, halves, sizeof halves);
  }
  for (; done < blocks; ++done) out[done] = philox(seed, first_block + static_cast<uint64_t>(done));
}

}  // namespace tapewatch::detail::cpu::TW_ISA
