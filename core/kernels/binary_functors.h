// Elementwise ops of several tensors. See Note [Functors].
#pragma once

#include "core/kernels/unary_functors.h"

// NOLINTBEGIN(performance-unnecessary-value-param): operands are cheap to copy, except under create_graph
namespace tapewatch::detail::functors {

struct Add : Numeric<PassThrough, PassThrough> {
  TW_FORMULA value(auto a, auto b) { return a + b; }
};
struct Sub : Numeric<PassThrough, Reads<>> {
  TW_FORMULA value(auto a, auto b) { return a - b; }
  TW_FORMULA grad1(auto g) { return -g; }
};
struct AddScaled : Numeric<PassThrough, Reads<2>, NoGrad> {
  static constexpr int kFlops = 2;
  TW_FORMULA value(auto a, auto b, auto alpha) { return a + times(alpha, b); }
  TW_FORMULA grad1(auto g, auto alpha) { return times(g, alpha); }
};
struct Mul : Any<Reads<1>, Reads<0>> {
  TW_FORMULA value(auto a, auto b) { return a * b; }
  TW_FORMULA grad0(auto g, auto b) { return times(g, b); }
  TW_FORMULA grad1(auto g, auto a) { return times(g, a); }
};
struct Div : PromotesToFloat<Reads<1>, Reads<0, 1>> {
  TW_FORMULA value(auto a, auto b) { return a / b; }
  TW_FORMULA grad0(auto g, auto b) { return over(g, b); }
  TW_FORMULA grad1(auto g, auto a, auto b) { return -times_over(g, a / b, b); }
};

// times(), over() and times_over() as ops, for gradients that are recorded under create_graph.
struct Times : PromotesToFloat<Reads<1>, Reads<0>> {
  TW_FORMULA value(auto a, auto b) { return times(a, b); }
  TW_FORMULA grad0(auto g, auto b) { return times(g, b); }
  TW_FORMULA grad1(auto g, auto a) { return times(g, a); }
};
struct Over : PromotesToFloat<Reads<1>, Reads<0, 1>> {
  TW_FORMULA value(auto a, auto divisor) { return over(a, divisor); }
  TW_FORMULA grad0(auto g, auto divisor) { return over(g, divisor); }
  TW_FORMULA grad1(auto g, auto a, auto divisor) { return -times_over(g, over(a, divisor), divisor); }
};
struct TimesOver : PromotesToFloat<Reads<1, 2>, Reads<0, 2>, Reads<0, 1, 2>> {
  static constexpr int kFlops = 2;
  TW_FORMULA value(auto a, auto b, auto divisor) { return times_over(a, b, divisor); }
  TW_FORMULA grad0(auto g, auto b, auto divisor) { return times_over(g, b, divisor); }
  TW_FORMULA grad1(auto g, auto a, auto divisor) { return times_over(g, a, divisor); }
  TW_FORMULA grad2(auto g, auto a, auto b, auto divisor) { return -times_over(g, times_over(a, b, divisor), divisor); }
};

struct Pow : Numeric<Reads<0, 1>, Reads<0, 1, kResult>> {
  TW_FORMULA value(auto base, auto power) { return pow(base, power); }
  // With power 0 the op is constant, so the gradient is 0 even where 1 / base is not finite.
  TW_FORMULA grad0(auto g, auto base, auto power) {
    const auto constant = (power == 0) & ~isfinite(1 / base);
    const auto safe_base = where(constant, 1, base);
    // For a negative power, base^(power - 1) could leave the range before the result does, so divide instead.
    const auto divides = (power < 0) & (base != 0);
    const auto raised = pow(safe_base, where(divides, power, power - 1));
    return where(constant, 0, times_over(times(g, power), raised, where(divides, base, 1)));
  }
  TW_FORMULA grad1(auto g, auto base, auto power, auto y) {
    return times(times(g, y), log(where((base == 0) & (power >= 0), 1, base)));
  }
};
struct Atan2 : PromotesToFloat<Reads<0, 1>, Reads<0, 1>> {
  // g * a / (a^2 + b^2), scaled so that the squares stay in range. At the origin, where the angle jumps, it is 0.
  TW_FORMULA over_squared_radius(auto g, auto a, auto b) {
    const auto at_origin = (a == 0) & (b == 0);
    const auto scale = where(at_origin, 1, where(abs(a) > abs(b), abs(a), abs(b)));
    const auto u = a / scale, v = b / scale;
    return times_over(g, u / where(at_origin, 1, u * u + v * v), scale);
  }
  TW_FORMULA value(auto y, auto x) { return atan2(y, x); }
  TW_FORMULA grad0(auto g, auto y, auto x) { return over_squared_radius(g, x, y); }
  TW_FORMULA grad1(auto g, auto y, auto x) { return -over_squared_radius(g, y, x); }
};
// 1 / sqrt(a^2 + b^2) for a, b >= 0, without overflow in the squares.
struct InverseHypot : PromotesToFloat<Reads<0, kResult>, NoGrad> {
  TW_FORMULA value(auto a, auto b) {
    const auto larger = where(a < b, b, a), ratio = over(where(a < b, a, b), larger);
    return 1 / sqrt(1 + ratio * ratio) / larger;
  }
  TW_FORMULA grad0(auto g, auto a, auto y) { return -times(times(g, y), a * y * y); }
};
struct LogAddExp : PromotesToFloat<Reads<0, 1>, Reads<0, 1>> {
  // Equal infinities would give a difference of NaN.
  TW_FORMULA gap(auto a, auto b) { return where((a == b) & ~isfinite(a), 0, a - b); }
  TW_FORMULA value(auto a, auto b) { return where(a < b, b, a) + log1p(exp(-abs(gap(a, b)))); }
  TW_FORMULA grad0(auto g, auto a, auto b) { return times(g, sigmoid(gap(a, b))); }
  TW_FORMULA grad1(auto g, auto a, auto b) { return grad0(g, b, a); }
};
// The quotient in the gradient comes from the result, since a / b may round up to the next whole number.
struct Fmod : Numeric<PassThrough, Reads<0, 1>> {
  TW_FORMULA value(auto a, auto b) { return fmod(a, b); }
  TW_FORMULA grad1(auto g, auto a, auto b) { return times(g, round((value(a, b) - a) / b)); }
};
struct Remainder : Fmod {
  TW_FORMULA value(auto a, auto b) {
    const auto rest = fmod(a, b);
    return where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest);
  }
  TW_FORMULA grad1(auto g, auto a, auto b) { return times(g, round((value(a, b) - a) / b)); }
};
struct Prelu : FloatOnly<Reads<0, 1>, Reads<0>> {
  TW_FORMULA value(auto x, auto slope) { return LeakyRelu::value(x, slope); }
  TW_FORMULA grad0(auto g, auto x, auto slope) { return LeakyRelu::grad0(g, x, slope); }
  TW_FORMULA grad1(auto g, auto x) { return where(x > 0, 0, times(g, x)); }
};
struct Huber : FloatOnly<Reads<0, 1>, NoGrad> {
  TW_FORMULA slope(auto x, auto delta) { return where(abs(x) >= delta, delta * sign(x), x); }
  TW_FORMULA value(auto x, auto delta) { return slope(x, delta) * (x - 0.5 * slope(x, delta)); }
  TW_FORMULA grad0(auto g, auto x, auto delta) { return times(g, slope(x, delta)); }
};
// The binary cross-entropy of sigmoid(x), with a weight on its positive term. Both terms share one logarithm.
struct BinaryCrossEntropy : PromotesToFloat<Reads<0, 1, 2>, Reads<0, 2>, Reads<0, 1>> {
  // With abs() in place of where(), the derivatives at 0 would be wrong.
  TW_FORMULA tail(auto x) { return log1p(exp(where(x > 0, -x, x))); }
  TW_FORMULA positive(auto x, auto shared) { return where(x > 0, 0, -x) + shared; }
  TW_FORMULA negative(auto x, auto shared) { return where(x > 0, x, 0) + shared; }
  TW_FORMULA value(auto x, auto target, auto weight) {
    const auto shared = tail(x);
    return times(times(target, positive(x, shared)), weight) + times(1 - target, negative(x, shared));
  }
  TW_FORMULA grad0(auto g, auto x, auto target, auto weight) {
    return times(g, times(1 - target, sigmoid(x)) - times(times(target, weight), sigmoid(-x)));
  }
  TW_FORMULA grad1(auto g, auto x, auto weight) {
    const auto shared = tail(x);
    return times(g, times(weight, positive(x, shared)) - negative(x, shared));
  }
  TW_FORMULA grad2(auto g, auto x, auto target) { return times(g, times(target, positive(x, tail(x)))); }
};

// The input gradient of log_softmax, from the output gradient, the output y, and the output gradient's sum along the
// axis.
struct LogSoftmaxGradient : PromotesToFloat<PassThrough, Reads<1, 2>, Reads<1>> {
  static constexpr int kFlops = 3;
  // Above this log-probability, exp(y) is taken as 1 + expm1(y), so that a small gradient does not cancel.
  static constexpr double kLikely = -0.5;
  TW_FORMULA of_unlikely(auto gradient, auto y, auto total) { return gradient - times(exp(y), total); }
  TW_FORMULA value(auto gradient, auto y, auto total) {
    return where(y > kLikely, gradient - total - times(expm1(y), total), of_unlikely(gradient, y, total));
  }
  TW_FORMULA grad1(auto g, auto y, auto total) { return -times(g, times(exp(y), total)); }
  TW_FORMULA grad2(auto g, auto y) { return -times(g, exp(y)); }
};

// Maximum and Minimum propagate NaN. In a tie, each operand gets half of the gradient.
struct Maximum : PiecewiseLinear<Any<Reads<0, 1>, Reads<0, 1>>> {
  TW_FORMULA value(auto a, auto b) { return where((a > b) | isnan(a), a, b); }
  TW_FORMULA grad0(auto g, auto a, auto b) { return where(a < b, 0, where(a == b, 0.5 * g, g)); }
  TW_FORMULA grad1(auto g, auto a, auto b) { return grad0(g, b, a); }
};
struct Minimum : PiecewiseLinear<Any<Reads<0, 1>, Reads<0, 1>>> {
  TW_FORMULA value(auto a, auto b) { return where((a < b) | isnan(a), a, b); }
  TW_FORMULA grad0(auto g, auto a, auto b) { return Maximum::grad0(g, b, a); }
  TW_FORMULA grad1(auto g, auto a, auto b) { return Maximum::grad0(g, a, b); }
};

// Clamps with scalar bounds. At a bound the gradient is 0, as for relu.
struct ClampMin : PiecewiseLinear<Numeric<Reads<0, 1>, NoGrad>> {
  TW_FORMULA value(auto x, auto low) { return Maximum::value(x, low); }
  TW_FORMULA grad0(auto g, auto x, auto low) { return where(x > low, g, 0); }
};
struct ClampMax : PiecewiseLinear<Numeric<Reads<0, 1>, NoGrad>> {
  TW_FORMULA value(auto x, auto high) { return Minimum::value(x, high); }
  TW_FORMULA grad0(auto g, auto x, auto high) { return where(x < high, g, 0); }
};
struct Clamp : PiecewiseLinear<Numeric<Reads<0, 1, 2>, NoGrad, NoGrad>> {
  TW_FORMULA value(auto x, auto low, auto high) { return Minimum::value(Maximum::value(x, low), high); }
  TW_FORMULA grad0(auto g, auto x, auto low, auto high) { return where((x > low) & (x < high), g, 0); }
};
// A clamp with tensor bounds. Where x equals a bound and low < high, each of the two gets half of the gradient.
struct ClampBetween : PiecewiseLinear<Numeric<Reads<0, 1, 2>, Reads<0, 1, 2>, Reads<0, 1, 2>>> {
  TW_FORMULA value(auto x, auto low, auto high) { return Clamp::value(x, low, high); }
  TW_FORMULA grad0(auto g, auto x, auto low, auto high) {
    return where((x < low) | (x > high), 0, where(((x == low) | (x == high)) & (low < high), 0.5 * g, g));
  }
  TW_FORMULA grad1(auto g, auto x, auto low, auto high) {
    return where((x < low) & (low <= high), g, where((x == low) & (low < high), 0.5 * g, 0));
  }
  TW_FORMULA grad2(auto g, auto x, auto low, auto high) {
    return where((x > high) | (low > high), g, where((x == high) & (low < high), 0.5 * g, 0));
  }
};

struct Where : Any<Mask, Reads<0>, Reads<0>> {
  TW_FORMULA value(auto mask, auto a, auto b) { return where(mask, a, b); }
  TW_FORMULA grad1(auto g, auto mask) { return where(mask, g, 0); }
  TW_FORMULA grad2(auto g, auto mask) { return where(mask, 0, g); }
};

struct Equal : Predicate<NoGrad, NoGrad> {
  TW_FORMULA value(auto a, auto b) { return a == b; }
};
struct NotEqual : Predicate<NoGrad, NoGrad> {
  TW_FORMULA value(auto a, auto b) { return a != b; }
};
struct Less : Predicate<NoGrad, NoGrad> {
  TW_FORMULA value(auto a, auto b) { return a < b; }
};
struct LessEqual : Predicate<NoGrad, NoGrad> {
  TW_FORMULA value(auto a, auto b) { return a <= b; }
};
struct Greater : Predicate<NoGrad, NoGrad> {
  TW_FORMULA value(auto a, auto b) { return a > b; }
};
struct GreaterEqual : Predicate<NoGrad, NoGrad> {
  TW_FORMULA value(auto a, auto b) { return a >= b; }
};
struct LogicalAnd : Predicate<NoGrad, NoGrad> {
  TW_FORMULA value(auto a, auto b) { return (a != 0) & (b != 0); }
};
struct LogicalOr : Predicate<NoGrad, NoGrad> {
  TW_FORMULA value(auto a, auto b) { return (a != 0) | (b != 0); }
};

}  // namespace tapewatch::detail::functors
// NOLINTEND(performance-unnecessary-value-param)
