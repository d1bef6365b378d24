// Records of the random ops with parameters, chosen so that the result is certain. random_test.cpp checks the
// distributions.
#include <algorithm>

#include "tests/support/references.h"

namespace testing {
namespace {

std::vector<Case> certain(const Op& run, const std::function<double(const Values&)>& element) {
  return {{{{{3, 5}}}, run, broadcast(element)}, {{{{0, 2}}}, run, broadcast(element)}};
}

// Only the largest element of each row has a weight.
Case draws_largest(int64_t rows, int64_t samples, bool replacement) {
  return transforms({rows, 4},
                    RUN(x[0].detach().gather(
                        1, tw::multinomial((x[0] == x[0].amax(1, true)).to(x[0].dtype()), samples, replacement))),
                    1, samples, [=](const Values& v) { return Values(samples, std::ranges::max(v)); });
}

}  // namespace

Records distribution_records() {
  const Tensor m = tw::ones({2, 3});
  return {
      {"normal",
       certain(RUN(tw::normal(x[0], tw::zeros_like(x[0])) + tw::normal(x[0], 0) +
                   tw::normal(2, 0, x[0].sizes(), x[0].options()) + tw::normal(3, tw::zeros_like(x[0]))),
               [](const Values& v) { return 2 * v[0] + 5; }),
       {ERROR("must not be negative", tw::normal(m, -m)), ERROR("must not be negative", tw::normal(m, -1))},
       kNoGradient},
      {"bernoulli",
       certain(RUN(tw::bernoulli(x[0].sign().relu())), [](const Values& v) { return v[0] > 0 ? 1 : 0; }),
       {ERROR("must be from 0 to 1", tw::bernoulli(2 * m)), ERROR("must be from 0 to 1", tw::bernoulli(m * NAN))},
       kNoGradient},
      {"bernoulli_",
       certain(RUN(tw::empty_like(x[0]).bernoulli_(1) - tw::empty_like(x[0]).bernoulli_(0)),
               [](const Values& /*unused*/) { return 1; }),
       {ERROR("must be from 0 to 1, got 2", m.bernoulli_(2))},
       kNoGradient | kIntegersToo},
      {"multinomial",
       {draws_largest(3, 1, false), draws_largest(2, 6, true), draws_largest(0, 1, true)},
       {ERROR("each row needs a positive one", (0 * m).multinomial(1)), ERROR("not negative", (-m).multinomial(1)),
        ERROR("must be finite", (m / 0).multinomial(1)),
        ERROR("4 samples need as many positive weights", m.multinomial(4))},
       kNoGradient},
  };
}

}  // namespace testing
