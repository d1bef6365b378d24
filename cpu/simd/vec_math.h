// The math functions that formulas call, on Vec. Each comes from library_math.h, unless an overload here is faster or
// covers more of the range. A lane's result never depends on its neighbours, so neither layout nor threads change it.
#pragma once

#include <Eigen/Core>
#include <limits>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>

#include "core/kernels/polygamma.h"
#include "cpu/simd/library_math.h"

namespace tapewatch::detail::cpu::TW_ISA {

template <class T>
inline constexpr bool kIsFloat = std::is_floating_point_v<T>;
template <class T>
inline constexpr bool kIsFloat32 = std::is_same_v<T, float>;

// Applies one of Eigen's packet functions to a Vec.
template <class T, class Function>
TW_PORTABLE Vec<T> by_eigen(Vec<T> x, Function function) {
  using Packet = typename Eigen::internal::packet_traits<T>::type;
  return Vec<T>(__builtin_bit_cast(Native<T>, function(__builtin_bit_cast(Packet, x.raw))));
}
#define TW_BY_EIGEN(function, x) by_eigen(x, [](const auto& packet) { return Eigen::internal::function(packet); })

// The defaults. Overload resolution prefers the more specialised versions below.
#define TW_DEFAULT_FUNCTION(name, ulp)              \
  template <class T, class... More>                 \
  TW_PORTABLE Vec<T> name(Vec<T> x, More... more) { \
    return library::name(x, more...);               \
  }
TW_MATH_FUNCTIONS(TW_DEFAULT_FUNCTION)

template <class T>
TW_PORTABLE Mask<T> isnan(Vec<T> x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

template <class T>
TW_PORTABLE Vec<T> abs(Vec<T> x) {
  if constexpr (kIsFloat<T>)
    return TW_BY_EIGEN(pabs, x);
  else
    return where(x < 0, -x, x);
}

// Rounding leaves integers unchanged.
#define TW_ROUNDING(name, function)    \
  template <class T>                   \
  TW_PORTABLE Vec<T> name(Vec<T> x) {  \
    if constexpr (kIsFloat<T>)         \
      return TW_BY_EIGEN(function, x); \
    else                               \
      return x;                        \
  }
TW_ROUNDING(floor, pfloor)
TW_ROUNDING(ceil, pceil)
TW_ROUNDING(round, print)

template <class T>
TW_PORTABLE Vec<T> sqrt(Vec<T> x) {
  return TW_BY_EIGEN(psqrt, x);
}

// exp of the `wanted` lanes, which are not is_safe_for_exp. Masked scores are often so far out that no call is needed.
template <class T>
[[gnu::noinline]] Vec<T> extreme_exp(Vec<T> x, Mask<T> wanted) {
  const Mask<T> saturated = abs(x) > (kIsFloat32<T> ? 105 : 750);
  const Vec<T> limit = where(x < 0, 0, std::numeric_limits<T>::infinity());
  if (!(wanted & ~saturated).any()) return limit;
  // SLEEF's float64 exp overflows a little early.
  const Mask<T> large = ~saturated & (x > 709);
  return where(saturated, limit, large.any() ? where(large, TW_BY_LANE(exp, x), library::exp(x)) : library::exp(x));
}

// a * b + c. It is an FMA where the instruction set has one, even under -ffp-contract=off.
template <class T>
TW_PORTABLE Vec<T> multiply_add(Vec<T> a, std::type_identity_t<Vec<T>> b, std::type_identity_t<Vec<T>> c) {
  return by_eigen(a, [&]<class Packet>(const Packet& packet) {
    return Eigen::internal::pmadd(packet, __builtin_bit_cast(Packet, b.raw), __builtin_bit_cast(Packet, c.raw));
  });
}

// Horner's method. Float32 needs fewer terms, and leaves out the first kSkipped.
template <size_t kSkipped = 0, size_t kTerms, class T>
TW_PORTABLE Vec<T> polynomial(const double (&highest_first)[kTerms], Vec<T> x) {
  Vec<T> sum = highest_first[kSkipped];
#pragma GCC unroll 32
  for (size_t term = kSkipped + 1; term < kTerms; ++term) sum = multiply_add(sum, x, highest_first[term]);
  return sum;
}

template <class T>
using FloatBits = Native<std::conditional_t<kIsFloat32<T>, uint32_t, uint64_t>>;
template <class T>
inline constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
// The bias of the exponent field.
template <class T>
inline constexpr int kExponentBias = std::numeric_limits<T>::max_exponent - 1;
// Adding this rounds to an integer, and leaves it in the lowest bits.
template <class T>
inline constexpr T kRounder = kIsFloat32<T> ? 0x1.8p23 : 0x1.8p52;
// ln 2 in two parts, of which the first has an exact product with any exponent.
template <class T>
inline constexpr T kLn2[] = {kIsFloat32<T> ? 0x1.62e4p-1 : 0x1.62e42feep-1,
                             kIsFloat32<T> ? 1.42860682e-6 : 1.9082149292705877e-10};

template <class T>
TW_PORTABLE Mask<T> is_safe_for_exp(Vec<T> x) {
  return abs(x) < (kIsFloat32<T> ? 86 : 700);
}

// exp(x) = power * (1 + rest) where is_safe_for_exp, by Cody-Waite range reduction and a Taylor series; `power` is a
// power of two. exp, expm1 and tanh share this, and it takes half the instructions of Eigen's exp.
template <class T>
struct SplitExp {
  TW_PORTABLE explicit SplitExp(Vec<T> x) {
    static constexpr double kSeries[] = {1. / 6227020800, 1. / 479001600, 1. / 39916800, 1. / 3628800,
                                         1. / 362880,     1. / 40320,     1. / 5040,     1. / 720,
                                         1. / 120,        1. / 24,        1. / 6,        1. / 2};
    constexpr T kBiased = kRounder<T> + kExponentBias<T>;
    const Vec<T> rounded = multiply_add(x, std::numbers::log2e, kBiased), exponent = rounded - kBiased;
    const Vec<T> r = multiply_add(exponent, -kLn2<T>[1], multiply_add(exponent, -kLn2<T>[0], x));
    power = Vec<T>(reinterpret_cast<Native<T>>(reinterpret_cast<FloatBits<T>>(rounded.raw) << kMantissaBits<T>));
    rest = multiply_add(r * r, polynomial < kIsFloat32<T> ? 6 : 0 > (kSeries, r), r);
  }

  TW_PORTABLE Vec<T> value() const { return multiply_add(power, rest, power); }
  TW_PORTABLE Vec<T> minus_one() const { return multiply_add(power, rest, power - 1); }

  Vec<T> power, rest;
};

// Inlined, because a library call would slow down the formulas that are built on exp. The library takes only the lanes
// whose result is near overflow or subnormal.
template <class T>
TW_PORTABLE Vec<T> exp(Vec<T> x) {
  const Mask<T> safe = is_safe_for_exp(x);
  const Vec<T> usual = SplitExp(where(safe, x, 0)).value();
  return (~safe).any() ? where(safe, usual, extreme_exp(x, ~safe)) : usual;
}

template <class T>
TW_PORTABLE Vec<T> expm1(Vec<T> x) {
  const Mask<T> safe = is_safe_for_exp(x);
  const Vec<T> usual = where(x == 0, x, SplitExp(where(safe, x, 0)).minus_one());
  return (~safe).any() ? where(safe, usual, extreme_exp(x, ~safe) - 1) : usual;
}

// For a positive normal number, which is 2^exponent * (1 + f) with 1 + f between the roots of 1/2 and of 2. Then
// log(1 + f) = 2 atanh(s) for s = f / (2 + f), and 2s = f - s * f.
template <class T>
TW_PORTABLE Vec<T> log_of_normal(Vec<T> x) {
  static constexpr double kSeries[] = {2. / 21, 2. / 19, 2. / 17, 2. / 15, 2. / 13,
                                       2. / 11, 2. / 9,  2. / 7,  2. / 5,  2. / 3};
  const auto bits_of = [](Vec<T> value) { return reinterpret_cast<FloatBits<T>>(value.raw); };
  const FloatBits<T> biased = (bits_of(x) + (bits_of(1) - bits_of(std::numbers::sqrt2 / 2))) >> kMantissaBits<T>;
  const Vec<T> exponent =
      Vec<T>(reinterpret_cast<Native<T>>(biased + bits_of(kRounder<T>))) - (kRounder<T> + kExponentBias<T>);
  const Vec<T> f = Vec<T>(reinterpret_cast<Native<T>>(bits_of(x) + bits_of(1) - (biased << kMantissaBits<T>))) - 1;
  const Vec<T> s = f / (2 + f), square = s * s;
  const Vec<T> excess = multiply_add(square, polynomial < kIsFloat32<T> ? 6 : 0 > (kSeries, square), -f);
  return multiply_add(exponent, kLn2<T>[0], f + multiply_add(s, excess, exponent * kLn2<T>[1]));
}

template <class T>
Vec<T> log(Vec<T> x) {
  using Limits = std::numeric_limits<T>;
  const Vec<T> special = where(x == 0, -Limits::infinity(), where(x < 0, Limits::quiet_NaN(), x));
  const Vec<T> usual = where((x > 0) & (x <= Limits::max()), log_of_normal(x), special);
  const Mask<T> subnormal = (x > 0) & (x < Limits::min());
  return subnormal.any() ? where(subnormal, library::log(x), usual) : usual;
}

// The factor x / (sum - 1) corrects for the rounding of 1 + x. SLEEF's log1p overflows for large x.
template <class T>
Vec<T> log1p(Vec<T> x) {
  const Vec<T> sum = 1 + x;
  return where((sum == 1) | (sum == std::numeric_limits<T>::infinity()), x, log(sum) * (x / (sum - 1)));
}

// tanh(x) = expm1(2x) / (expm1(2x) + 2), which rounds to 1 before 2x reaches 40.
template <class T>
TW_PORTABLE Vec<T> tanh(Vec<T> x) {
  const Vec<T> growth = SplitExp(where(abs(x) > 20, 40, 2 * abs(x))).minus_one();
  const Vec<T> ratio = growth / (growth + 2);
  return where(x < 0, -ratio, where(x == 0, x, ratio));
}

// In float32, Eigen's sine and cosine are faster than SLEEF's.
inline Vec<float> sin(Vec<float> x) { return where(isnan(x), x, TW_BY_EIGEN(psin, x)); }
inline Vec<float> cos(Vec<float> x) { return where(isnan(x), x, TW_BY_EIGEN(pcos, x)); }

// SLEEF's float64 tan drops the last bit of a subnormal number.
inline Vec<double> tan(Vec<double> x) { return where(abs(x) < 1e-300, x, library::tan(x)); }

// SLEEF's erf and erfc take two to eight times as long as the three functions below, and gelu is built on erfc.
// Eigen's erf underflows internally for tiny x, where erf is linear.
inline Vec<float> erf(Vec<float> x) { return where(abs(x) >= 1e-5, TW_BY_EIGEN(perf, x), x * 1.1283791670955126); }

#ifdef __FP_FAST_FMA
// sin(x + kQuarterTurns * pi / 2) for |x| < 1e8, by Cody-Waite range reduction and Taylor series. It needs FMA.
template <int kQuarterTurns>
TW_PORTABLE Vec<double> shifted_sin(Vec<double> x) {
  static constexpr double kForSin[] = {1.0 / 355687428096000, -1.0 / 1307674368000, 1.0 / 6227020800, -1.0 / 39916800,
                                       1.0 / 362880,          -1.0 / 5040,          1.0 / 120,        -1.0 / 6};
  static constexpr double kForCos[] = {1.0 / 20922789888000,
                                       -1.0 / 87178291200,
                                       1.0 / 479001600,
                                       -1.0 / 3628800,
                                       1.0 / 40320,
                                       -1.0 / 720,
                                       1.0 / 24,
                                       -1.0 / 2,
                                       1};
  constexpr double kTwoOverPi = 0x1.45f306dc9c883p-1;
  constexpr double kHalfPi[] = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
  const Vec<double> rounded = multiply_add(x, kTwoOverPi, kRounder<double>), turns = kRounder<double> - rounded;
  Vec<double> r = x;
  TW_UNROLLED (part, 3) r = multiply_add(turns, kHalfPi[part], r);
  const Vec<double> square = r * r, sine = multiply_add(r * square, polynomial(kForSin, square), r);
  const auto quadrant = reinterpret_cast<Native<uint64_t>>(rounded.raw) + kQuarterTurns;
  const Vec<double> result = where(Mask<double>{(quadrant & 1) != 0}, polynomial(kForCos, square), sine);
  return where(Mask<double>{(quadrant & 2) != 0}, -result, result);
}

// SLEEF's take twice as long for most arguments beyond 10.
inline Vec<double> sin(Vec<double> x) {
  const Vec<double> usual = where(x == 0, x, shifted_sin<0>(x));
  const Mask<double> large = abs(x) >= 1e8;
  return large.any() ? where(large, library::sin(x), usual) : usual;
}

inline Vec<double> cos(Vec<double> x) {
  const Mask<double> large = abs(x) >= 1e8;
  return large.any() ? where(large, library::cos(x), shifted_sin<1>(x)) : shifted_sin<1>(x);
}
#endif

// Both polynomials are Chebyshev fits, to within 4e-17. From 6 on, erf rounds to 1.
inline Vec<double> erf(Vec<double> x) {
  // erf(x) / x - 1 in terms of x * x, up to 1
  static constexpr double kNear[] = {-7.7958988270021425e-10, 1.3720064546777686e-08,  -1.6208483801871705e-07,
                                     1.6447424703317362e-06,  -1.4924736907419661e-05, 0.00012055294904839707,
                                     -0.00085483259753896918, 0.0052239776071164225,   -0.02686617064323777,
                                     0.11283791670945006,     -0.37612638903183543,    0.12837916709551256};
  // erfc(x) * exp(x * x) in terms of (x - 2.5) / (x + 2.5), for x from 1 to 6
  static constexpr double kFar[] = {-1.5876338931273441e-06, -2.2328516517555215e-06, 7.4997350507632989e-06,
                                    1.8596747731144528e-05,  -3.4175718896856294e-05, -0.00012887483134837842,
                                    0.00022837996332576431,  0.00087591528757743279,  -0.0026423659518134547,
                                    -0.0039937011601230291,  0.039922539075465231,    -0.12503305237891782,
                                    0.25171319321744878,     -0.37173673394897294,    0.21080636406114359};
  const Vec<double> magnitude = where(abs(x) < 6, abs(x), 6);
  const Vec<double> far = 1 - exp(-magnitude * magnitude) * polynomial(kFar, (magnitude - 2.5) / (magnitude + 2.5));
  return where(abs(x) >= 1, where(x < 0, -far, far), multiply_add(x, polynomial(kNear, magnitude * magnitude), x));
}

// Chebyshev fits of erfc(x) * exp(x * x) * (x + centre) in terms of (x - centre) / (x + centre), to within 2e-8 and
// 3e-17, from 0 to where erfc underflows.
template <class T>
Vec<T> erfc(Vec<T> x) {
  static constexpr double kForFloat[] = {0.000162010953, 0.000660790058, -0.000531333804, -0.00482958522, 0.00841902018,
                                         0.0283674641,   -0.171253902,   0.453913536,     -0.804651766,   1.05403183};
  static constexpr double kForDouble[] = {
      -3.2744015103629463e-09, -1.5053200120204315e-08, 1.0257167711219558e-08, 1.2770365612890532e-07,
      -8.6405698317014339e-08, -8.5248443324575121e-07, 1.4310763508529521e-06, 4.6993474385261993e-06,
      -1.8863471119694955e-05, -3.6373673231797127e-06, 0.00017681340298725465, -0.00045505209422397325,
      -0.00028095894235236437, 0.0061120555603100951,   -0.026370053335044292,  0.076381514918143212,
      -0.17401093724007291,    0.33085158787759567,     -0.54085383131323583,   0.77320870226524474,
      -0.97654872908088197,    1.0959956610004911};
  constexpr double kCentre = kIsFloat32<T> ? 2.5 : 4, kUnderflows = kIsFloat32<T> ? 10.25 : 27.5;
  const Vec<T> magnitude = where(abs(x) > kUnderflows, kUnderflows, abs(x));
  const Vec<T> inverse = 1 / (magnitude + kCentre), mapped = (magnitude - kCentre) * inverse;
  const Vec<T> scaled = inverse * (kIsFloat32<T> ? polynomial(kForFloat, mapped) : polynomial(kForDouble, mapped));
  // exp would magnify the square's rounding error, so the result is corrected for it. That works only with FMA.
  const Vec<T> square = magnitude * magnitude, rounding = multiply_add(magnitude, -magnitude, square);
  const Vec<T> tail = exp(-square) * multiply_add(scaled, rounding, scaled);
  return where(x < 0, 2 - tail, where(x == 0, 1, tail));
}

// SLEEF's sinh and cosh overflow where exp(|x|) does, which is before they should. The C library takes those lanes.
template <class T>
TW_PORTABLE Mask<T> is_near_overflow(Vec<T> x) {
  return abs(x) > (kIsFloat32<T> ? 88 : 709);
}

template <class T>
Vec<T> sinh(Vec<T> x) {
  const Mask<T> large = is_near_overflow(x);
  return large.any() ? where(large, TW_BY_LANE(sinh, x), library::sinh(x)) : library::sinh(x);
}

template <class T>
Vec<T> cosh(Vec<T> x) {
  const Mask<T> large = is_near_overflow(x);
  return large.any() ? where(large, TW_BY_LANE(cosh, x), library::cosh(x)) : library::cosh(x);
}

// Applies a function of Vec<double> to either float type.
template <class Function, class T, class... More>
TW_PORTABLE Vec<T> in_double(const Function& function, Vec<T> x, More... more) {
  if constexpr (kIsFloat32<T>) {
    return narrowed(function(widened_half<0>(x), widened_half<0>(more)...),
                    function(widened_half<1>(x), widened_half<1>(more)...), kEachLane<float>);
  } else {
    return function(x, more...);
  }
}

// SLEEF's pow is little faster than the C library's with FMA and slower without, and it overflows early. Float32 can
// afford the rounding of exp(power * log(base)) in double, which is faster on wide vectors.
template <class T>
Vec<T> pow(Vec<T> base, Vec<T> power) {
  if constexpr (!kIsFloat<T>) {
    return by_lane([](T a, T b) { return integer_power(a, b); }, base, power);
  } else if constexpr (!kIsFloat32<T> || kVectorBytes < 32) {
    return TW_BY_LANE(pow, base, power);
  } else {
    const auto raised = [](Vec<double> a, Vec<double> b) __attribute__((always_inline)) {
      const Vec<double> exponent = b * log_of_normal(a);
      return SplitExp(where(exponent > 200, 200, where(exponent < -200, -200, exponent))).value();
    };
    const Vec<T> size = where(base == 0, 0, in_double(raised, abs(base), power));
    const Mask<T> is_whole = power == floor(power), is_odd = is_whole & (power != 2 * floor(0.5 * power));
    const Mask<T> is_negative{reinterpret_cast<Native<int32_t>>(base.raw) < 0};
    const Vec<T> usual = where(is_negative & is_odd, -size, size);
    const Mask<T> special = isnan(base * 0 + power * 0) | ((base < 0) & ~is_whole) | ((base == 0) & (power <= 0));
    return special.any() ? where(special, TW_BY_LANE(pow, base, power), usual) : usual;
  }
}

// SLEEF's fmod is exact only while the quotient is moderate and the operands are far from the ends of the range.
template <class T>
Vec<T> fmod(Vec<T> a, Vec<T> b) {
  if constexpr (kIsFloat<T>) {
    const Mask<T> usual = (abs(b) > 1e-20) & (abs(b) < 1e20) & (abs(a) < 1e6 * abs(b));
    return (~usual & (b != 0)).any() ? TW_BY_LANE(fmod, a, b) : where(usual, library::fmod(a, b), Vec<T>(NAN));
  } else {
    return by_lane([](T x, T y) { return integer_fmod(x, y); }, a, b);
  }
}

// For x >= 0, by the same recurrence and asymptotic series as polygamma_of_positive().
inline Vec<double> digamma(Vec<double> x) {
  // B(2k) / 2k, from the Bernoulli numbers
  static constexpr double kSeries[] = {1. / 12, -691. / 32760, 1. / 132, -1. / 240, 1. / 252, -1. / 120, 1. / 12};
  constexpr int kShift = 10;
  const Mask<double> is_small = x < kShift;
  Vec<double> moved = where(is_small, x, 1), sum = 0, denominator = 1;
  TW_UNROLLED (step, kShift) sum = sum * moved + denominator, denominator = denominator * moved, moved = moved + 1;
  moved = where(is_small, moved, x);
  const Vec<double> inverse = 1 / moved, series = inverse * (0.5 + inverse * polynomial(kSeries, inverse * inverse));
  return log(moved) - (series + where(is_small, sum / denominator, 0));
}

template <class T>
Vec<T> polygamma(Vec<T> x, std::type_identity_t<Vec<T>> order) {
  const Mask<T> is_usual = (x > 0) & (order == 0);
  const Vec<T> usual = in_double(digamma, abs(x));
  const auto of_any = [](T value, T n) { return static_cast<T>(polygamma_at(value, n)); };
  return (~is_usual).any() ? where(is_usual, usual, by_lane(of_any, x, order)) : usual;
}

}  // namespace tapewatch::detail::cpu::TW_ISA
