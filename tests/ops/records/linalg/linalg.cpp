// Records of linear algebra ops. The references use Laplace expansion and Cramer's rule.
#include <cmath>

#include "tests/support/references.h"

namespace testing {
namespace {

using Matrix = std::vector<Values>;

// Adds 8 along the anti-diagonal, which makes a sample well-conditioned and makes LU pivot.
Tensor regular(const Tensor& x) { return x + 8 * tw::eye(x.size(-2), x.size(-1), x.options()).flip(0); }
Tensor positive_definite(const Tensor& x) { return x + x.mT() + 16 * tw::eye(x.size(-1), x.options()); }

// The matrix of `x` at the batch index of `at`, with constants added to its diagonal and anti-diagonal.
Matrix matrix_at(const Array& x, Index at, double diagonal = 0, double other_diagonal = 8) {
  const int64_t n = x.sizes.back();
  Matrix a(n, Values(n));
  for_each_index({n, n}, [&](const Index& i) {
    at[at.size() - 2] = i[0];
    at.back() = i[1];
    a[i[0]][i[1]] = x.at(at) + (i[0] == i[1] ? diagonal : 0) + (i[0] + i[1] == n - 1 ? other_diagonal : 0);
  });
  return a;
}

double determinant_of(const Matrix& a) {
  double total = a.empty() ? 1 : 0;
  for (size_t row = 0; row < a.size(); ++row) {
    Matrix minor;
    for (size_t other = 0; other < a.size(); ++other) {
      if (other != row) minor.emplace_back(a[other].begin() + 1, a[other].end());
    }
    total += (row % 2 == 0 ? 1 : -1) * a[row][0] * determinant_of(minor);
  }
  return total;
}

// Element `at` of the solution, where side(row) is the right-hand side.
double by_cramer(const Array& x, const Index& at, const std::function<double(int64_t)>& side) {
  Matrix a = matrix_at(x, at);
  const double whole = determinant_of(a);
  for (int64_t row = 0; row < std::ssize(a); ++row) a[row][at[at.size() - 2]] = side(row);
  return determinant_of(a) / whole;
}

// `as_matrices` is the result's shape with vectors as columns.
Case solves(const Index& a, const Index& b, const Index& as_matrices, bool vectors = false) {
  return {{{a}, {b}}, RUN(tw::linalg_solve(regular(x[0]), x[1])), [=](const Arrays& x) {
            Array sides = x[1];
            if (vectors) sides.sizes.push_back(1);
            Array result = Array::generate(as_matrices, [&](const Index& at) {
              return by_cramer(x[0], at, [&, from = at](int64_t row) mutable {
                from[from.size() - 2] = row;
                return sides.at(from);
              });
            });
            if (vectors) result.sizes.pop_back();
            return result;
          }};
}

Case inverts(const Index& sizes, const Op& run) {
  return {{{sizes}}, run, [=](const Arrays& x) {
            return Array::generate(sizes, [&](const Index& at) {
              return by_cramer(x[0], at, [&](int64_t row) { return row == at.back() ? 1 : 0; });
            });
          }};
}

// A case for a determinant op. The matrix is scaled so that the result's magnitude is about 1.
Case determines(const Index& sizes, Tensor (*determinant)(const Tensor&, tw::CallSite)) {
  return {{{sizes}}, RUN(determinant(regular(x[0]) / 8, tw::CallSite::here())), [=](const Arrays& x) {
            return Array::generate(Index(sizes.begin(), sizes.end() - 2), [&](Index at) {
              at.insert(at.end(), {0, 0});
              return determinant_of(matrix_at(x[0], at)) / std::pow(8, sizes.back());
            });
          }};
}

// A case for Cholesky, by the closed form: L[i][j] is the minor of the first j rows and row i, divided by the square
// root of the product of the leading minors of orders j and j + 1.
Case factors(const Index& sizes, bool upper) {
  const auto element = [=](const Array& x, const Index& at) {
    const int64_t i = at[at.size() - (upper ? 1 : 2)], j = at[at.size() - (upper ? 2 : 1)];
    const Matrix half = matrix_at(x, at, 8, 0);
    const auto minor = [&](int64_t order, int64_t last_row) {
      Matrix part(order, Values(order));
      for_each_index({order, order}, [&](const Index& k) {
        const int64_t row = k[0] == order - 1 ? last_row : k[0];
        part[k[0]][k[1]] = half[row][k[1]] + half[k[1]][row];
      });
      return determinant_of(part);
    };
    return i < j ? 0 : minor(j + 1, i) / std::sqrt(minor(j + 1, j) * minor(j, j - 1));
  };
  return {{{sizes}}, RUN(tw::linalg_cholesky(positive_definite(x[0]), upper)), [=](const Arrays& x) {
            return Array::generate(sizes, [&](const Index& at) { return element(x[0], at); });
          }};
}

Case crosses(const Index& a, const Index& b, const Op& run, size_t dim, const Index& sizes) {
  return {{{a}, {b}}, run, [=](const Arrays& x) {
            return Array::generate(sizes, [&](const Index& at) {
              Index next = at, last = at;
              next[dim] = (at[dim] + 1) % 3;
              last[dim] = (at[dim] + 2) % 3;
              return x[0].at(next) * x[1].at(last) - x[0].at(last) * x[1].at(next);
            });
          }};
}

Case outer(int64_t rows, int64_t columns) {
  return {{{{rows}}, {{columns}}}, RUN(tw::outer(x[0], x[1])), [=](const Arrays& x) {
            return Array::generate({rows, columns}, [&](const Index& i) { return x[0].at({i[0]}) * x[1].at(i); });
          }};
}

}  // namespace

Records linalg_records() {
  const Tensor m = tw::ones({2, 3}), pair = tw::stack({tw::eye(2), tw::ones({2, 2})});
  return {
      {"linalg_solve",
       {solves({3, 3}, {3, 2}, {3, 2}), solves({2, 2, 2}, {2, 1, 2, 3}, {2, 2, 2, 3}),
        solves({2, 3, 3}, {3}, {2, 3, 1}, true), solves({2, 3, 3}, {2, 3}, {2, 3, 1}, true),
        solves({2, 2}, {2, 40}, {2, 40}), solves({0, 2, 2}, {2, 1}, {0, 2, 1}), solves({2, 2}, {2, 0}, {2, 0})},
       {ERROR("matrix 1 of the batch is singular: its pivot 2 is zero", tw::linalg_solve(pair, tw::ones({2}))),
        ERROR("needs square matrices", tw::linalg_solve(m, m)),
        ERROR("need a right-hand side [2]", tw::linalg_solve(pair, m[0])),
        ERROR("must have one dtype", tw::linalg_solve(pair, m.to(tw::kFloat64)))}},
      {"linalg_inv",
       {inverts({2, 3, 3}, RUN(tw::linalg_inv(regular(x[0])))), inverts({1, 1}, RUN(tw::linalg_inv(regular(x[0])))),
        inverts({0, 0}, RUN(tw::linalg_inv(x[0])))},
       {ERROR("linalg_inv: matrix 1 of the batch is singular", tw::linalg_inv(pair)),
        ERROR("matrix 0 of the batch is singular: its pivot 2", tw::linalg_inv(tw::ones({20, 20}))),
        // A fused multiply-add would leave a pivot of 1e-16.
        ERROR("is singular", tw::linalg_inv(tw::tensor({{3., 6.}, {1., 2.}}, tw::kFloat64))),
        ERROR("got int64", tw::linalg_inv(pair.to(tw::kInt64)))}},
      {"inverse",
       {inverts({2, 2}, RUN(tw::inverse(regular(x[0])))), inverts({0, 2, 2}, RUN(x[0].inverse()))},
       {ERROR("is singular", pair.inverse())}},
      {"linalg_det",
       {determines({2, 3, 3}, tw::linalg_det), determines({1, 1}, tw::linalg_det), determines({6, 6}, tw::linalg_det),
        determines({2, 0, 0}, tw::linalg_det), determines({0, 2, 2}, tw::linalg_det)},
       {ERROR("needs square matrices [..., n, n], got shape [3]", tw::linalg_det(m[0]))}},
      {"det", {determines({2, 2}, tw::det), determines({0, 0}, tw::det)}, {ERROR("needs square matrices", m.det())}},
      {"linalg_cholesky",
       {factors({2, 3, 3}, false), factors({4, 4}, true), factors({0, 2, 2}, false)},
       {ERROR("matrix 1 of the batch is not positive definite: its leading minor of order 2",
              tw::linalg_cholesky(pair)),
        ERROR("minor of order 2 is not", tw::linalg_cholesky(tw::ones({40, 40}))),
        ERROR("minor of order 1 is not", tw::linalg_cholesky(tw::full({40, 40}, NAN)))}},
      {"linalg_cross",
       {crosses({2, 3}, {2, 3}, RUN(tw::linalg_cross(x[0], x[1])), 1, {2, 3}),
        crosses({3, 1}, {3, 2}, RUN(tw::linalg_cross(x[0], x[1], 0)), 0, {3, 2}),
        crosses({0, 3}, {1, 3}, RUN(tw::linalg_cross(x[0], x[1])), 1, {0, 3})},
       {ERROR("size 3 in dim 0", tw::linalg_cross(m, m, 0)), ERROR("equally many dims", tw::linalg_cross(m, m[0]))},
       kIntegersToo},
      {"cross",
       {crosses({3, 3}, {3, 3}, RUN(tw::cross(x[0], x[1])), 0, {3, 3}),
        crosses({0, 3}, {0, 3}, RUN(x[0].cross(x[1], 1)), 1, {0, 3})},
       {ERROR("cross: needs tensors with", pair.cross(pair))},
       kIntegersToo},
      {"outer", {outer(2, 3), outer(0, 2)}, {ERROR("needs two tensors of 1 dim", m.outer(m[0]))}, kIntegersToo},
  };
}

}  // namespace testing
