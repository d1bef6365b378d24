// The derivatives of lgamma, for one thread of any back end.
#pragma once

#include <cmath>

#include "core/kernels/portable.h"

namespace tapewatch::detail {

// order! / x^(order + 1), given 1 / x.
TW_PORTABLE double pole_term(double inverse, int order) {
  double term = inverse;
  for (int i = 1; i <= order; ++i) term *= i * inverse;
  return term;
}

// For x >= 0. The recurrence moves x up to where the asymptotic series holds (Abramowitz and Stegun 6.4.6, 6.4.11).
TW_PORTABLE double polygamma_of_positive(double x, int order) {
  double sum = 0, denominator = 1;
  for (; order == 0 && x < 10; denominator *= x++) sum = sum * x + denominator;  // one division for all terms
  sum /= denominator;
  for (; x < 10 + 2 * order; ++x) sum += pole_term(1 / x, order);
  // B(2k) / (2k)!, from the Bernoulli numbers
  constexpr double kSeries[] = {
      1. / 12, -1. / 720, 1. / 30240, -1. / 1209600, 1. / 47900160, -691. / 1307674368000, 1. / 74724249600};
  const double inverse = 1 / x, power = pole_term(inverse, order);
  double series = 0;
  for (int k = 6; k >= 0; --k)
    series = kSeries[k] + series * ((order + 2 * k + 2) * (order + 2 * k + 3) * inverse * inverse);
  sum += power * (0.5 + series * (order + 1) * inverse);
  sum += order == 0 ? -std::log(x) : x < HUGE_VAL ? power * x / order : 0;
  return order % 2 == 0 ? -sum : sum;
}

// Derivative number `order` + 1 of lgamma. The periodic term of the reflection formula is taken at x's fraction.
TW_PORTABLE double polygamma_at(double x, double any_order) {
  if (!(any_order >= 0 && any_order < 1000)) return NAN;  // keeps the cast defined and the loops short
  const auto order = static_cast<int>(any_order);
  if (!(x < 0)) return polygamma_of_positive(x, order);
  const double fraction = x - std::floor(x);
  if (fraction == 0 && order % 2 == 0) return NAN;
  const double above = std::ceil(x) - x;  // 1 - fraction, without its rounding
  const double mirrored = polygamma_of_positive(1 - x, order) - polygamma_of_positive(above > 0 ? above : 1, order);
  return polygamma_of_positive(fraction, order) + (order % 2 == 0 ? mirrored : -mirrored);
}

}  // namespace tapewatch::detail
