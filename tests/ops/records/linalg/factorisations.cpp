// Records of triangular systems, the matrix exponential and the orthogonal factorisations. The signs of vectors are
// free, so the cases compute what does not depend on them. tests/ops/factorisations_test.cpp has the hard matrices.
#include <algorithm>
#include <cmath>

#include "tests/support/references.h"

namespace testing {
namespace {

using ElementAt = std::function<double(int64_t, int64_t)>;

Array matrix_of(int64_t rows, int64_t columns, const ElementAt& element) {
  return Array::generate({rows, columns}, [&](const Index& i) { return element(i[0], i[1]); });
}
Array transpose_of(const Array& a) {
  return matrix_of(a.sizes[1], a.sizes[0], [&](int64_t i, int64_t j) { return a.at({j, i}); });
}
Array operator*(const Array& a, const Array& b) {
  return matrix_of(a.sizes[0], b.sizes[1], [&](int64_t i, int64_t j) {
    double total = 0;
    for (int64_t k = 0; k < a.sizes[1]; ++k) total += a.at({i, k}) * b.at({k, j});
    return total;
  });
}

// A growing diagonal keeps the eigenvalues and the singular values apart and away from 0.
Tensor separated(const Tensor& x) {
  Tensor result = x / 8;
  result.diagonal(0, -2, -1).add_(tw::arange(std::min(x.size(-2), x.size(-1)), x.options()) + 1);
  return result;
}

// A case for a batch [batch, rows, columns]. `plainly` gets each matrix as separated() makes it.
Case for_each_matrix(const Index& input, const Index& output, const Op& run,
                     const std::function<Array(const Array&)>& plainly) {
  return {{{input}}, RUN(run({separated(x[0])})), [=](const Arrays& x) {
            Array result{output, {}};
            for (int64_t item = 0; item < input[0]; ++item) {
              const Array part = plainly(matrix_of(input[1], input[2], [&](int64_t i, int64_t j) {
                return x[0].at({item, i, j}) / 8 + (i == j ? static_cast<double>(i + 1) : 0);
              }));
              result.values.insert(result.values.end(), part.values.begin(), part.values.end());
            }
            return result;
          }};
}

// Gram-Schmidt, which makes R's diagonal positive.
Array plain_q(const Array& a) {
  const int64_t m = a.sizes[0], k = std::min(m, a.sizes[1]);
  Array q = matrix_of(m, k, [&](int64_t i, int64_t j) { return a.at({i, j}); });
  for (int64_t j = 0; j < k; ++j) {
    for (int64_t earlier = 0; earlier <= j; ++earlier) {
      const double overlap = (transpose_of(q) * q).at({earlier, j});
      for (int64_t i = 0; i < m; ++i)
        q.values[i * k + j] =
            earlier < j ? q.at({i, j}) - overlap * q.at({i, earlier}) : q.at({i, j}) / std::sqrt(overlap);
    }
  }
  return q;
}

Array side_by_side(const Array& a, const Array& b) {
  Array both = a;
  both.values.insert(both.values.end(), b.values.begin(), b.values.end());
  return both;
}

// A complete factor outgrows the results of these cases, so the test of costs may only add to their batch.
Tensor as_batch_of(const Tensor& x, const Index& input) {
  return x.reshape({x.numel() / (input[1] * input[2]), input[1], input[2]});
}

// Q and R with a positive diagonal, flattened. The columns beyond the first k must complete Q to an orthogonal matrix.
Case qr_case(const Index& input, const char* mode) {
  const int64_t k = std::min(input[1], input[2]);
  const auto run = [=](const Tensors& x) {
    const auto [all, r] = tw::linalg_qr(mode[0] == 'c' ? as_batch_of(x[0], input) : x[0], mode);
    const int64_t rank = std::min(r.size(1), r.size(2));
    const Tensor signs = r.diagonal(0, 1, 2).detach().sign().unsqueeze(1), q = all.narrow(2, 0, rank) * signs;
    const Tensor whole = all.size(2) > rank ? all.matmul(all.mT().matmul(q)) : q;
    return tw::cat({whole.flatten(1), (r.narrow(1, 0, rank) * signs.mT()).flatten(1)}, 1);
  };
  return for_each_matrix(input, {input[0], k * (input[1] + input[2])}, run,
                         [](const Array& a) { return side_by_side(plain_q(a), transpose_of(plain_q(a)) * a); });
}

Array lower_mirrored(const Array& a) {
  return matrix_of(a.sizes[0], a.sizes[0], [&](int64_t i, int64_t j) {
    return a.at({std::max(i, j), std::min(i, j)});
  });
}

// Subspace iteration, for a symmetric positive definite matrix.
Array ascending_eigenvalues(const Array& a) {
  Array q = plain_q(a);
  for (int round = 0; round < 200; ++round) q = plain_q(a * q);
  const Array diagonal = transpose_of(q) * a * q;
  Array values = Array::generate({a.sizes[0]}, [&](const Index& i) { return diagonal.at({i[0], i[0]}); });
  std::ranges::sort(values.values);
  return values;
}

Array plain_singular_values(const Array& a) {
  Array squares = ascending_eigenvalues(a.sizes[0] < a.sizes[1] ? a * transpose_of(a) : transpose_of(a) * a);
  std::ranges::reverse(squares.values);
  return broadcast([](const Values& v) { return std::sqrt(v[0]); })({squares});
}

// The gradient of eigh is that of a symmetric matrix, so the cases make one. It reads only the named triangle.
Tensor symmetric(const Tensor& x) { return x.tril().add_(x.tril(-1).mT()); }

Case eigh_case(const Index& input, const char* triangle) {
  const auto run = [=](const Tensors& x) {
    const Tensor nans = tw::full_like(x[0], NAN), unread = triangle[0] == 'L' ? nans.triu(1) : nans.tril(-1);
    const auto [values, vectors] = tw::linalg_eigh(symmetric(x[0]) + unread, triangle);
    return (vectors * values.square().unsqueeze(1)).matmul(vectors.mT());
  };
  return for_each_matrix(input, input, run, [](const Array& a) { return lower_mirrored(a) * lower_mirrored(a); });
}

// U S^3 V^T is A A^T A.
Case svd_case(const Index& input, bool is_full) {
  const auto run = [=](const Tensors& x) {
    const auto [u, s, vh] = tw::linalg_svd(is_full ? as_batch_of(x[0], input) : x[0], is_full);
    const Tensor cubed = (u.narrow(2, 0, s.size(1)) * s.pow(3).unsqueeze(1)).matmul(vh.narrow(1, 0, s.size(1)));
    return is_full ? u.matmul(u.mT()).matmul(cubed).matmul(vh.mT().matmul(vh)) : cubed;
  };
  return for_each_matrix(input, input, run, [](const Array& a) { return a * transpose_of(a) * a; });
}

Array by_taylor_series(const Array& a) {
  Array sum = matrix_of(a.sizes[0], a.sizes[0], [](int64_t i, int64_t j) { return i == j ? 1 : 0; }), term = sum;
  for (int k = 1; k < 40; ++k) {
    term = broadcast([=](const Values& v) { return v[0] / k; })({term * a});
    sum = broadcast([](const Values& v) { return v[0] + v[1]; })({sum, term});
  }
  return sum;
}

// The logarithm of |det| is that of the product of R's diagonal. Swapping two rows makes the sign negative.
Case slogdet_case(const Index& input) {
  const auto run = [](const Tensors& x) {
    const auto [sign, log] = tw::linalg_slogdet(x[0].flip(1));
    return sign * log;
  };
  return for_each_matrix(input, {input[0]}, run, [](const Array& a) {
    const Array r = transpose_of(plain_q(a)) * a;
    double total = 0;
    for (int64_t i = 0; i < a.sizes[0]; ++i) total += std::log(r.at({i, i}));
    return Array{{}, {a.sizes[0] / 2 % 2 == 0 ? total : -total}};
  });
}

// Multiplying the solution with the triangle must give the right-hand side again.
Case solves_triangle(const Index& a, const Index& b, const Index& sizes, bool upper, bool left, bool is_unit) {
  const auto run = [=](const Tensors& x) {
    const Tensor full = separated(x[0]), solution = tw::linalg_solve_triangular(full, x[1], upper, left, is_unit);
    const Tensor part = upper ? full.triu(is_unit ? 1 : 0) : full.tril(is_unit ? -1 : 0);
    return (left ? part.matmul(solution) : solution.matmul(part)).add(solution, is_unit ? 1 : 0);
  };
  return {{{a}, {b}}, run, [=](const Arrays& x) {
            return Array::generate(sizes, [&](const Index& i) { return x[1].at(i); });
          }};
}

}  // namespace

Records factorisation_records() {
  const Tensor m = tw::ones({2, 3}), bad = tw::stack({tw::eye(2), tw::full({2, 2}, NAN)});
  const Op eigvalsh = RUN(tw::linalg_eigvalsh(symmetric(x[0]))), svdvals = RUN(tw::linalg_svdvals(x[0])),
           exponential = RUN(tw::linalg_matrix_exp(x[0]));
  const auto eigenvalues = [](const Array& a) { return ascending_eigenvalues(lower_mirrored(a)); };
  return {
      {"linalg_solve_triangular",
       {solves_triangle({3, 3}, {2, 3, 2}, {2, 3, 2}, false, true, false),
        solves_triangle({2, 3, 3}, {3, 1}, {2, 3, 1}, true, true, true),
        solves_triangle({3, 3}, {2, 3}, {2, 3}, true, false, false),
        solves_triangle({2, 2}, {1, 2}, {1, 2}, false, false, true),
        solves_triangle({2, 2}, {2, 0}, {2, 0}, true, true, false)},
       {ERROR("need a right-hand side [..., k, 2], got [2, 3]", tw::linalg_solve_triangular(bad, m, true, false)),
        ERROR("needs square matrices", tw::linalg_solve_triangular(m, m, true))}},
      {"linalg_slogdet",
       {slogdet_case({2, 3, 3}), slogdet_case({1, 4, 4}), slogdet_case({0, 2, 2})},
       {ERROR("needs square matrices", tw::linalg_slogdet(m))}},
      {"linalg_matrix_exp",
       {for_each_matrix({2, 3, 3}, {2, 3, 3}, exponential, by_taylor_series),
        for_each_matrix({0, 2, 2}, {0, 2, 2}, exponential, by_taylor_series)},
       {ERROR("needs square matrices", tw::linalg_matrix_exp(m))}},
      {"linalg_qr",
       {qr_case({2, 3, 2}, "reduced"), qr_case({1, 4, 2}, "complete"), qr_case({1, 2, 4}, "reduced"),
        qr_case({0, 2, 2}, "reduced")},
       {ERROR(R"(got "raw")", tw::linalg_qr(m, "raw")),
        ERROR("needs matrices [..., m, n], got shape [3]", tw::linalg_qr(m[0]))}},
      {"linalg_eigh",
       {eigh_case({2, 3, 3}, "L"), eigh_case({1, 2, 2}, "U"), eigh_case({0, 2, 2}, "L")},
       {ERROR("linalg_eigh: matrix 1 of the batch has NaN or infinity", tw::linalg_eigh(bad)),
        ERROR(R"(must be "L" or "U")", tw::linalg_eigh(bad, "X"))}},
      {"linalg_eigvalsh",
       {for_each_matrix({2, 3, 3}, {2, 3}, eigvalsh, eigenvalues),
        for_each_matrix({0, 2, 2}, {0, 2}, eigvalsh, eigenvalues)},
       {ERROR("needs square matrices", tw::linalg_eigvalsh(m))}},
      {"linalg_svd",
       {svd_case({2, 3, 3}, false), svd_case({1, 4, 2}, true), svd_case({1, 2, 3}, false), svd_case({0, 2, 3}, true)},
       {ERROR("matrix 1 of the batch has NaN or infinity", tw::linalg_svd(bad))}},
      {"linalg_svdvals",
       {for_each_matrix({2, 2, 3}, {2, 2}, svdvals, plain_singular_values),
        for_each_matrix({0, 3, 2}, {0, 2}, svdvals, plain_singular_values)},
       {ERROR("got int64", tw::linalg_svdvals(m.to(tw::kInt64)))}},
  };
}

}  // namespace testing
