// Batches of linear systems and Cholesky factors, each matrix on one thread.
#include <algorithm>

#include "core/kernels/small_matrices.h"
#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {
namespace {

// `work(matrix)` returns nonzero if it fails. Unless `message` is null, this throws for the first such matrix.
template <class Work>
void for_each_matrix(int64_t batch, int64_t cost, const char* message, const Work& work) {
  const host_cache::Scratch<int64_t> failures(batch);
  parallel_ranges(batch, cost, [&](Range matrices) {
    for (int64_t matrix = matrices.begin; matrix < matrices.end; ++matrix) failures[matrix] = work(matrix);
  });
  for (int64_t matrix = 0; matrix < batch && message != nullptr; ++matrix) {
    if (failures[matrix] != 0) fail(message, matrix, failures[matrix]);
  }
}

}  // namespace

void CpuBackend::run(const SolveCall& call) {
  const int64_t n = call.n, k = call.k;
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    const FactorKernels<T>& eigen = kernels().factors->of<T>();
    for_each_matrix(call.batch, n * n * (n + k), call.must_be_regular ? kSingular : nullptr, [&](int64_t matrix) {
      T *a = static_cast<T*>(call.a) + matrix * n * n, *rhs = static_cast<T*>(call.rhs) + matrix * k * n;
      T unused;
      T& determinant = call.determinants != nullptr ? static_cast<T*>(call.determinants)[matrix] : unused;
      if (n <= kMostRefactoredRows) return lu_solve(a, n, rhs, k, determinant);
      int32_t* const pivots = call.pivots + matrix * n;
      const int64_t zero_pivot = call.is_factored ? 0 : eigen.factor_lu(a, n, pivots, determinant);
      if (k > 0) eigen.solve_lu(a, n, pivots, rhs, k, call.is_transposed);
      return zero_pivot;
    });
  });
}

void CpuBackend::run(const CholeskyCall& call) {
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    const auto eigen_cholesky = kernels().factors->of<T>().factor_cholesky;
    for_each_matrix(call.batch, call.n * call.n * call.n, kNotPositiveDefinite, [&](int64_t matrix) {
      T* a = static_cast<T*>(call.matrices) + matrix * call.n * call.n;
      return call.n <= kSmallMatrix ? factor_cholesky(a, call.n) : eigen_cholesky(a, call.n);
    });
  });
}

}  // namespace tapewatch::detail::cpu
