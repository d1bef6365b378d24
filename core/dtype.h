// Rules for element types: sizes, promotion and conversion.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/frame.h"
#include "core/kernels/arithmetic.h"
#include "tapewatch/dtype.h"

namespace tapewatch::detail {

inline constexpr int64_t kElementSizes[] = {1, 1, 4, 8, 4, 8};
constexpr int64_t size_of(ScalarType dtype) { return kElementSizes[static_cast<int>(dtype)]; }

constexpr bool is_floating(ScalarType dtype) { return dtype >= kFloat32; }

// 0 for bool, 1 for integers, 2 for reals.
constexpr int category_of(ScalarType dtype) { return is_floating(dtype) ? 2 : dtype == kBool ? 0 : 1; }

constexpr ScalarType promote(ScalarType a, ScalarType b) { return a < b ? b : a; }

inline ScalarType default_float() { return thread_state.widen_floats ? kFloat64 : kFloat32; }

// The dtype to compute in, once promotion has chosen `dtype`.
inline ScalarType widened(ScalarType dtype) { return dtype == kFloat32 ? default_float() : dtype; }

// The dtype of a tensor made from this number alone.
inline ScalarType default_dtype(Scalar value) { return value.isFloatingPoint() ? default_float() : value.type(); }

// Calls `visit` with a zero of the C++ type.
template <class Visitor>
decltype(auto) visit_dtype(ScalarType dtype, Visitor&& visit) {
  switch (dtype) {
    case kBool: return visit(bool{});
    case kUInt8: return visit(uint8_t{});
    case kInt32: return visit(int32_t{});
    case kInt64: return visit(int64_t{});
    case kFloat32: return visit(float{});
    case kFloat64: break;
  }
  return visit(double{});
}

template <class Visitor>
decltype(auto) visit_floating(ScalarType dtype, Visitor&& visit) {
  return dtype == kFloat32 ? visit(float{}) : visit(double{});
}

// For reals and int64.
template <class Visitor>
decltype(auto) visit_summable(ScalarType dtype, Visitor&& visit) {
  return dtype == kInt64 ? visit(int64_t{}) : visit_floating(dtype, visit);
}

// One element of any dtype, in the bytes that it has in a tensor.
struct Element {
  alignas(8) unsigned char bytes[8];
};

inline Element to_element(Scalar value, ScalarType dtype) {
  Element element{};
  visit_dtype(dtype, [&]<class T>(T) {
    const T converted = value.isFloatingPoint() ? convert<T>(value.toDouble()) : convert<T>(value.toLong());
    std::memcpy(element.bytes, &converted, sizeof converted);
  });
  return element;
}

Scalar to_scalar(const void* element, ScalarType dtype);

// Whether the dtype's range includes the value. A fraction may still be cut off or rounded.
bool fits(Scalar value, ScalarType dtype);
void check_fits(Scalar value, ScalarType dtype);

}  // namespace tapewatch::detail
