#pragma once

#include <cstdint>
#include <cstring>

namespace emulator {

// What a tensor core keeps of a float32 input: 10 bits of mantissa. It keeps all of a float64.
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
