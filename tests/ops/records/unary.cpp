// The records of the elementwise ops with one operand. Most are rows of elementwise.def.
#include <algorithm>
#include <cmath>

#include "tests/ops/records/domains.h"
#include "tests/ops/records/record.h"

namespace testing {
namespace {

Record unary(const std::string& name, const Op& run, const Op& in_place, const std::function<double(double)>& reference,
             const ErrorCase& error, Domain domain = {}, unsigned traits = kFloats) {
  Record record{name, {}, {error}, traits};
  // 70 elements end in a partial vector at every vector width.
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

// In a reference, `v` is an element.
#define UNARY(name, reference, domain, traits)                                                       \
  unary(                                                                                             \
      #name, RUN(tw::name(x[0])), RUN(x[0].name##_()), [](double v) -> double { return reference; }, \
      ERROR(#name ": ", Tensor().name()), domain, traits),
#define FUNCTION(name, call, reference, cause, bad_call, ...) \
  unary(                                                      \
      #name, RUN(call), nullptr, [](double v) -> double { return reference; }, ERROR(cause, bad_call), __VA_ARGS__)
#define ACTIVATION(name, reference, domain, ...)                       \
  FUNCTION(name, tw::name(x[0] __VA_OPT__(, ) __VA_ARGS__), reference, \
           #name ": needs a floating-point tensor, got int64", tw::name(counts), domain),
#define BINARY(...)

Records unary_records() {
  const Tensor counts = tw::arange(3);
  const double root_two = std::sqrt(2.0), pi = std::acos(-1.0);
  Records records = {
#include "tests/ops/records/elementwise.def"
      FUNCTION(hardtanh, tw::hardtanh(x[0], -0.5, 1), std::clamp(v, -0.5, 1.0), "needs min <= max, got 1 and 0",
               tw::hardtanh(counts, 1, 0), kAllReals),
      // Dividing by the mask makes infinities and NaN.
      FUNCTION(nan_to_num, tw::nan_to_num(x[0] + x[0].detach().ceil() / (x[0].abs() > 1.5), 5, 6, 7),
               std::abs(v) > 1.5   ? v + std::ceil(v)
               : std::ceil(v) == 0 ? 5
               : v > 0             ? 6
                                   : 7,
               "undefined", Tensor().nan_to_num(), kAllReals),
      FUNCTION(nan_to_num_, x[0].masked_fill(x[0] > 1, NAN).nan_to_num_(5), v > 1 ? 5 : v, "to a leaf",
               leaf({1}).nan_to_num_(), kAllReals),
      FUNCTION(logical_not_, x[0].floor().logical_not_().detach(), std::floor(v) == 0, "to a leaf",
               leaf({1}).logical_not_(), kAllReals, kNoGradient | kIntegersToo),
      FUNCTION(isnan, tw::isnan(x[0].sqrt()), v < 0, "isnan: ", Tensor().isnan(), kAllReals, kGivesBool),
      FUNCTION(isinf, tw::isinf(x[0].floor().log()), v >= 0 && v < 1, "isinf: ", Tensor().isinf(), kAllReals,
               kGivesBool),
      FUNCTION(isfinite, tw::isfinite(x[0].floor().log()), v >= 1, "isfinite: ", Tensor().isfinite(), kAllReals,
               kGivesBool),
      FUNCTION(logical_not, tw::logical_not(x[0].floor()), std::floor(v) == 0, "undefined", Tensor().logical_not(),
               kAllReals, kGivesBool | kIntegersToo),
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
