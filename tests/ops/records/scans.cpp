// Records of cumprod, diff, median and searchsorted.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/references.h"

namespace testing {
namespace {

Values running_products(Values v) {
  std::partial_sum(v.begin(), v.end(), v.begin(), std::multiplies());
  return v;
}

Values differences(Values v) {
  std::adjacent_difference(v.begin(), v.end(), v.begin());
  return {v.begin() + 1, v.end()};
}

double lower_median(Values v) {
  std::ranges::sort(v);
  return v[(v.size() - 1) / 2];
}

// The tables are sorted first. Rounding down makes ties.
Case searches(const Index& table, const Index& values, bool right) {
  return {{{table}, {values}},
          RUN(tw::searchsorted(std::get<0>(x[0].floor().sort()), x[1].floor(), right, right).to(x[0].dtype())),
          [=](const Arrays& x) {
            return Array::generate(values, [&](Index i) {
              const double value = std::floor(x[1].at(i));
              double count = 0;
              for (i.back() = 0; i.back() < table.back(); ++i.back())
                count += std::floor(x[0].at(i)) < value + (right ? 1 : 0) ? 1 : 0;
              return count;
            });
          }};
}

}  // namespace

Records scan_records() {
  const Tensor m = tw::ones({2, 3});
  return {
      {"cumprod",
       {transforms({2, 5}, RUN(tw::cumprod(x[0], 1, x[0].dtype())), 1, 5, running_products),
        transforms({3, 2}, RUN(x[0].cumprod(0, x[0].dtype())), 0, 3, running_products),
        transforms({0, 2}, RUN(x[0].cumprod(1, x[0].dtype())), 1, 2, running_products)},
       {ERROR("dim 2 is out of range", m.cumprod(2))},
       kIntegersToo},
      {"diff",
       {transforms({2, 4}, RUN(tw::diff(x[0], 2)), 1, 2, [](const Values& v) { return differences(differences(v)); }),
        transforms({3, 2}, RUN(x[0].diff(1, 0, x[0].slice(0, -1), x[0].slice(0, 0, 1))), 0, 4,
                   [](const Values& v) {
                     return differences({v[2], v[0], v[1], v[2], v[0]});
                   }),
        transforms({0, 2}, RUN(x[0].diff(INT64_MAX)), 1, 0, differences)},
       {ERROR("n >= 0", m.diff(-1)), ERROR("differs from", m.diff(1, 1, m.t()))},
       kIntegersToo},
      {"median",
       {reduces({2, 3}, RUN(tw::median(x[0])), {1, 1}, {}, lower_median),
        reduces({2, 5}, RUN(std::get<0>(tw::median(x[0], 1))), {2, 1}, {2}, lower_median),
        reduces({4, 2}, RUN(x[0].gather(0, std::get<1>(x[0].median(0, true)))), {1, 2}, {1, 2}, lower_median),
        reduces({0, 2}, RUN(std::get<0>(x[0].median(1))), {0, 1}, {0}, lower_median)},
       {ERROR("there is no element to choose", tw::ones({2, 0}).median(1))},
       kIntegersToo},
      {"searchsorted",
       {searches({9}, {2, 4}, false), searches({2, 6}, {2, 5}, true), searches({0}, {2}, false),
        searches({3}, {0}, true)},
       {ERROR("differ only in the last dim, got [2, 3] and [3, 2]", tw::searchsorted(m, m.t()))},
       kNoGradient | kIntegersToo},
  };
}

}  // namespace testing
