// The number type that the formulas are compiled over on the device. See Note [Functors].
// Scalars convert to it, so a constant in a formula does not turn float32 arithmetic into float64.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/kernels/arithmetic.h"
#include "core/kernels/polygamma.h"

namespace tapewatch::detail::gpu {

template <class T>
struct Number;

template <class T>
struct Mask {
  TW_PORTABLE friend Mask operator&(Mask a, Mask b) { return {a.value && b.value}; }
  TW_PORTABLE friend Mask operator|(Mask a, Mask b) { return {a.value || b.value}; }
  TW_PORTABLE friend Mask operator~(Mask a) { return {!a.value}; }
  TW_PORTABLE friend Number<T> where(Mask mask, Number<T> a, Number<T> b) { return mask.value ? a.value : b.value; }

  bool value;
};

template <class T>
struct Number {
  static constexpr bool kIsFloat = std::is_floating_point_v<T>;
  // Integer arithmetic is done unsigned, so that overflow wraps.
  using Operand = std::conditional_t<kIsFloat, T, std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

  template <class Value, class = std::enable_if_t<std::is_arithmetic_v<Value>>>
  TW_PORTABLE Number(Value scalar) : value(static_cast<T>(scalar)) {}
  TW_PORTABLE Operand operand() const { return static_cast<Operand>(value); }

  TW_PORTABLE friend Number operator-(Number a) { return -a.operand(); }
  TW_PORTABLE friend Number operator+(Number a, Number b) { return a.operand() + b.operand(); }
  TW_PORTABLE friend Number operator-(Number a, Number b) { return a.operand() - b.operand(); }
  TW_PORTABLE friend Number operator*(Number a, Number b) { return a.operand() * b.operand(); }
  TW_PORTABLE friend Number operator/(Number a, Number b) { return a.value / b.value; }
  TW_PORTABLE friend Mask<T> operator==(Number a, Number b) { return {a.value == b.value}; }
  TW_PORTABLE friend Mask<T> operator!=(Number a, Number b) { return {a.value != b.value}; }
  TW_PORTABLE friend Mask<T> operator<(Number a, Number b) { return {a.value < b.value}; }
  TW_PORTABLE friend Mask<T> operator<=(Number a, Number b) { return {a.value <= b.value}; }
  TW_PORTABLE friend Mask<T> operator>(Number a, Number b) { return {a.value > b.value}; }
  TW_PORTABLE friend Mask<T> operator>=(Number a, Number b) { return {a.value >= b.value}; }

  T value;
};

template <class T>
TW_PORTABLE Mask<T> isnan(Number<T> x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

// A function that takes integers too: `for_floats` is a name in <cmath>, and `for_integers` an expression.
#define TW_NUMBER_FUNCTION(name, for_floats, for_integers) \
  template <class T, class... More>                        \
  TW_PORTABLE Number<T> name(Number<T> x, More... more) {  \
    if constexpr (Number<T>::kIsFloat) {                   \
      return std::for_floats(x.value, more.value...);      \
    } else {                                               \
      return for_integers;                                 \
    }                                                      \
  }
TW_NUMBER_FUNCTION(abs, fabs, where(x < 0, -x, x))
TW_NUMBER_FUNCTION(floor, floor, x)
TW_NUMBER_FUNCTION(ceil, ceil, x)
TW_NUMBER_FUNCTION(round, rint, x)
TW_NUMBER_FUNCTION(pow, pow, integer_power(x.value, more.value...))
TW_NUMBER_FUNCTION(fmod, fmod, integer_fmod(x.value, more.value...))

#define TW_FLOAT_FUNCTION(name, ulp)                      \
  template <class T, class... More>                       \
  TW_PORTABLE Number<T> name(Number<T> x, More... more) { \
    return std::name(x.value, more.value...);             \
  }
TW_MATH_FUNCTIONS(TW_FLOAT_FUNCTION)

template <class T>
TW_PORTABLE Number<T> sqrt(Number<T> x) {
  return std::sqrt(x.value);
}

// Inlined for each element of a pack, it would spill registers.
template <class T>
__attribute__((noinline)) __device__ Number<T> polygamma(Number<T> x, std::type_identity_t<Number<T>> order) {
  return polygamma_at(x.value, order.value);
}

}  // namespace tapewatch::detail::gpu
