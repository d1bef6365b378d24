// Every elementwise functor. A kernel's number is its functor's place in this list.
#pragma once

#include "core/kernels/binary_functors.h"
#include "core/kernels/unary_functors.h"

namespace tapewatch::detail {
namespace functors {

using All =
    TypeList<Identity, Neg, Abs, Sign, Floor, Ceil, Round, Square, Cube, Reciprocal, Sqrt, Rsqrt, FromBase<Reciprocal>,
             FromBase<Sqrt>, FromBase<Rsqrt>, Exp, Expm1, Log, Log1p, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh,
             Erf, Erfc, Sigmoid, Relu, LeakyRelu, Elu, Silu, Softplus, Gelu, GeluTanh, NanToNum, IsNan, IsFinite,
             LogicalNot, Add, Sub, AddScaled, Mul, Div, Pow, Atan2, Maximum, Minimum, ClampMin, ClampMax, Clamp,
             ClampBetween, Where, Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual, LogicalAnd, LogicalOr, Times,
             Over, TimesOver, LogSoftmaxGradient, InverseHypot>;

template <class Functor, class... Listed>
constexpr uint8_t number_in(TypeList<Listed...> /*unused*/) {
  static_assert((std::is_same_v<Functor, Listed> || ...), "add the functor to functors::All");
  uint8_t number = 0;
  static_cast<void>(((std::is_same_v<Functor, Listed> || (++number, false)) || ...));
  return number;
}

}  // namespace functors

template <class Functor, int kFormula = 0>
inline constexpr ElementwiseKernel kElementwiseKernel = {
    functors::number_in<Functor>(functors::All{}),     kFormula,
    functors::Formula<Functor, kFormula>::kArity,      Functor::kFlops,
    functors::Formula<Functor, kFormula>::kMaskInputs, functors::Formula<Functor, kFormula>::kMaskOutput};

}  // namespace tapewatch::detail
