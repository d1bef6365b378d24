// The list of all elementwise functors. Back ends index their tables of kernels by a functor's position in it.
#pragma once

#include "core/kernels/binary_functors.h"
#include "core/kernels/unary_functors.h"

namespace tapewatch::detail {
namespace functors {

#define TW_UNARY(name, Functor) , Functor
#define TW_PREDICATE TW_UNARY
#define TW_BINARY TW_UNARY
#define TW_BINARY_OR_SCALAR TW_UNARY
// First come the functors of ops that are defined by hand, then those of the table.
using All = TypeList<Identity, Square, Cube, FromBase<Reciprocal>, FromBase<Sqrt>, FromBase<Rsqrt>, LeakyRelu, Elu,
                     Silu, Softplus, Gelu, GeluTanh, NanToNum, Add, Sub, AddScaled, ClampMin, ClampMax, Clamp,
                     ClampBetween, Where, Times, Over, TimesOver, LogSoftmaxGradient, InverseHypot, Polygamma, Fmod,
                     Remainder, Prelu, Huber, BinaryCrossEntropy, TanhGradient, TanhSecondGradient
#include "tapewatch/elementwise.def"
                     >;

template <class Functor, class... Listed>
constexpr uint8_t index_in(TypeList<Listed...> /*unused*/) {
  static_assert((std::is_same_v<Functor, Listed> || ...), "add the functor to functors::All");
  uint8_t index = 0;
  static_cast<void>(((std::is_same_v<Functor, Listed> || (++index, false)) || ...));
  return index;
}

}  // namespace functors

template <class Functor, int kFormula = 0>
inline constexpr ElementwiseKernel kElementwiseKernel = {
    functors::index_in<Functor>(functors::All{}),      kFormula,
    functors::Formula<Functor, kFormula>::kArity,      Functor::kFlops,
    functors::Formula<Functor, kFormula>::kMaskInputs, functors::Formula<Functor, kFormula>::kMaskOutput};

}  // namespace tapewatch::detail
