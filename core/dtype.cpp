#include "core/dtype.h"

#include <cmath>
#include <limits>

namespace tapewatch {
namespace detail {
namespace {

bool fits_integer(Scalar value, int bytes, bool is_signed) {
  const int bits = 8 * bytes - (is_signed ? 1 : 0);
  if (value.isFloatingPoint()) {
    const double whole = std::trunc(value.toDouble());
    const double limit = std::ldexp(1.0, bits);
    return whole < limit && whole >= (is_signed ? -limit : 0);
  }
  const int64_t whole = value.toLong();
  if (whole < 0 && !is_signed) return false;
  return bits >= 63 || (whole < 0 ? ~whole : whole) >> bits == 0;
}

}  // namespace

Scalar to_scalar(const void* element, ScalarType dtype) {
  return visit_dtype(dtype, [&]<class T>(T value) {
    std::memcpy(&value, element, sizeof value);
    return Scalar(value);
  });
}

bool fits(Scalar value, ScalarType dtype) {
  if (dtype == kBool || dtype == kFloat64) return true;
  if (dtype == kFloat32) return !std::isfinite(value.toDouble()) || std::isfinite(value.toFloat());
  return fits_integer(value, static_cast<int>(size_of(dtype)), dtype != kUInt8);
}

void check_fits(Scalar value, ScalarType dtype) {
  if (!fits(value, dtype)) fail("the value {} is outside the range of {}", value, dtype);
}

}  // namespace detail

int64_t Scalar::to_integer(int bytes, bool is_signed) const {
  if (!detail::fits_integer(*this, bytes, is_signed)) {
    detail::fail("the value {} is outside the range of {}int{}", *this, is_signed ? "" : "u", 8 * bytes);
  }
  if (!isFloatingPoint()) return integer_;
  return is_signed ? static_cast<int64_t>(real_) : static_cast<int64_t>(static_cast<uint64_t>(real_ < 0 ? 0 : real_));
}

}  // namespace tapewatch
