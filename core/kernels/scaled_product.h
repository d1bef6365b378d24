// Products that do not overflow or underflow on the way, for one thread of any back end.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/kernels/portable.h"

namespace tapewatch::detail {

// A running product, held as mantissa * 2^exponent.
struct ScaledProduct {
  TW_PORTABLE void multiply(double factor) {
    if (is_in_range(mantissa * factor)) {
      mantissa *= factor;
      return;
    }
    int own_exponent = 0, other_exponent = 0;
    mantissa = std::frexp(mantissa, &own_exponent) * std::frexp(factor, &other_exponent);
    exponent += int64_t{own_exponent} + other_exponent;
  }

  TW_PORTABLE void divide(double divisor) {
    if (is_in_range(mantissa / divisor)) {
      mantissa /= divisor;
      return;
    }
    int own_exponent = 0, other_exponent = 0;
    mantissa = std::frexp(mantissa, &own_exponent) / std::frexp(divisor, &other_exponent);
    exponent += int64_t{own_exponent} - other_exponent;
  }

  TW_PORTABLE double value() const {
    constexpr int kBeyondRange = 4096;
    if (exponent == 0) return mantissa;
    if (exponent > kBeyondRange) return std::ldexp(mantissa, kBeyondRange);
    return std::ldexp(mantissa, exponent < -kBeyondRange ? -kBeyondRange : static_cast<int>(exponent));
  }

  TW_PORTABLE static bool is_in_range(double x) { return std::fabs(x) > 0x1p-1000 && std::fabs(x) < 0x1p1000; }

  double mantissa = 1;
  int64_t exponent = 0;
};

// A product from which any factor can be divided out again. For that, zeros, infinities and NaN are only counted.
struct Factors {
  TW_PORTABLE void add(double factor) { scaled.multiply(count_special(factor, 1)); }

  TW_PORTABLE void add(const Factors& others) {
    scaled.multiply(others.scaled.mantissa);
    scaled.exponent += others.scaled.exponent;
    zeros += others.zeros;
    infinities += others.infinities;
    nans += others.nans;
  }

  TW_PORTABLE double product() const {
    if (nans > 0 || (zeros > 0 && infinities > 0)) return NAN;
    if (zeros > 0) return scaled.mantissa * 0;
    return infinities > 0 ? scaled.mantissa * HUGE_VAL : scaled.value();
  }

  // The gradient of one factor, given the gradient of the product.
  TW_PORTABLE double gradient_of(double factor, double gradient) const {
    if (gradient == 0) return 0;
    Factors others = *this;
    others.scaled.divide(others.count_special(factor, -1));
    if (others.zeros > 0) return 0;
    others.add(gradient);
    return others.product();
  }

  // Counts a zero, an infinity or a NaN, and returns only its sign. Any other factor is returned as it is.
  TW_PORTABLE double count_special(double factor, int64_t increment) {
    if (std::fabs(factor) > 0 && std::fabs(factor) < HUGE_VAL) return factor;
    if (factor == 0) {
      zeros += increment;
    } else if (std::fabs(factor) > 0) {
      infinities += increment;
    } else {
      nans += increment;
    }
    return std::copysign(1.0, factor);
  }

  ScaledProduct scaled;
  int64_t zeros = 0, infinities = 0, nans = 0;
};

}  // namespace tapewatch::detail
