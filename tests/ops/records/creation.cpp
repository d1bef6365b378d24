// Records of factories and of ops that overwrite a tensor. A factory uses only its input's shape, dtype and device.
#include <cmath>

#include "tests/ops/records/record.h"

namespace testing {
namespace {

Record filled(const std::string& name, const Op& run, double value, const std::vector<ErrorCase>& errors,
              unsigned traits = kNoGradient | kIntegersToo) {
  Record record{name, {}, errors, traits};
  for (const Index& sizes : std::vector<Index>{{}, {3, 7}, {0, 2}}) {
    record.cases.push_back({{{sizes}}, run, broadcast([=](const Values& /*unused*/) { return value; })});
  }
  return record;
}

Case gives(const Op& run, const Array& result) {
  return {{{{0}}}, run, [=](const Arrays& /*unused*/) { return result; }};
}

// 1 where the value is in the range.
Tensor is_within(const Tensor& x, double low, double high) { return ((x >= low) & (x < high)).to(x.dtype()); }

}  // namespace

Records creation_records() {
  using namespace tw::indexing;
  const Tensor m = tw::ones({2, 3});
  const int64_t huge = int64_t{1} << 31;
  const auto written = [](const Arrays& x) {
    return Array::generate(x[0].sizes, [&](const Index& i) { return x[1].at(i); });
  };
  const auto column_written = [](const Arrays& x) {
    return Array::generate(x[0].sizes, [&](const Index& i) {
      return i[1] == 1 ? x[1].at({0, i[0]}) : i[1] == 2 ? 7 : x[0].at(i);
    });
  };
  const Op put = RUN(x[0].clone().index_put_({Slice(), 1}, x[1]).index_put_({Ellipsis, 2}, 7));
  return {
      filled("empty", RUN(tw::empty(x[0].sizes(), x[0].options()).fill_(4)), 4,
             {ERROR("empty: shape [2, -1] has a negative size", tw::empty({2, -1})),
              ERROR("overflows", tw::empty({huge, huge, 4})), ERROR("overflows", tw::empty({0, huge, huge, huge})),
              ERROR("out of memory", tw::empty({huge, 1 << 24}))}),
      filled("zeros", RUN(tw::zeros(x[0].sizes(), x[0].options())), 0,
             {ERROR("zeros: only floating-point tensors have gradients",
                    tw::zeros({1}, tw::dtype(tw::kInt64).requires_grad(true)))}),
      filled("ones", RUN(tw::ones(x[0].sizes(), x[0].options())), 1, {ERROR("at most 8 dims", tw::ones(Index(9, 1)))}),
      filled("full", RUN(tw::full(x[0].sizes(), -3, x[0].options())), -3,
             {ERROR("256 is outside the range of uint8", tw::full({1}, 256, tw::kUInt8)),
              ERROR("range of float32", tw::full({1}, 1e39))}),
      filled("empty_like", RUN(tw::empty_like(x[0]).fill_(4)), 4, {ERROR("undefined", tw::empty_like(Tensor()))}),
      filled("zeros_like", RUN(tw::zeros_like(x[0])), 0, {ERROR("zeros_like: ", tw::zeros_like(Tensor()))}),
      filled("ones_like", RUN(tw::ones_like(x[0])), 1, {ERROR("undefined", tw::ones_like(Tensor()))}),
      filled("full_like", RUN(tw::full_like(x[0], 5)), 5, {ERROR("range of int32", tw::full_like(m, NAN, tw::kInt32))}),
      filled("new_empty", RUN(x[0].new_empty(x[0].sizes()).fill_(4)), 4, {ERROR("negative size", m.new_empty({-1}))}),
      filled("new_zeros", RUN(x[0].new_zeros(x[0].sizes())), 0, {ERROR("negative size", m.new_zeros({-1}))}),
      filled("new_ones", RUN(x[0].new_ones(x[0].sizes())), 1, {ERROR("negative size", m.new_ones({-1}))}),
      filled("new_full", RUN(x[0].new_full(x[0].sizes(), 6)), 6,
             {ERROR("range of uint8", m.new_full({1}, -1, tw::kUInt8))}),
      filled("randint", RUN(is_within(tw::randint(-3, 2, x[0].sizes(), x[0].options()), -3, 2)), 1,
             {ERROR("needs low < high, got 0 and 0", tw::randint(0, {1})),
              ERROR("range of uint8", tw::randint(257, {1}, tw::kUInt8))}),
      filled("randint_like", RUN(tw::randint_like(x[0], 4, 5)), 4,
             {ERROR("needs low < high", tw::randint_like(m, -1))}),
      {"randperm",
       {gives(RUN(std::get<0>(tw::randperm(4, x[0].options()).sort())), {{4}, {0, 1, 2, 3}}),
        gives(RUN(tw::randperm(0, x[0].options())), {{0}, {}})},
       {ERROR("negative size", tw::randperm(-1)), ERROR("range of uint8", tw::randperm(300, tw::kUInt8))},
       kNoGradient | kIntegersToo},
      {"eye",
       {gives(RUN(tw::eye(2, 3, x[0].options())), {{2, 3}, {1, 0, 0, 0, 1, 0}}),
        gives(RUN(tw::eye(0, x[0].options())), {{0, 0}, {}})},
       {ERROR("negative size", tw::eye(-1))},
       kNoGradient | kIntegersToo},
      {"linspace",
       {gives(RUN(tw::linspace(6, -2, 5, x[0].options())), {{5}, {6, 4, 2, 0, -2}}),
        gives(RUN(tw::linspace(3, 9, 1, x[0].options())), {{1}, {3}}),
        gives(RUN(tw::linspace(0, 1, 0, x[0].options())), {{0}, {}})},
       {ERROR("needs finite bounds", tw::linspace(0, NAN, 2)), ERROR("negative size", tw::linspace(0, 1, -1))},
       kNoGradient | kIntegersToo},
      filled("rand", RUN(is_within(tw::rand(x[0].sizes(), x[0].options()), 0, 1)), 1,
             {ERROR("got int64", tw::rand({1}, tw::kInt64))}, kNoGradient),
      filled("randn", RUN(is_within(tw::randn(x[0].sizes(), x[0].options()), -9, 9)), 1,
             {ERROR("got bool", tw::randn({1}, tw::kBool))}, kNoGradient),
      filled("rand_like", RUN(is_within(tw::rand_like(x[0]), 0, 1)), 1,
             {ERROR("got int64", tw::rand_like(m, tw::kInt64))}, kNoGradient),
      filled("randn_like", RUN(is_within(tw::randn_like(x[0]), -9, 9)), 1,
             {ERROR("undefined", tw::randn_like(Tensor()))}, kNoGradient),
      filled("uniform_", RUN(is_within(x[0].detach().uniform_(5, 6), 5, 6)), 1,
             {ERROR("low <= high", m.uniform_(1, 0))}, kNoGradient),
      filled("normal_", RUN(is_within(x[0].detach().normal_(100, 2), 80, 120)), 1,
             {ERROR("not be negative", m.normal_(0, -1))}, kNoGradient),
      filled("fill_", RUN(x[0].clone().fill_(6)), 6, {ERROR("to a leaf that requires a gradient", leaf({1}).fill_(0))},
             kIntegersToo),
      filled("zero_", RUN(x[0].clone().zero_()), 0,
             {ERROR("zero_: cannot write in place to a view of a leaf", leaf({1})[0].zero_())}, kIntegersToo),
      {"arange",
       {gives(RUN(tw::arange(3, x[0].options())), {{3}, {0, 1, 2}}),
        gives(RUN(tw::arange(5, -2, -3, x[0].options())), {{3}, {5, 2, -1}}),
        gives(RUN(tw::arange(2.0, 7.5, 5.0, x[0].options())), {{2}, {2, 7}}),
        gives(RUN(tw::arange(2, 2, x[0].options())), {{0}, {}})},
       {ERROR("a step that is not 0", tw::arange(0, 1, 0)), ERROR("leads away", tw::arange(1, 0)),
        ERROR("overflows", tw::arange(1e30)), ERROR("range of uint8", tw::arange(300, tw::kUInt8))},
       kNoGradient | kIntegersToo},
      {"tensor",
       {gives(RUN(tw::tensor({{1, 2}, {3, 4}}, x[0].options())), {{2, 2}, {1, 2, 3, 4}}),
        gives(RUN(tw::tensor(5, x[0].options())), {{}, {5}}), gives(RUN(tw::tensor({5.}, x[0].options())), {{1}, {5}}),
        gives(RUN(tw::tensor(std::vector<float>(), x[0].options())), {{0}, {}})},
       {ERROR("differ in length", tw::tensor({{1, 2}, {3}})), ERROR("range of uint8", tw::tensor({-1}, tw::kUInt8))},
       kNoGradient | kIntegersToo},
      {"copy_",
       {{{{{2, 3}}, {{3}}}, RUN(x[0].clone().copy_(x[1])), written, RUN(x[0].copy_(x[1]))},
        {{{{0, 2}}, {{}}}, RUN(x[0].clone().copy_(x[1])), written}},
       {ERROR("copy_: a source of shape [2, 3] does not broadcast to the target's shape [3]", m[0] = m)},
       kIntegersToo},
      {"index_put_",
       {{{{{2, 4}}, {{1, 2}}}, put, column_written}, {{{{0, 3}}, {{1, 0}}}, put, column_written}},
       {ERROR("index_put_: index 5 is out of range", m.index_put_({5}, 0))},
       kIntegersToo},
  };
}

}  // namespace testing
