// Records of the reductions other than sum and mean, and of cumsum, softmax and sorting.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/references.h"

namespace testing {
namespace {

using Reduce = std::function<double(const Values&)>;

double product_of(const Values& v) { return std::accumulate(v.begin(), v.end(), 1.0, std::multiplies()); }

double log_sum_exp(const Values& v) {
  return std::log(std::accumulate(v.begin(), v.end(), 0.0, [](double sum, double x) { return sum + std::exp(x); }));
}

Reduce norm_of(double p) {
  return [=](const Values& v) {
    double total = 0;
    for (const double x : v) total += p == 0 ? (x != 0 ? 1 : 0) : std::pow(std::abs(x), p);
    return p == 0 ? total : std::pow(total, 1 / p);
  };
}

// The reference for a stable argsort.
Values order_of(const Values& v, bool descending) {
  Values order(v.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](double i) { return v[static_cast<size_t>(i)] * (descending ? -1 : 1); });
  return order;
}

std::function<Values(Values)> sorted(bool descending) {
  return [=](Values v) {
    std::ranges::sort(v, {}, [&](double x) { return descending ? -x : x; });
    return v;
  };
}

Reduce best_of(bool largest) {
  return [=](const Values& v) { return sorted(largest)(v)[0]; };
}

Reduce place_of_best(bool largest) {
  return [=](const Values& v) { return order_of(v, largest)[0]; };
}

Values running_sums(Values v) {
  std::partial_sum(v.begin(), v.end(), v.begin());
  return v;
}

std::function<Values(Values)> shares(bool as_logarithms) {
  return [=](Values v) {
    const double total = log_sum_exp(v);
    for (double& x : v) x = as_logarithms ? x - total : std::exp(x - total);
    return v;
  };
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define EXTREMES(name, largest)                                                                            \
  {"a" #name,                                                                                              \
   {reduces(box, RUN(tw::a##name(x[0], {0, -1})), {1, 3, 1}, {3}, best_of(largest)),                       \
    reduces(box, RUN(x[0].a##name(1, true)), {2, 1, 3}, {2, 1, 3}, best_of(largest)),                      \
    reduces({}, RUN(x[0].a##name(0)), {}, {}, best_of(largest)),                                           \
    reduces({0, 3}, RUN(x[0].a##name(1)), {0, 1}, {0}, best_of(largest))},                                 \
   {ERROR("a reduced dim of shape [0, 3] is empty", none.a##name(0))},                                     \
   kIntegersToo},                                                                                          \
      {#name,                                                                                              \
       {reduces({7}, RUN(tw::name(x[0])), {1}, {}, best_of(largest)),                                      \
        reduces(box, RUN(std::get<0>(tw::name(x[0], -1))), {2, 3, 1}, {2, 3}, best_of(largest)),           \
        reduces({2, 3}, RUN(tw::name(x[0][0], x[0][1])), {1, 3}, {3}, best_of(largest)),                   \
        reduces({0, 3}, RUN(std::get<0>(x[0].name(1, true))), {0, 1}, {0, 1}, best_of(largest))},          \
       {ERROR("is empty", none.name()), ERROR("dim 2 is out of range", m.name(2))},                        \
       kIntegersToo},                                                                                      \
  {                                                                                                        \
    "arg" #name,                                                                                           \
        {reduces(box, RUN(tw::arg##name(x[0]).to(x[0])), {1, 1, 1}, {}, place_of_best(largest)),           \
         reduces(box, RUN(std::get<1>(x[0].name(1)).to(x[0])), {2, 1, 3}, {2, 3}, place_of_best(largest)), \
         reduces({3, 70}, RUN(x[0].arg##name(1, true).to(x[0])), {3, 1}, {3, 1}, place_of_best(largest)),  \
         reduces({0, 3}, RUN(x[0].arg##name(1).to(x[0])), {0, 1}, {0}, place_of_best(largest))},           \
        {ERROR("is empty", none.arg##name())}, kIntegersToo | kNoGradient                                  \
  }
// NOLINTEND(bugprone-macro-parentheses)

Records statistics_records() {
  const Tensor m = tw::ones({2, 3}), none = tw::ones({0, 3}), counts = tw::arange(3);
  const Index box = {2, 3, 3};
  const Reduce all = [](const Values& v) { return std::ranges::all_of(v, [](double x) { return x > -1; }); };
  const Reduce any = [](const Values& v) {
    return std::ranges::any_of(v, [](double x) { return std::floor(x) != 0; });
  };
  const auto variance = [](int correction, double power) -> Reduce {
    return [=](const Values& v) { return std::pow(variance_of(v, correction), power); };
  };
  const Reduce largest_size = [](const Values& v) { return std::max(best_of(true)(v), -best_of(false)(v)); };
  return {
      EXTREMES(max, true),
      EXTREMES(min, false),
      {"prod",
       {reduces({7}, RUN(tw::prod(x[0]).to(x[0])), {1}, {}, product_of),
        reduces({2, 6}, RUN(x[0].prod(1, true).to(x[0])), {2, 1}, {2, 1}, product_of),
        reduces({1, 2}, RUN(tw::prod(x[0], 0).to(x[0])), {1, 2}, {2}, product_of),
        reduces({}, RUN(x[0].prod(0).to(x[0])), {}, {}, product_of),
        reduces({0, 3}, RUN(x[0].prod(0).to(x[0])), {1, 3}, {3}, product_of)},
       {ERROR("prod: dim 2 is out of range", m.prod(2))},
       kIntegersToo},
      {"cumsum",
       {with_in_place(transforms(box, RUN(tw::cumsum(x[0], 1, x[0].dtype())), 1, 3, running_sums),
                      RUN(x[0].cumsum_(1))),
        transforms({2, 80}, RUN(x[0].cumsum(-1).to(x[0])), 1, 80, running_sums),
        transforms({0, 3}, RUN(x[0].cumsum(0).to(x[0])), 0, 0, running_sums)},
       {ERROR("cumsum: dim -3 is out of range", m.cumsum(-3))},
       kIntegersToo},
      {"all",
       {reduces(box, RUN(tw::all(x[0] > -1, 1)), {2, 1, 3}, {2, 3}, all),
        reduces(box, RUN((x[0] > -1).all()), {1, 1, 1}, {}, all),
        reduces({0, 3}, RUN(x[0].all(0, true)), {1, 3}, {1, 3}, all)},
       {ERROR("all: dim 2 is out of range", m.all(2))},
       kGivesBool | kIntegersToo},
      {"any",
       {reduces({9, 2}, RUN(tw::any(x[0].floor(), -1)), {9, 1}, {9}, any),
        reduces({0, 3}, RUN(x[0].any()), {1, 1}, {}, any)},
       {ERROR("any: dim 2 is out of range", m.any(2))},
       kGivesBool | kIntegersToo},
      {"sort",
       {transforms(box, RUN(std::get<0>(tw::sort(x[0]))), 2, 3, sorted(false)),
        transforms({4, 2}, RUN(std::get<0>(x[0].sort(0, true))), 0, 4, sorted(true)),
        transforms({0, 3}, RUN(std::get<0>(x[0].sort())), 1, 3, sorted(false))},
       {ERROR("sort: dim 2 is out of range", m.sort(2))},
       kIntegersToo},
      {"argsort",
       {transforms({3, 30}, RUN(tw::argsort(x[0]).to(x[0])), 1, 30, [](const Values& v) { return order_of(v, false); }),
        transforms({30, 2}, RUN(x[0].argsort(0, true).to(x[0])), 0, 30,
                   [](const Values& v) { return order_of(v, true); }),
        transforms({3, 0}, RUN(x[0].argsort().to(x[0])), 1, 0, sorted(false))},
       {ERROR("argsort: dim 2 is out of range", m.argsort(2))},
       kIntegersToo | kNoGradient},
      {"topk",
       {transforms({2, 5}, RUN(std::get<0>(tw::topk(x[0], 2))), 1, 2, sorted(true)),
        transforms({4, 2}, RUN(std::get<0>(x[0].topk(3, 0, false))), 0, 3, sorted(false)),
        transforms({0, 3}, RUN(std::get<0>(x[0].topk(0))), 1, 0, sorted(true))},
       {ERROR("k must be from 0 to 3, the size of dim 1, got 4", m.topk(4)), ERROR("got -1", m.topk(-1))},
       kIntegersToo},
      {"var",
       {reduces(box, RUN(tw::var(x[0])), {1, 1, 1}, {}, variance(1, 1)),
        reduces(box, RUN(x[0].var(false)), {1, 1, 1}, {}, variance(0, 1)),
        reduces(box, RUN(x[0].var(0)), {1, 3, 3}, {3, 3}, variance(1, 1)),
        reduces({0, 3}, RUN(tw::var(x[0], {0}, true, true)), {1, 3}, {1, 3}, variance(1, 1))},
       {ERROR("var: needs floating-point tensors, got int64", counts.var())}},
      {"std",
       {reduces(box, RUN(tw::std(x[0])), {1, 1, 1}, {}, variance(1, 0.5)),
        reduces(box, RUN(x[0].std({0, 2}, false, true)), {1, 3, 1}, {1, 3, 1}, variance(0, 0.5)),
        reduces({0, 3}, RUN(tw::std(x[0], 1)), {0, 1}, {0}, variance(1, 0.5))},
       {ERROR("std: dim 2 is out of range", m.std(2))}},
      {"linalg_vector_norm",
       {reduces(box, RUN(tw::linalg_vector_norm(x[0])), {1, 1, 1}, {}, norm_of(2)),
        reduces(box, RUN(tw::linalg_vector_norm(x[0], 1, {0, 1}, true)), {1, 1, 3}, {1, 1, 3}, norm_of(1)),
        reduces(box, RUN(tw::linalg_vector_norm(x[0], 3.5, 1)), {2, 1, 3}, {2, 3}, norm_of(3.5)),
        reduces({4}, RUN(tw::linalg_vector_norm(x[0], -1)), {1}, {}, norm_of(-1)),
        reduces({4}, RUN(tw::linalg_vector_norm(x[0], 0)), {1}, {}, norm_of(0)),
        reduces({4}, RUN(tw::linalg_vector_norm(x[0], HUGE_VAL)), {1}, {}, largest_size),
        reduces({0, 3}, RUN(tw::linalg_vector_norm(x[0], 2, 0)), {1, 3}, {3}, norm_of(2))},
       {ERROR("got int64", tw::linalg_vector_norm(counts)), ERROR("must be a number", tw::linalg_vector_norm(m, NAN))}},
      {"norm",
       {reduces(box, RUN(tw::norm(x[0], 1, {1})), {2, 1, 3}, {2, 3}, norm_of(1)),
        reduces({0}, RUN(x[0].norm()), {1}, {}, norm_of(2))},
       {ERROR("norm: dim 2 is out of range", m.norm(2, 2))}},
      {"logsumexp",
       {reduces(box, RUN(tw::logsumexp(x[0], {0, 2})), {1, 3, 1}, {3}, log_sum_exp),
        reduces(box, RUN(x[0].logsumexp(1, true)), {2, 1, 3}, {2, 1, 3}, log_sum_exp),
        reduces({0, 3}, RUN(x[0].logsumexp(0)), {1, 3}, {3}, log_sum_exp)},
       {ERROR("logsumexp: dim 2 is out of range", m.logsumexp(2))}},
      {"softmax",
       {transforms(box, RUN(tw::softmax(x[0], 1)), 1, 3, shares(false)),
        transforms({3, 0}, RUN(x[0].softmax(-1)), 1, 0, shares(false))},
       {ERROR("softmax: needs floating-point tensors", counts.softmax(0))}},
      {"log_softmax",
       {transforms(box, RUN(tw::log_softmax(x[0], -1)), 2, 3, shares(true)),
        transforms({3, 0}, RUN(x[0].log_softmax(0)), 0, 3, shares(true))},
       {ERROR("log_softmax: dim 2 is out of range", m.log_softmax(2))}},
  };
}

}  // namespace testing
