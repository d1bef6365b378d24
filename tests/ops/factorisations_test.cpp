// QR, eigh and the SVD on the matrices that are hard for them.
#include <cmath>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/targets.h"

using namespace testing;

namespace {

// Low ranks, repeated singular values, and zeros inside the bidiagonal form.
Tensors hard_matrices(int64_t m, int64_t n) {
  const Tensor ones = tw::ones({m, n}, tw::kFloat64), random = tw::randn_like(ones);
  return {random,
          0 * ones,
          ones,
          tw::eye(m, n, tw::kFloat64),
          ones.triu(1),
          ones.triu(1).tril(1),
          random * (random > 1),
          (random > 0.5).to(tw::kFloat64),
          whole_numbers({m, 2}).mm(whole_numbers({2, n})),
          random * tw::pow(0.01, tw::arange(n, tw::kFloat64))};
}

Verdict is_orthonormal(const Tensor& columns) {
  return matches(columns.mT().matmul(columns), tw::eye(columns.size(-1)).expand({columns.size(0), -1, -1}), 1e-13);
}

}  // namespace

TEST_CASE("factors are orthonormal and give the matrix back, at any rank and scale") {
  const auto [m, n] = GENERATE(std::pair(1, 1), std::pair(3, 3), std::pair(7, 4), std::pair(5, 9), std::pair(37, 37),
                               std::pair(70, 50));
  const double scale = GENERATE(1.0, 1e-200, 1e200);
  tw::manual_seed(m);
  const Tensor unscaled = tw::stack(hard_matrices(m, n));
  const auto check_on = [&](tw::Device device) {
    INFO(unscaled.sizes() << " times " << scale << " on " << device);
    const Tensor a = unscaled.to(device) * scale;
    const auto [q, r] = tw::linalg_qr(a);
    CHECK(is_orthonormal(q));
    CHECK(matches(q.matmul(r) / scale, unscaled, 1e-12));

    const auto [u, s, vt] = tw::linalg_svd(a, false);
    CHECK(is_orthonormal(u));
    CHECK(is_orthonormal(vt.mT()));
    CHECK(matches((u * s.unsqueeze(1)).matmul(vt) / scale, unscaled, 1e-12));
    CHECK((s >= 0).all().item<bool>());
    CHECK((s.diff() <= 0).all().item<bool>());
    CHECK(matches(tw::linalg_svdvals(a) / scale, s / scale, 1e-12));

    const Tensor square = unscaled.slice(1, 0, s.size(1)).slice(2, 0, s.size(1)), symmetric = square + square.mT();
    const auto [values, vectors] = tw::linalg_eigh(symmetric.to(device) * scale);
    CHECK(is_orthonormal(vectors));
    CHECK(matches((vectors * values.unsqueeze(1)).matmul(vectors.mT()) / scale, symmetric, 1e-12));
    CHECK((values.diff() >= 0).all().item<bool>());
  };
  on_each_instruction_set([&] { check_on(tw::kCPU); });
  if (m < 10) check_on(best_device());
}

TEST_CASE("repeated values have a gradient, as long as the loss does not tell their vectors apart") {
  const Tensor a = leaf({1, 0, 0, 0, 1, 0, 0, 0, 2}, {3, 3});
  const auto gradient_of = [&](const Tensor& loss) { return tw::autograd::grad({loss}, {a})[0]; };
  CHECK(matches(gradient_of(tw::linalg_eigvalsh(a).square().sum()), 2 * a, 1e-15));
  CHECK(matches(gradient_of(tw::linalg_svdvals(a).sum()), tw::eye(3), 1e-15));
  const Tensor largest = std::get<1>(tw::linalg_eigh(a)).select(1, 2);
  CHECK(holds(gradient_of(largest[0] * largest[2]), {0, 0, 0.5, 0, 0, 0, 0.5, 0, 0}, 1e-15));
  CHECK_FALSE(gradient_of(std::get<1>(tw::linalg_eigh(a)).select(1, 0).sum()).isfinite().all().item<bool>());
}

TEST_CASE("a matrix that is not finite gives an error or NaN, and never an endless iteration") {
  const double bad = GENERATE(double{NAN}, HUGE_VAL);
  on_each_target([&](tw::Device device) {
    const Tensor a = leaf({1, 0, 0, 1, 1, 2, bad, 3}, {2, 2, 2}).to(device);
    CHECK(FAILS("linalg_svd: matrix 1 of the batch has NaN or infinity", tw::linalg_svd(a)));
    CHECK(FAILS("linalg_eigh: matrix 1 of the batch has NaN or infinity", tw::linalg_eigh(a)));
    CHECK(holds(tw::linalg_eigvalsh(a, "U")[0], {1, 1}));
    for (const Tensor& result : {std::get<1>(tw::linalg_qr(a)).abs(), tw::linalg_matrix_exp(a).log1p()})
      CHECK(holds(result.isfinite().all({1, 2}), {1, 0}));
  });
}
