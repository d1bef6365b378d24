// Emulates the precision of tensor cores.
#pragma once

#include <cstdint>
#include <cstring>

namespace emulator {

// Truncates a float32 to the 10 mantissa bits of TF32. A float64 is unchanged.
template <class T>
T as_tf32(T value) {
  if constexpr (sizeof(T) == sizeof(uint32_t)) {
    uint32_t bits = 0;
    std::memcpy(&bits, &value, sizeof bits);
    bits &= ~uint32_t{0} << 13;
    std::memcpy(&value, &bits, sizeof bits);
  }
  return value;
}

}  // namespace emulator
