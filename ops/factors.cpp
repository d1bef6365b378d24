#include "ops/factors.h"

#include <numbers>

#include "ops/elementwise.h"
#include "tapewatch/shape.h"

namespace tapewatch::detail {
namespace {

Tensor moved_back(const Tensor& values, int64_t by, double filler) {
  return values.size(-1) > 0 ? constant_pad_nd(values.slice(-1, 0, -by), {by, 0}, filler) : values;
}

}  // namespace

// Each step doubles how far back it reaches.
Tensor products_before(const Tensor& factors) {
  Tensor products = moved_back(factors, 1, 1);
  for (int64_t back = 1; back < factors.size(-1) - 1; back *= 2)
    products = functors::times(products, moved_back(products, back, 1));
  return products;
}

BalancedFactors::BalancedFactors(const Tensor& x) {
  const Tensor wide = x.to(kFloat64);
  const Tensor logs = wide.detach().abs().log_().mul_(std::numbers::log2e).nan_to_num(0, 0, 0);
  const Tensor totals = logs.cumsum(-1).round_();
  exponents = totals - moved_back(totals, 1, 0);
  factors = times_power_of_two(wide, -exponents);
}

Tensor times_power_of_two(const Tensor& x, const Tensor& exponents) {
  constexpr int kMostInTwoSteps = 2046;
  const Tensor whole = exponents.clamp(-kMostInTwoSteps, kMostInTwoSteps), half = (whole / 2).floor_();
  return x * pow(2, half) * pow(2, whole - half);
}

}  // namespace tapewatch::detail
