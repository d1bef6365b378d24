// Arithmetic on single elements, which the kernels of every back end must do alike.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/kernels/portable.h"

namespace tapewatch::detail {

// As static_cast, but defined for every value: a real is cut off and saturates at the range of int64, NaN gives 0,
// and narrower integers wrap.
template <class To, class From>
TW_PORTABLE To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    constexpr auto kLimit = static_cast<From>(0x1p63);
    if (value >= -kLimit && value < kLimit) return static_cast<To>(static_cast<int64_t>(value));
    return static_cast<To>(value > 0 ? INT64_MAX : value < 0 ? INT64_MIN : 0);
  } else {
    return static_cast<To>(value);
  }
}

// Reals add up in double, integers wrap, and a bool is true if any term is.
template <class T>
using TotalOf = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;

// It wraps on overflow. A negative power is the quotient cut off, so 0 unless the base is 1 or -1.
template <class T>
TW_PORTABLE T integer_power(T base, T power) {
  if constexpr (std::is_signed_v<T>) {
    if (power < 0) return base == 1 || base == -1 ? ((power & 1) != 0 ? base : 1) : 0;
  }
  uint64_t result = 1;
  for (auto factor = static_cast<uint64_t>(base); power != 0; power /= 2, factor *= factor) {
    if ((power & 1) != 0) result *= factor;
  }
  return static_cast<T>(result);
}

}  // namespace tapewatch::detail
