// Linear solves and Cholesky factorisation: with one thread per matrix, batched, and one matrix at a time.
#include "tests/cuda/cuda_test.h"

using namespace testing;

TEST_CASE("solutions, determinants and Cholesky factors are the CPU's, alone and in batches") {
  const auto [batch, n] = GENERATE(std::pair(1, 9), std::pair(1, 70), std::pair(3, 33), std::pair(2, 512));
  for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64}) {
    INFO(batch << " of " << n << " rows in " << dtype);
    const double tolerance = dtype == tw::kFloat32 ? 1e-3 : 1e-10;
    const Tensor near_identity = tw::eye(n, dtype) + tw::randn({batch, n, n}, dtype) / (4 * std::sqrt(n));
    const Tensor a = near_identity.flip({1}), b = tw::randn({batch, n, 2}, dtype);  // so that rows are swapped
    CHECK(matches(tw::linalg_solve(a.cuda(), b.cuda()), tw::linalg_solve(a, b), tolerance));
    CHECK(matches(tw::linalg_det(a.cuda()), tw::linalg_det(a), tolerance));
    const Tensor gram = a.matmul(a.mT());
    CHECK(matches(tw::linalg_cholesky(gram.cuda()), tw::linalg_cholesky(gram), tolerance));
  }
}

TEST_CASE("a bad matrix is an error that names it, and a solve does not wait for that", "[kernels]") {
  const tw::CallSite line = tw::CallSite::here();
  const auto wait = [] { tw::cuda::synchronize(); };
  for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64}) {
    for (const int64_t n : {3, 40}) {
      const tw::TensorOptions options = tw::dtype(dtype).device(kDevice);
      const Tensor batch = tw::eye(n, options).repeat({3, 1, 1});
      batch[2][1].zero_();
      const tw::Profiler profiler;
      const Tensor solutions = tw::linalg_solve(batch, tw::ones({n}, options), line);
      CHECK(fails_at(wait, "linalg_solve: matrix 2 of the batch is singular: its pivot", line));
      CHECK(holds(solutions[1], Values(n, 1)));
      CHECK(FAILS("matrix 2 of the batch is singular", tw::linalg_inv(batch)));
      CHECK(FAILS("matrix 2 of the batch is not positive definite: its leading minor of order 2",
                  tw::linalg_cholesky(batch)));
      CHECK(matches(tw::linalg_cholesky(4 * batch[0]), 2 * batch[0]));
      CHECK(holds(batch.det(), {1, 1, 0}));
    }
  }
}

TEST_CASE("a Cholesky factor names the first minor that fails, also for NaN") {
  for (const int64_t batch : {1, 3}) {
    for (const double bad : {-1.0, std::nan("")}) {
      const Tensor a = tw::eye(20).repeat({batch, 1, 1});
      for (const int64_t pivot : {6, 11}) a[batch - 1][pivot][pivot] = bad;
      CHECK(FAILS("matrix " + std::to_string(batch - 1) +
                      " of the batch is not positive definite: its leading minor of order 7",
                  tw::linalg_cholesky(a.cuda())));
    }
  }
}

TEST_CASE("a warm-up call under the timer leaves the results alone") {
  const tw::Profiler profiler;
  const Tensor a = 4 * tw::eye(13, kDevice);
  CHECK(matches(tw::linalg_cholesky(a), a / 2));
  CHECK(matches(tw::linalg_inv(a), a / 16));
  CHECK(rows_of(profiler.report(), "setup").size() >= 2);
}
