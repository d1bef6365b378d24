// Random numbers as a pure function of seed and position, so that neither threads nor devices change them.
// The generator is Philox4x32-10 (Salmon, Moraes, Dror and Shaw, SC 2011).
#pragma once

#include <cmath>
#include <cstdint>

#include "core/backend/backend.h"
#include "core/kernels/portable.h"

namespace tapewatch::detail {

struct RandomBits {
  uint32_t words[4];
};

inline constexpr int kPhiloxRounds = 10;
inline constexpr uint64_t kPhiloxFactor0 = 0xD2511F53, kPhiloxFactor1 = 0xCD9E8D57;
inline constexpr uint32_t kPhiloxKeyStep0 = 0x9E3779B9, kPhiloxKeyStep1 = 0xBB67AE85;

TW_PORTABLE RandomBits philox(uint64_t seed, uint64_t block) {
  RandomBits x = {{static_cast<uint32_t>(block), static_cast<uint32_t>(block >> 32), 0, 0}};
  auto key0 = static_cast<uint32_t>(seed);
  auto key1 = static_cast<uint32_t>(seed >> 32);
  TW_UNROLLED (round, kPhiloxRounds) {
    const uint64_t low = kPhiloxFactor0 * x.words[0];
    const uint64_t high = kPhiloxFactor1 * x.words[2];
    x = {{static_cast<uint32_t>(high >> 32) ^ x.words[1] ^ key0, static_cast<uint32_t>(high),
          static_cast<uint32_t>(low >> 32) ^ x.words[3] ^ key1, static_cast<uint32_t>(low)}};
    key0 += kPhiloxKeyStep0;
    key1 += kPhiloxKeyStep1;
  }
  return x;
}

// One block gives four floats or two doubles.
template <class T>
struct RandomBlock {
  static constexpr int kCount = sizeof(RandomBits) / sizeof(T);
  T values[kCount];
};

// Uniform values in [0, 1).
template <class T>
TW_PORTABLE RandomBlock<T> unit_block(const RandomBits& bits) {
  RandomBlock<T> result;
  for (int64_t i = 0; i < RandomBlock<T>::kCount; ++i) {
    if constexpr (sizeof(T) == 4) {
      result.values[i] = static_cast<T>(bits.words[i] >> 8) * 0x1p-24F;
    } else {
      result.values[i] = static_cast<T>((uint64_t{bits.words[2 * i]} << 32 | bits.words[2 * i + 1]) >> 11) * 0x1p-53;
    }
  }
  return result;
}

template <class T>
TW_PORTABLE RandomBlock<T> uniform_block(const RandomBits& bits, T low, T high) {
  RandomBlock<T> result = unit_block<T>(bits);
  for (T& value : result.values) {
    value = low + (high - low) * value;
    if (value >= high) value = low;  // rounding can reach the open end
  }
  return result;
}

// Normal values, by the Box-Muller transform.
template <class T>
TW_PORTABLE RandomBlock<T> normal_block(const RandomBits& bits, T mean, T deviation) {
  RandomBlock<T> result = unit_block<T>(bits);
  for (int i = 0; i < RandomBlock<T>::kCount; i += 2) {
    const T radius = deviation * std::sqrt(-2 * std::log(1 - result.values[i]));
    const T angle = static_cast<T>(6.283185307179586) * result.values[i + 1];
    result.values[i] = mean + radius * std::cos(angle);
    result.values[i + 1] = mean + radius * std::sin(angle);
  }
  return result;
}

// Integers in [low, high), by multiply and shift. The bias is below (high - low) / 2^64.
TW_PORTABLE RandomBlock<int64_t> integer_block(const RandomBits& bits, int64_t low, int64_t high) {
  const uint64_t range = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  RandomBlock<int64_t> result;
  for (int64_t i = 0; i < RandomBlock<int64_t>::kCount; ++i) {
    const __uint128_t fraction = uint64_t{bits.words[2 * i]} << 32 | bits.words[2 * i + 1];
    result.values[i] = static_cast<int64_t>(static_cast<uint64_t>(fraction * range >> 64) + static_cast<uint64_t>(low));
  }
  return result;
}

inline uint64_t random_blocks_for(int64_t bytes) { return ceil_div(bytes, sizeof(RandomBits)); }

// Where block number `index` of the call's output lies in the sequence.
TW_PORTABLE RandomPosition position_of_block(const RandomCall& call, int64_t index) {
  const RandomPosition start = call.start != nullptr ? *call.start : RandomPosition{call.position.seed, 0};
  return {start.seed, start.block + call.position.block + static_cast<uint64_t>(index)};
}

template <class T>
TW_PORTABLE RandomBlock<T> distributed(const RandomCall& call, const RandomBits& bits) {
  if constexpr (std::is_integral_v<T>) {
    return integer_block(bits, call.low, call.high);
  } else {
    const auto first = static_cast<T>(call.first), second = static_cast<T>(call.second);
    return call.distribution == Distribution::Uniform ? uniform_block(bits, first, second)
                                                      : normal_block(bits, first, second);
  }
}

}  // namespace tapewatch::detail
