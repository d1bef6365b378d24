#include <algorithm>
#include <cmath>

#include "tests/ops/records/record.h"

namespace testing {
namespace {

struct Domain {
  double low = -2, high = 2;
};

Record unary(const std::string& name, const Op& run, const Op& in_place, const std::function<double(double)>& reference,
             const ErrorCase& error, Domain domain = {}, unsigned traits = kFloats) {
  Record record{name, {}, {error}, traits};
  // 70 elements leave a part of a vector over at every width.
  for (const Index& sizes : std::vector<Index>{{}, {2, 3}, {7, 10}, {3, 0}}) {
    record.cases.push_back({{{sizes, domain.low, domain.high}},
                            run,
                            broadcast([=](const Values& x) { return reference(x[0]); }),
                            in_place});
  }
  return record;
}

double sigmoid(double v) { return 1 / (1 + std::exp(-v)); }

}  // namespace

// The function, the in-place method and an error; `v` is an element.
#define UNARY(name, reference, ...)                                                                  \
  unary(                                                                                             \
      #name, RUN(tw::name(x[0])), RUN(x[0].name##_()), [](double v) -> double { return reference; }, \
      ERROR(#name ": ", Tensor().name()), __VA_ARGS__)
#define FUNCTION(name, call, reference, cause, bad_call, ...) \
  unary(                                                      \
      #name, RUN(call), nullptr, [](double v) -> double { return reference; }, ERROR(cause, bad_call), __VA_ARGS__)

Records unary_records() {
  const Domain usual, positive{0.2, 3}, within_one{-0.9, 0.9};
  const Tensor counts = tw::arange(3);
  const double root_two = std::sqrt(2.0), pi = std::acos(-1.0);
  Records records = {
      UNARY(neg, -v, usual, kIntegersToo),
      UNARY(abs, std::abs(v), usual, kIntegersToo),
      UNARY(sign, (v > 0) - (v < 0), usual, kIntegersToo),
      UNARY(square, v * v, usual, kIntegersToo),
      UNARY(floor, std::floor(v), usual, kIntegersToo),
      UNARY(ceil, std::ceil(v), usual, kIntegersToo),
      UNARY(round, std::nearbyint(v), usual, kIntegersToo),
      UNARY(relu, std::max(v, 0.0), usual, kIntegersToo),
      UNARY(reciprocal, 1 / v, positive),
      UNARY(sqrt, std::sqrt(v), positive),
      UNARY(rsqrt, 1 / std::sqrt(v), positive),
      UNARY(exp, std::exp(v), usual),
      UNARY(expm1, std::expm1(v), usual),
      UNARY(log, std::log(v), positive),
      UNARY(log1p, std::log1p(v), within_one),
      UNARY(sin, std::sin(v), usual),
      UNARY(cos, std::cos(v), usual),
      UNARY(tan, std::tan(v), within_one),
      UNARY(asin, std::asin(v), within_one),
      UNARY(acos, std::acos(v), within_one),
      UNARY(atan, std::atan(v), usual),
      UNARY(sinh, std::sinh(v), usual),
      UNARY(cosh, std::cosh(v), usual),
      UNARY(tanh, std::tanh(v), usual),
      UNARY(erf, std::erf(v), usual),
      UNARY(erfc, std::erfc(v), usual),
      UNARY(sigmoid, sigmoid(v), usual),
      FUNCTION(silu, tw::silu(x[0]), v * sigmoid(v), "floating-point tensor, got int64", tw::silu(counts), usual),
      FUNCTION(elu, tw::elu(x[0], 1.5), v > 0 ? v : 1.5 * std::expm1(v), "elu: needs a floating", tw::elu(counts),
               usual),
      FUNCTION(leaky_relu, tw::leaky_relu(x[0], 0.2), v > 0 ? v : 0.2 * v, "floating", tw::leaky_relu(counts), usual),
      FUNCTION(softplus, tw::softplus(x[0], 2, 2), v > 1 ? v : std::log1p(std::exp(2 * v)) / 2, "floating",
               tw::softplus(counts), usual),
      // Dividing by the mask makes infinities and NaN.
      FUNCTION(nan_to_num, tw::nan_to_num(x[0] + x[0].detach().ceil() / (x[0].abs() > 1.5), 5, 6, 7),
               std::abs(v) > 1.5   ? v + std::ceil(v)
               : std::ceil(v) == 0 ? 5
               : v > 0             ? 6
                                   : 7,
               "undefined", Tensor().nan_to_num(), usual),
      FUNCTION(nan_to_num_, x[0].masked_fill(x[0] > 1, NAN).nan_to_num_(5), v > 1 ? 5 : v, "to a leaf",
               leaf({1}).nan_to_num_(), usual),
      FUNCTION(logical_not_, x[0].floor().logical_not_().detach(), std::floor(v) == 0, "to a leaf",
               leaf({1}).logical_not_(), usual, kNoGradient | kIntegersToo),
      FUNCTION(isnan, tw::isnan(x[0].sqrt()), v < 0, "isnan: ", Tensor().isnan(), usual, kGivesBool),
      FUNCTION(isinf, tw::isinf(x[0].floor().log()), v >= 0 && v < 1, "isinf: ", Tensor().isinf(), usual, kGivesBool),
      FUNCTION(isfinite, tw::isfinite(x[0].floor().log()), v >= 1, "isfinite: ", Tensor().isfinite(), usual,
               kGivesBool),
      FUNCTION(logical_not, tw::logical_not(x[0].floor()), std::floor(v) == 0, "undefined", Tensor().logical_not(),
               usual, kGivesBool | kIntegersToo),
  };
  Record gelu = unary(
      "gelu", RUN(tw::gelu(x[0])), nullptr, [=](double v) { return v * (1 + std::erf(v / root_two)) / 2; },
      ERROR(R"(got "fast\x1b")", tw::gelu(tw::ones({1}), "fast\x1b")));
  gelu.cases.push_back({{{{7}}}, RUN(tw::gelu(x[0], "tanh")), broadcast([=](const Values& v) {
                          return v[0] * (1 + std::tanh(std::sqrt(2 / pi) * (v[0] + 0.044715 * std::pow(v[0], 3)))) / 2;
                        })});
  records.push_back(gelu);
  return records;
}

}  // namespace testing
