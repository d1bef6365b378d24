// The records of the elementwise ops with several operands.
#include <algorithm>
#include <cmath>

#include "tests/ops/records/domains.h"
#include "tests/ops/records/record.h"

namespace testing {
namespace {

using Element = std::function<double(const Values&)>;

// One way to call an op.
struct Form {
  int operands;  // how many are tensors; the others are scalars
  Op run;
  Element reference;
  Op in_place = nullptr;
};

// Runs each form on several shapes that broadcast. `mask` is the index of a bool operand, or -1.
Record elementwise(const std::string& name, const std::vector<Form>& forms, const std::vector<ErrorCase>& errors,
                   unsigned traits = kFloats, Domain domain = {}, int mask = -1) {
  const std::vector<std::vector<Index>> shapes = {{{2, 3}, {2, 3}, {2, 3}}, {{2, 3}, {3}, {}},
                                                  {{2, 1}, {3, 1, 2}, {2}}, {{}, {}, {}},
                                                  {{2, 0}, {1}, {0}},       {{3, 70}, {70}, {3, 1}}};
  Record record{name, {}, errors, traits};
  for (const Form& form : forms) {
    for (const std::vector<Index>& sizes : shapes) {
      const bool first_is_largest = sizes[0].size() >= sizes[1].size();
      Case entry{{}, form.run, broadcast(form.reference), first_is_largest ? form.in_place : nullptr};
      for (int i = 0; i < form.operands; ++i) entry.inputs.push_back({sizes[i], domain.low, domain.high, i == mask});
      record.cases.push_back(entry);
    }
  }
  return record;
}

double floored_remainder(double a, double b) { return a - b * std::floor(a / b); }

}  // namespace

// `v` holds one element of each operand.
#define IS(...) [](const Values& v) -> double { return __VA_ARGS__; }
// NOLINTBEGIN(bugprone-macro-parentheses): `op` is an operator
// The operands are rounded down, so that some pairs are equal.
#define COMPARISON(name, op)                                                                             \
  elementwise(#name,                                                                                     \
              {{2, RUN(tw::name(x[0].floor(), x[1].floor())), IS(std::floor(v[0]) op std::floor(v[1]))}, \
               {2, RUN(x[0].floor() op x[1].floor()), IS(std::floor(v[0]) op std::floor(v[1]))},         \
               {1, RUN(x[0].floor() op 1), IS(std::floor(v[0]) op 1)},                                   \
               {1, RUN(1 op x[0].floor()), IS(1 op std::floor(v[0]))}},                                  \
              {ERROR(#name ": shapes [2] and [3] do not broadcast", two op three)}, kGivesBool | kIntegersToo)
// NOLINTEND(bugprone-macro-parentheses)
#define BINARY(name, reference, domain, traits)                       \
  elementwise(#name, {{2, RUN(tw::name(x[0], x[1])), IS(reference)}}, \
              {ERROR(#name ": shapes [2] and [3] do not broadcast", two.name(three))}, traits, domain),
#define UNARY(...)
#define ACTIVATION(...)

Records binary_records() {
  const Tensor two = tw::ones({2}), three = tw::ones({3}), counts = tw::arange(2), flags = counts > 0;
  Records records = {
      elementwise("add",
                  {{2, RUN(x[0] + x[1]), IS(v[0] + v[1]), RUN(x[0] += x[1])},
                   {2, RUN(tw::add(x[0], x[1], 3)), IS(v[0] + 3 * v[1]), RUN(x[0].add_(x[1], 3))},
                   {1, RUN(2 + x[0]), IS(2 + v[0]), RUN(x[0] += 2)}},
                  {ERROR("add: shapes [2] and [3] do not broadcast", two + three),
                   ERROR("alpha must be an integer", tw::add(counts, counts, 0.5)),
                   ERROR("add_: the result is float32, and does not fit in place into int64", counts += 0.5),
                   ERROR("the result has shape [3, 2]", two.add_(three.unsqueeze(1)))},
                  kIntegersToo),
      elementwise("sub",
                  {{2, RUN(x[0] - x[1]), IS(v[0] - v[1]), RUN(x[0] -= x[1])},
                   {2, RUN(tw::sub(x[0], x[1], 3)), IS(v[0] - 3 * v[1]), RUN(x[0].sub_(x[1], 3))},
                   {1, RUN(x[0].sub(2, 3)), IS(v[0] - 6), RUN(x[0] -= 6)},
                   {1, RUN(2 - x[0]), IS(2 - v[0])}},
                  {ERROR("sub: is not defined for bool", flags - flags)}, kIntegersToo),
      elementwise("mul",
                  {{2, RUN(x[0] * x[1]), IS(v[0] * v[1]), RUN(x[0] *= x[1])},
                   {1, RUN(x[0] * x[0]), IS(v[0] * v[0]), RUN(x[0] *= x[0])},
                   {1, RUN(-3 * x[0]), IS(-3 * v[0]), RUN(x[0] *= -3)}},
                  {ERROR("mul: an operand is undefined", two * Tensor()),
                   ERROR("elements share memory", two.expand({2, 2}) *= 2)},
                  kIntegersToo),
      elementwise("div",
                  {{2, RUN(x[0] / x[1]), IS(v[0] / v[1]), RUN(x[0] /= x[1])},
                   {1, RUN(x[0] / 4), IS(v[0] / 4), RUN(x[0] /= 4)},
                   {1, RUN(4 / x[0]), IS(4 / v[0])}},
                  {ERROR("does not fit in place into int64", counts /= 2)}, kFloats, {0.3, 2}),
      elementwise("atan2", {{2, RUN(tw::atan2(x[0], x[1])), IS(std::atan2(v[0], v[1])), RUN(x[0].atan2_(x[1]))}},
                  {ERROR("atan2: shapes", two.atan2(three))}),
      elementwise("logaddexp", {{2, RUN(tw::logaddexp(x[0], x[1])), IS(std::log(std::exp(v[0]) + std::exp(v[1])))}},
                  {ERROR("logaddexp: shapes", two.logaddexp(three))}),
      // The divisors stay away from 0, also as integers.
      elementwise("fmod",
                  {{2, RUN(tw::fmod(x[0] * 7, x[1].abs() + 2)), IS(std::fmod(v[0] * 7, std::abs(v[1]) + 2))},
                   {1, RUN(tw::fmod(x[0] * 7, -3)), IS(std::fmod(v[0] * 7, -3))}},
                  {ERROR("fmod: integers cannot be divided by 0", counts.fmod(counts))}, kIntegersToo),
      elementwise(
          "remainder",
          {{2, RUN(tw::remainder(x[0] * 7, -2 - x[1].abs())), IS(floored_remainder(v[0] * 7, -2 - std::abs(v[1])))},
           {1, RUN(x[0] * 7 % 3), IS(floored_remainder(v[0] * 7, 3))}},
          {ERROR("remainder: integers cannot be divided by 0", counts % 0),
           ERROR("256 is outside the range of uint8", counts.to(tw::kUInt8) % 256)},
          kIntegersToo),
#include "tests/ops/records/elementwise.def"
      elementwise("clamp",
                  {{1, RUN(tw::clamp(x[0], -1, 1)), IS(std::clamp(v[0], -1.0, 1.0)), RUN(x[0].clamp_(-1, 1))},
                   {3, RUN(tw::clamp(x[0], x[1], x[2])), IS(std::min(std::max(v[0], v[1]), v[2])),
                    RUN(x[0].clamp_(x[1], x[2]))},
                   {2, RUN(x[0].clamp(x[1])), IS(std::max(v[0], v[1]))},
                   {2, RUN(tw::clamp(x[0], std::nullopt, x[1])), IS(std::min(v[0], v[1]))}},
                  {ERROR("needs a minimum", tw::clamp(two, std::optional<tw::Scalar>())),
                   ERROR("300 is outside the range of uint8", counts.to(tw::kUInt8).clamp(0, 300))},
                  kIntegersToo),
      elementwise("clamp_min", {{1, RUN(tw::clamp_min(x[0], 1)), IS(std::max(v[0], 1.0)), RUN(x[0].clamp_min_(1))}},
                  {ERROR("bool", flags.clamp_min(true))}, kIntegersToo),
      elementwise("clamp_max", {{1, RUN(tw::clamp_max(x[0], 1)), IS(std::min(v[0], 1.0)), RUN(x[0].clamp_max_(1))}},
                  {ERROR("bool", flags.clamp_max(true))}, kIntegersToo),
      elementwise("where",
                  {{3, RUN(tw::where(x[1], x[0], x[2])), IS(v[1] != 0 ? v[0] : v[2])},
                   {2, RUN(tw::where(x[1], x[0], 7)), IS(v[1] != 0 ? v[0] : 7)},
                   {2, RUN(tw::where(x[1], 7, x[0]) + tw::where(x[1], 1, 2).to(x[0])), IS(v[1] != 0 ? 8 : v[0] + 2)}},
                  {ERROR("where: the mask must be bool, got int64", two.where(counts, two))}, kIntegersToo, kAllReals,
                  1),
      elementwise("masked_fill",
                  {{2, RUN(tw::masked_fill(x[0], x[1], 7)), IS(v[1] != 0 ? 7 : v[0]), RUN(x[0].masked_fill_(x[1], 7))},
                   {2, RUN(x[0].masked_fill(x[1], tw::tensor(7))), IS(v[1] != 0 ? 7 : v[0]),
                    RUN(x[0].masked_fill_(x[1], tw::tensor(7)))}},
                  {ERROR("the mask must be bool", two.masked_fill(two, 1)),
                   ERROR("must have no dims", two.masked_fill(flags, two)),
                   ERROR("outside the range of int64", counts.masked_fill(flags, HUGE_VAL))},
                  kIntegersToo, kAllReals, 1),
      elementwise(
          "logical_and",
          {{2, RUN(tw::logical_and(x[0].floor(), x[1].floor())), IS(std::floor(v[0]) != 0 && std::floor(v[1]) != 0)},
           {2, RUN((x[0] > 0) & ~(x[1] > 0)), IS(v[0] > 0 && v[1] <= 0)}},
          {ERROR("needs bool tensors, got int64", counts & counts)}, kGivesBool | kIntegersToo),
      elementwise(
          "logical_or",
          {{2, RUN(tw::logical_or(x[0].floor(), x[1].floor())), IS(std::floor(v[0]) != 0 || std::floor(v[1]) != 0)},
           {2, RUN((x[0] > 0) | (x[1] > 0)), IS(v[0] > 0 || v[1] > 0)}},
          {ERROR("needs bool tensors, got float32", flags | two)}, kGivesBool | kIntegersToo),
      COMPARISON(eq, ==),
      COMPARISON(ne, !=),
      COMPARISON(lt, <),
      COMPARISON(le, <=),
      COMPARISON(gt, >),
      COMPARISON(ge, >=),
  };

  Record pow = elementwise("pow",
                           {{2, RUN(tw::pow(x[0], x[1])), IS(std::pow(v[0], v[1])), RUN(x[0].pow_(x[1]))},
                            {1, RUN(tw::pow(1.5, x[0])), IS(std::pow(1.5, v[0]))}},
                           {ERROR("negative power -1", counts.pow(-1))}, kFloats, {0.3, 2});
  for (const double power : {-1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 2.5, 3.0}) {
    pow.cases.push_back({{{{5}, 0.3, 2}},
                         RUN(x[0].pow(power)),
                         broadcast([=](const Values& v) { return std::pow(v[0], power); }),
                         RUN(x[0].pow_(power))});
  }
  records.push_back(pow);

  const Reference leaky = broadcast(IS(v[0] > 0 ? v[0] : v[1] * v[0]));
  const Reference by_channel = [=](const Arrays& a) { return leaky({a[0], {{a[1].sizes[0], 1}, a[1].values}}); };
  const Op prelu = RUN(tw::prelu(x[0], x[1]));
  records.push_back(
      {"prelu",
       {{{{{2, 3, 4}}, {{3}}}, prelu, by_channel}, {{{{5}}, {{1}}}, prelu, leaky}, {{{{0, 3}}, {{3}}}, prelu, leaky}},
       {ERROR("prelu: ", tw::prelu(tw::ones({2, 2}), three))}});
  return records;
}

}  // namespace testing
