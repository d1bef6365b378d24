// The number type that the formulas are compiled over on the device. See Note [Functors].
// Plain numbers convert to it, so a constant in a formula does not turn float32 arithmetic into float64.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/kernels/arithmetic.h"

namespace tapewatch::detail::gpu {

template <class T>
struct Number;

template <class T>
struct Truth {
  TW_PORTABLE friend Truth operator&(Truth a, Truth b) { return {a.value && b.value}; }
  TW_PORTABLE friend Truth operator|(Truth a, Truth b) { return {a.value || b.value}; }
  TW_PORTABLE friend Truth operator~(Truth a) { return {!a.value}; }
  TW_PORTABLE friend Number<T> where(Truth mask, Number<T> a, Number<T> b) { return mask.value ? a.value : b.value; }

  bool value;
};

template <class T>
struct Number {
  static constexpr bool kIsReal = std::is_floating_point_v<T>;
  // Integers wrap.
  using Operand = std::conditional_t<kIsReal, T, std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

  template <class Plain, class = std::enable_if_t<std::is_arithmetic_v<Plain>>>
  TW_PORTABLE Number(Plain plain) : value(static_cast<T>(plain)) {}
  TW_PORTABLE Operand operand() const { return static_cast<Operand>(value); }

  TW_PORTABLE friend Number operator-(Number a) { return -a.operand(); }
  TW_PORTABLE friend Number operator+(Number a, Number b) { return a.operand() + b.operand(); }
  TW_PORTABLE friend Number operator-(Number a, Number b) { return a.operand() - b.operand(); }
  TW_PORTABLE friend Number operator*(Number a, Number b) { return a.operand() * b.operand(); }
  TW_PORTABLE friend Number operator/(Number a, Number b) { return a.value / b.value; }
  TW_PORTABLE friend Truth<T> operator==(Number a, Number b) { return {a.value == b.value}; }
  TW_PORTABLE friend Truth<T> operator!=(Number a, Number b) { return {a.value != b.value}; }
  TW_PORTABLE friend Truth<T> operator<(Number a, Number b) { return {a.value < b.value}; }
  TW_PORTABLE friend Truth<T> operator<=(Number a, Number b) { return {a.value <= b.value}; }
  TW_PORTABLE friend Truth<T> operator>(Number a, Number b) { return {a.value > b.value}; }
  TW_PORTABLE friend Truth<T> operator>=(Number a, Number b) { return {a.value >= b.value}; }

  T value;
};

template <class T>
TW_PORTABLE Truth<T> isnan(Number<T> x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

// By the library's function for reals, and by the expression for integers.
#define TW_NUMBER_FUNCTION(name, for_reals, for_integers) \
  template <class T, class... More>                       \
  TW_PORTABLE Number<T> name(Number<T> x, More... more) { \
    if constexpr (Number<T>::kIsReal) {                   \
      return std::for_reals(x.value, more.value...);      \
    } else {                                              \
      return for_integers;                                \
    }                                                     \
  }
TW_NUMBER_FUNCTION(abs, fabs, where(x < 0, -x, x))
TW_NUMBER_FUNCTION(floor, floor, x)
TW_NUMBER_FUNCTION(ceil, ceil, x)
TW_NUMBER_FUNCTION(round, rint, x)
TW_NUMBER_FUNCTION(pow, pow, integer_power(x.value, more.value...))

#define TW_REAL_FUNCTION(name)                            \
  template <class T, class... More>                       \
  TW_PORTABLE Number<T> name(Number<T> x, More... more) { \
    return std::name(x.value, more.value...);             \
  }
TW_REAL_FUNCTION(sqrt)
TW_REAL_FUNCTION(exp)
TW_REAL_FUNCTION(expm1)
TW_REAL_FUNCTION(log)
TW_REAL_FUNCTION(log1p)
TW_REAL_FUNCTION(sin)
TW_REAL_FUNCTION(cos)
TW_REAL_FUNCTION(tan)
TW_REAL_FUNCTION(asin)
TW_REAL_FUNCTION(acos)
TW_REAL_FUNCTION(atan)
TW_REAL_FUNCTION(atan2)
TW_REAL_FUNCTION(sinh)
TW_REAL_FUNCTION(cosh)
TW_REAL_FUNCTION(tanh)
TW_REAL_FUNCTION(erf)
TW_REAL_FUNCTION(erfc)

}  // namespace tapewatch::detail::gpu
