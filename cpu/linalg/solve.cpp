// Batches of linear systems and factorisations. Each matrix is factored on one thread.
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
    const bool is_small = n <= kMostRefactoredRows && call.pivots != nullptr;
    const auto a = [&](int64_t matrix) { return static_cast<T*>(call.a) + matrix * n * n; };
    const auto rhs = [&](int64_t matrix) { return static_cast<T*>(call.rhs) + matrix * k * n; };
    const auto pivots = [&](int64_t matrix) { return call.pivots != nullptr ? call.pivots + matrix * n : nullptr; };
    if (!call.is_factored) {
      for_each_matrix(call.batch, n * n * (n + k), call.must_be_regular ? kSingular : nullptr, [&](int64_t matrix) {
        T unused;
        T& determinant = call.determinants != nullptr ? static_cast<T*>(call.determinants)[matrix] : unused;
        return is_small ? lu_solve(a(matrix), n, rhs(matrix), k, determinant)
                        : eigen.factor_lu(a(matrix), n, pivots(matrix), determinant);
      });
    }
    constexpr int64_t kRhsPerTask = 96;
    const int64_t parts = is_small ? 0 : ceil_div(k, kRhsPerTask);
    parallel_ranges(call.batch * parts, 256 + n * n * std::min(k, kRhsPerTask) / 4, [&](Range tasks) {
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        const Range part = partition(k, parts, task % parts);
        eigen.solve_lu(a(task / parts), n, pivots(task / parts), rhs(task / parts) + part.begin * n, part.size(),
                       call.is_transposed);
      }
    });
  });
}

void CpuBackend::run(const FactoriseCall& call) {
  parallel_ranges(call.batch, 1024 + 4 * call.m * call.n * std::min(call.m, call.n),
                  [&](Range matrices) { kernels().factorise(call, matrices.begin, matrices.end); });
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
