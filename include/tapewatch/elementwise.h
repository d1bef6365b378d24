// Elementwise ops and operators. Operands broadcast and promote as in libtorch.
#pragma once

#include <optional>
#include <string_view>

#include "tapewatch/tensor.h"

namespace tapewatch {

// exp, tanh, mul, eq and the other ops of the table.
#define TW_UNARY(name, Functor) Tensor name(const Tensor& x, TAPEWATCH_SITE);
#define TW_PREDICATE TW_UNARY
#define TW_BINARY(name, Functor) Tensor name(const Tensor& a, const Tensor& b, TAPEWATCH_SITE);
#define TW_BINARY_OR_SCALAR(name, Functor) \
  TW_BINARY(name, Functor)                 \
  Tensor name(const Tensor& a, Scalar b, TAPEWATCH_SITE);
#include "tapewatch/elementwise.def"

Tensor square(const Tensor& x, TAPEWATCH_SITE);
Tensor isinf(const Tensor& x, TAPEWATCH_SITE);
Tensor silu(const Tensor& x, TAPEWATCH_SITE);
Tensor leaky_relu(const Tensor& x, Scalar negative_slope = 0.01, TAPEWATCH_SITE);
Tensor elu(const Tensor& x, Scalar alpha = 1, TAPEWATCH_SITE);
Tensor softplus(const Tensor& x, Scalar beta = 1, Scalar threshold = 20, TAPEWATCH_SITE);
Tensor log_sigmoid(const Tensor& x, TAPEWATCH_SITE);
Tensor hardtanh(const Tensor& x, Scalar min = -1, Scalar max = 1, TAPEWATCH_SITE);
// leaky_relu with a slope that can be trained: one value, or one for each channel, which is dim 1.
Tensor prelu(const Tensor& x, const Tensor& weight, TAPEWATCH_SITE);
// `approximate` is "none" or "tanh".
Tensor gelu(const Tensor& x, std::string_view approximate = "none", TAPEWATCH_SITE);
Tensor nan_to_num(const Tensor& x, std::optional<double> nan = {}, std::optional<double> posinf = {},
                  std::optional<double> neginf = {}, TAPEWATCH_SITE);
Tensor clamp(const Tensor& x, std::optional<Scalar> min, std::optional<Scalar> max = {}, TAPEWATCH_SITE);
Tensor clamp(const Tensor& x, const std::optional<Tensor>& min, const std::optional<Tensor>& max = {}, TAPEWATCH_SITE);
inline Tensor clamp_min(const Tensor& x, Scalar min, TAPEWATCH_SITE) { return x.clamp_min(min, site); }
inline Tensor clamp_max(const Tensor& x, Scalar max, TAPEWATCH_SITE) { return x.clamp_max(max, site); }

// a + alpha * b and a - alpha * b.
Tensor add(const Tensor& a, const Tensor& b, Scalar alpha = 1, TAPEWATCH_SITE);
Tensor add(const Tensor& a, Scalar b, Scalar alpha = 1, TAPEWATCH_SITE);
Tensor sub(const Tensor& a, const Tensor& b, Scalar alpha = 1, TAPEWATCH_SITE);
Tensor sub(const Tensor& a, Scalar b, Scalar alpha = 1, TAPEWATCH_SITE);

Tensor pow(const Tensor& a, Scalar b, TAPEWATCH_SITE);
Tensor pow(Scalar a, const Tensor& b, TAPEWATCH_SITE);

// The result of fmod has the sign of a, and that of remainder the sign of b. An integer divisor of 0 is an error, and
// checking a tensor for it synchronises with a device.
inline Tensor fmod(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.fmod(b, site); }
inline Tensor fmod(const Tensor& a, Scalar b, TAPEWATCH_SITE) { return a.fmod(b, site); }
inline Tensor remainder(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.remainder(b, site); }
inline Tensor remainder(const Tensor& a, Scalar b, TAPEWATCH_SITE) { return a.remainder(b, site); }

// where and masked_fill select rather than multiply, in backward too, so a NaN on the unselected side does not spread.
Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b, TAPEWATCH_SITE);
Tensor where(const Tensor& condition, const Tensor& a, Scalar b, TAPEWATCH_SITE);
Tensor where(const Tensor& condition, Scalar a, const Tensor& b, TAPEWATCH_SITE);
Tensor where(const Tensor& condition, Scalar a, Scalar b, TAPEWATCH_SITE);
Tensor masked_fill(const Tensor& x, const Tensor& mask, Scalar value, TAPEWATCH_SITE);
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Tensor& value, TAPEWATCH_SITE);

inline Tensor operator-(detail::Operand a) { return neg(a.tensor, a.where); }
inline Tensor operator+(detail::Operand a, const Tensor& b) { return add(a.tensor, b, 1, a.where); }
inline Tensor operator+(detail::Operand a, Scalar b) { return add(a.tensor, b, 1, a.where); }
inline Tensor operator+(Scalar a, detail::Operand b) { return add(b.tensor, a, 1, b.where); }
inline Tensor operator-(detail::Operand a, const Tensor& b) { return sub(a.tensor, b, 1, a.where); }
inline Tensor operator-(detail::Operand a, Scalar b) { return sub(a.tensor, b, 1, a.where); }
Tensor operator-(Scalar a, detail::Operand b);
inline Tensor operator*(detail::Operand a, const Tensor& b) { return mul(a.tensor, b, a.where); }
inline Tensor operator*(detail::Operand a, Scalar b) { return mul(a.tensor, b, a.where); }
inline Tensor operator*(Scalar a, detail::Operand b) { return mul(b.tensor, a, b.where); }
inline Tensor operator/(detail::Operand a, const Tensor& b) { return div(a.tensor, b, a.where); }
inline Tensor operator/(detail::Operand a, Scalar b) { return div(a.tensor, b, a.where); }
Tensor operator/(Scalar a, detail::Operand b);
inline Tensor operator%(detail::Operand a, const Tensor& b) { return remainder(a.tensor, b, a.where); }
inline Tensor operator%(detail::Operand a, Scalar b) { return remainder(a.tensor, b, a.where); }

// Both parameters are Operands; otherwise C++20's reversed form of == would make the call ambiguous.
inline Tensor operator==(detail::Operand a, detail::Operand b) { return eq(a.tensor, b.tensor, a.where); }
inline Tensor operator==(detail::Operand a, Scalar b) { return eq(a.tensor, b, a.where); }
inline Tensor operator==(Scalar a, detail::Operand b) { return eq(b.tensor, a, b.where); }
inline Tensor operator!=(detail::Operand a, detail::Operand b) { return ne(a.tensor, b.tensor, a.where); }
inline Tensor operator!=(detail::Operand a, Scalar b) { return ne(a.tensor, b, a.where); }
inline Tensor operator!=(Scalar a, detail::Operand b) { return ne(b.tensor, a, b.where); }
inline Tensor operator<(detail::Operand a, const Tensor& b) { return lt(a.tensor, b, a.where); }
inline Tensor operator<(detail::Operand a, Scalar b) { return lt(a.tensor, b, a.where); }
inline Tensor operator<(Scalar a, detail::Operand b) { return gt(b.tensor, a, b.where); }
inline Tensor operator<=(detail::Operand a, const Tensor& b) { return le(a.tensor, b, a.where); }
inline Tensor operator<=(detail::Operand a, Scalar b) { return le(a.tensor, b, a.where); }
inline Tensor operator<=(Scalar a, detail::Operand b) { return ge(b.tensor, a, b.where); }
inline Tensor operator>(detail::Operand a, const Tensor& b) { return gt(a.tensor, b, a.where); }
inline Tensor operator>(detail::Operand a, Scalar b) { return gt(a.tensor, b, a.where); }
inline Tensor operator>(Scalar a, detail::Operand b) { return lt(b.tensor, a, b.where); }
inline Tensor operator>=(detail::Operand a, const Tensor& b) { return ge(a.tensor, b, a.where); }
inline Tensor operator>=(detail::Operand a, Scalar b) { return ge(a.tensor, b, a.where); }
inline Tensor operator>=(Scalar a, detail::Operand b) { return le(b.tensor, a, b.where); }

// Logical operators, for bool tensors only.
Tensor operator&(detail::Operand a, const Tensor& b);
Tensor operator|(detail::Operand a, const Tensor& b);
Tensor operator~(detail::Operand a);

}  // namespace tapewatch
