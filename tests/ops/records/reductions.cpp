// Records of sum, mean, sum_to_size, equal and allclose.
#include <algorithm>
#include <cmath>

#include "tests/support/references.h"

namespace testing {
namespace {

Case sums(const Index& from, const Op& run, const Index& kept, const Index& sizes, bool mean = false) {
  return reduces(from, run, kept, sizes, mean ? mean_of : sum_of);
}

Case answers(const Index& sizes, const std::function<bool(const Tensor&)>& question, bool expected) {
  return {{{sizes}}, RUN(tw::full({}, question(x[0]), x[0].device())), [=](const Arrays& /*unused*/) {
            return Array{{}, {expected ? 1.0 : 0.0}};
          }};
}

}  // namespace

#define ASK(...) [](const Tensor& x) { return __VA_ARGS__; }

Records reduction_records() {
  const Tensor m = tw::ones({2, 3});
  const Index box = {2, 3, 4};
  return {
      {"sum",
       {sums(box, RUN(tw::sum(x[0], x[0].dtype())), {1, 1, 1}, {}),
        sums(box, RUN(tw::sum(x[0], {0, -1}, true, x[0].dtype())), {1, 3, 1}, {1, 3, 1}),
        sums(box, RUN(x[0].sum(1).to(x[0])), {2, 1, 4}, {2, 4}), sums(box, RUN(x[0].sum({}).to(x[0])), {1, 1, 1}, {}),
        sums({}, RUN(x[0].sum(0).to(x[0])), {}, {}), sums({0, 3}, RUN(x[0].sum(0).to(x[0])), {1, 3}, {3}),
        sums({40, 50}, RUN(x[0].sum(0).to(x[0])), {1, 50}, {50}),
        sums({40, 50}, RUN(x[0].sum(1).to(x[0])), {40, 1}, {40})},
       {ERROR("sum: dim 2 is out of range; expected -2 to 1", m.sum(2)), ERROR("appears twice", m.sum({1, -1}))},
       kIntegersToo},
      {"mean",
       {sums(box, RUN(tw::mean(x[0])), {1, 1, 1}, {}, true),
        sums(box, RUN(tw::mean(x[0], {0, 2})), {1, 3, 1}, {3}, true),
        sums(box, RUN(x[0].mean(-1, true)), {2, 3, 1}, {2, 3, 1}, true),
        sums({0, 3}, RUN(x[0].mean(0)), {1, 3}, {3}, true), sums({0, 3}, RUN(x[0].mean(1)), {0, 1}, {0}, true)},
       {ERROR("mean: needs a floating-point dtype, got int64", tw::arange(3).mean())}},
      {"sum_to_size",
       {sums(box, RUN(x[0].sum_to_size({3, 1})), {1, 3, 1}, {3, 1}),
        sums({1, 2}, RUN(x[0].sum_to_size({2})), {1, 2}, {2}),
        sums({0, 2}, RUN(x[0].sum_to_size({1, 2})), {1, 2}, {1, 2})},
       {ERROR("shape [2] does not broadcast", m.sum_to_size({2}))}},
      {"equal",
       {answers(box, ASK(tw::equal(x, x.clone())), true), answers(box, ASK(x.equal(x.abs())), false),
        answers({1}, ASK(x.equal(x[0])), false), answers({0}, ASK(x.equal(x)), true)},
       {ERROR("undefined", m.equal(Tensor()))},
       kGivesBool | kIntegersToo},
      {"allclose",
       {answers(box, ASK(tw::allclose(x + 0.01, x, 0, 0.02)), true),
        answers(box, ASK(x.allclose(x * 1.01, 0.001, 0)), false), answers(box, ASK(x.log().allclose(x.log())), false),
        answers(box, ASK(x.log().allclose(x.log(), 0, 0, true)), true),
        answers(box, ASK(x.allclose(x / 0, 1, 1)), false), answers(box, ASK((x / 0).allclose(x / 0)), true),
        answers({0}, ASK(x.allclose(x)), true)},
       {ERROR("allclose: shapes", m.allclose(m.t())), ERROR("must not be negative", m.allclose(m, -1))},
       kGivesBool},
  };
}

}  // namespace testing
