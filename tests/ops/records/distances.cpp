// Records of normalize, cosine_similarity and cdist.
#include <cmath>

#include "tests/support/references.h"

namespace testing {
namespace {

double p_norm(const Values& v, double order) {
  double total = 0;
  for (const double value : v)
    total = std::isinf(order) ? std::max(total, std::abs(value)) : total + std::pow(std::abs(value), order);
  return std::isinf(order) ? total : std::pow(total, 1 / order);
}

Array unit_vectors(const Array& x, size_t dim, double order) {
  Index kept = x.sizes;
  kept[dim] = 1;
  return broadcast([](const Values& v) { return v[0] / v[1]; })(
      {x, reduced(x, kept, [=](const Values& v) { return p_norm(v, order); })});
}

Case to_unit_length(const Index& sizes, double order, int64_t dim) {
  return {
      {{sizes}}, RUN(tw::normalize(x[0], order, dim)), [=](const Arrays& x) { return unit_vectors(x[0], dim, order); }};
}

Case cosines(const Index& a, const Index& b, int64_t dim, const Index& sizes) {
  return {{{a}, {b}}, RUN(tw::cosine_similarity(x[0], x[1], dim)), [=](const Arrays& x) {
            Index kept = sizes;
            kept.insert(kept.begin() + dim, 1);
            const Array products = broadcast([](const Values& v) { return v[0] * v[1]; })(
                {unit_vectors(x[0], dim, 2), unit_vectors(x[1], dim, 2)});
            return Array{sizes, reduced(products, kept, sum_of).values};
          }};
}

// The two sets of points are apart, since a distance has a kink at 0.
Case distances(const Index& a, const Index& b, double order, const Index& sizes) {
  return {{{a}, {b, 3, 5}}, RUN(tw::cdist(x[0], x[1], order)), [=](const Arrays& x) {
            return Array::generate(sizes, [&](const Index& i) {
              Index from = i, to = i;
              to[i.size() - 2] = i.back();
              Values offsets;
              for (from.back() = 0; (to.back() = from.back()) < a.back(); ++from.back())
                offsets.push_back(x[0].at(from) - x[1].at(to));
              return p_norm(offsets, order);
            });
          }};
}

}  // namespace

Records distance_records() {
  const Tensor m = tw::ones({2, 3});
  return {
      {"normalize",
       {to_unit_length({2, 3}, 2, 1), to_unit_length({3, 2}, 1, 0), to_unit_length({0, 2}, 2, 1)},
       {ERROR("eps must not be negative", tw::normalize(m, 2, 1, -1))}},
      {"cosine_similarity",
       {cosines({2, 3, 2}, {2, 3, 2}, 1, {2, 2}), cosines({2, 1, 3}, {1, 3, 3}, 2, {2, 3}),
        cosines({0, 2}, {1, 2}, 1, {0})},
       {ERROR("shapes [2, 3] and [3, 2]", tw::cosine_similarity(m, m.t()))}},
      {"cdist",
       {distances({2, 2, 3}, {3, 3}, 2, {2, 2, 3}), distances({27, 3}, {26, 3}, 2, {27, 26}),
        distances({2, 2}, {3, 2}, 1, {2, 3}), distances({2, 2}, {2, 2}, 3, {2, 2}),
        distances({2, 3}, {2, 3}, INFINITY, {2, 2}), distances({0, 2}, {3, 2}, 2, {0, 3})},
       {ERROR("needs shapes [..., n, d] and [..., m, d]", tw::cdist(m, m.t())),
        ERROR("the order must not be negative", tw::cdist(m, m, -1))}},
  };
}

}  // namespace testing
