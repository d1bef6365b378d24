// Conversion between element types, for kernels of every back end.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/portable.h"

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

}  // namespace tapewatch::detail
