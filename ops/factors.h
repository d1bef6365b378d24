// Parts of products, made of ordinary ops. They divide by no factor, so zeros are no special case at any order.
#pragma once

#include "tapewatch/tensor.h"

namespace tapewatch::detail {

// Along the last dim, the product of the factors before each.
Tensor products_before(const Tensor& factors);

// x as factors * 2^exponents, in float64. Along the last dim, the product of any run of finite factors that are not
// zero is near 1. The exponents are not recorded.
struct BalancedFactors {
  explicit BalancedFactors(const Tensor& x);
  Tensor factors, exponents;
};

// x * 2^exponents, also where that power is out of range.
Tensor times_power_of_two(const Tensor& x, const Tensor& exponents);

}  // namespace tapewatch::detail
