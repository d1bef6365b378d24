// The math functions at the limits of their range: accuracy, and independence of the other lanes.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/targets.h"

using namespace testing;

namespace {

struct MathFunction {
  const char* name;
  bool has_second;  // otherwise the second operand is ignored
  Tensor (*run)(const Tensor&, const Tensor&);
  long double (*exact)(long double, long double);
};

#define OF_ONE(name)                                                         \
  MathFunction {                                                             \
    (#name), false, [](const Tensor& x, const Tensor&) { return x.name(); }, \
        [](long double x, long double) { return std::name(x); }              \
  }
#define OF_TWO(name)                                                           \
  MathFunction {                                                               \
    (#name), true, [](const Tensor& x, const Tensor& y) { return x.name(y); }, \
        [](long double x, long double y) { return std::name(x, y); }           \
  }

std::vector<MathFunction> math_functions() {
  return {OF_ONE(exp),  OF_ONE(log),  OF_ONE(sin),  OF_ONE(cos),  OF_ONE(tan),   OF_ONE(asin),
          OF_ONE(acos), OF_ONE(atan), OF_ONE(sinh), OF_ONE(cosh), OF_TWO(atan2), OF_TWO(pow)};
}

template <class T>
std::vector<T> hard_inputs() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> inputs = {0, Limits::denorm_min(), 3 * Limits::denorm_min(), 1, 2, 3, Limits::max()};
  inputs.insert(inputs.end(), {Limits::infinity(), Limits::quiet_NaN()});
  for (int exponent = Limits::min_exponent - Limits::digits; exponent < Limits::max_exponent; exponent += 5)
    inputs.push_back(std::ldexp(T{1.7}, exponent));
  for (int step = 1; step < 200; ++step) inputs.push_back(static_cast<T>(step * step * 1e-3));
  // exp overflows at the logarithm of the largest number, and sinh and cosh log(2) later.
  for (int step = -10; step < 10; ++step)
    inputs.push_back(std::log(Limits::max()) + static_cast<T>(step * 0.09 + 0.01));
  inputs.push_back(std::nextafter(std::log(Limits::max()), T{0}));
  for (size_t i = 0, count = inputs.size(); i < count; ++i) inputs.push_back(-inputs[i]);
  return inputs;
}

// Zeros, with their sign, infinities and NaN have to be exact. So does a subnormal result that equals the input.
template <class T>
bool is_within_two_ulps(T got, long double exact, T input) {
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(rounded)) return std::isnan(got);
  if (exact == 0 || std::isinf(rounded) || (rounded == input && !std::isnormal(input)))
    return got == rounded && std::signbit(got) == std::signbit(rounded);
  const int exponent = std::max(std::ilogb(rounded), std::numeric_limits<T>::min_exponent - 1);
  return std::abs(got - exact) <= 2 * std::ldexp(std::numeric_limits<T>::epsilon(), exponent);
}

template <class T>
void check_math_functions() {
  std::vector<T> inputs = hard_inputs<T>();
  const Tensor x = tw::from_blob(inputs.data(), {std::ssize(inputs)}, tw::detail::dtype_of<T>());
  for (const MathFunction& function : math_functions()) {
    for (const T second : {T{1}, T{-0.0}, T{-2.5}, T{7}, T{-4}, T{0.3}, std::numeric_limits<T>::max()}) {
      const Tensor y = tw::full({1}, second, x.options()), together = function.run(x, y);
      for (int64_t i = 0; i < x.numel(); ++i) {
        const T got = together.data_ptr<const T>()[i];
        const T alone = function.run(x.narrow(0, i, 1), y).template item<T>();
        INFO(function.name << " of " << inputs[i] << " and " << second << " is " << got << ", and alone " << alone);
        REQUIRE(is_within_two_ulps(got, function.exact(inputs[i], second), inputs[i]));
        REQUIRE((got == alone || (std::isnan(got) && std::isnan(alone))));
      }
      if (!function.has_second) break;
    }
  }
}

}  // namespace

TEST_CASE("library math is within 2 ULPs over the whole range, whatever the other lanes hold") {
  on_each_instruction_set([] {
    check_math_functions<float>();
    check_math_functions<double>();
  });
}

TEST_CASE("the gradient of lgamma is the digamma function") {
  // At n + 1, that is the nth harmonic number less Euler's constant. Below 0 it follows from its recurrence.
  const double at_half = -std::numbers::egamma - 2 * std::numbers::ln2;
  Values inputs = {-0.0, 0, -0.5, 0.5, 1},
         expected = {HUGE_VAL, -HUGE_VAL, at_half + 2, at_half, -std::numbers::egamma};
  for (int n = 1; n < 40; ++n) inputs.push_back(n + 1), expected.push_back(expected.back() + 1.0 / n);
  on_each_instruction_set([&] {
    for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64}) {
      const Tensor x = leaf(inputs).to(dtype);
      CHECK(holds(tw::autograd::grad({x.lgamma().sum()}, {x})[0], expected, dtype == tw::kFloat32 ? 6e-8 : 2e-15));
    }
  });
}
