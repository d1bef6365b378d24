// Stand-ins for cuBLAS's batched LU and triangular routines.
#include "tests/emulator/libraries/cublas_handle.h"
#include "tests/emulator/libraries/lu.h"

namespace emulator {
namespace {

template <class T>
cublasStatus_t factor(cublasHandle_t handle, int n, T* const* matrices, int leading, int* swaps, int* zero_pivots,
                      int batch) {
  if (n < 1 || leading < n) return CUBLAS_STATUS_INVALID_VALUE;
  note_routine("getrfBatched");
  enqueue(stream_of(handle, batch), 5000, [=] {
    for (int64_t matrix = 0; matrix < batch; ++matrix)
      checked(zero_pivots, batch)[matrix] = factor_lu(n, checked(matrices, batch)[matrix], leading, swaps + matrix * n);
  });
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t substitute(cublasHandle_t handle, cublasOperation_t operation, int n, int rhs_count,
                          const T* const* matrices, int leading, const int* swaps, T* const* solutions,
                          int solutions_leading, int* bad_argument, int batch) {
  if (n < 1 || rhs_count < 1 || leading < n || solutions_leading < n) return CUBLAS_STATUS_INVALID_VALUE;
  *bad_argument = 0;
  note_routine("getrsBatched");
  enqueue(stream_of(handle, batch), 5000, [=] {
    for (int64_t matrix = 0; matrix < batch; ++matrix) {
      solve_lu(operation != CUBLAS_OP_N, n, rhs_count, checked(matrices, batch)[matrix], leading, swaps + matrix * n,
               checked(solutions, batch)[matrix], solutions_leading);
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t solve_upper(cublasHandle_t handle, cublasOperation_t operation, int n, int rhs_count, T scale,
                           const T* const* matrices, int leading, T* const* solutions, int solutions_leading,
                           int batch) {
  if (n < 1 || rhs_count < 1 || leading < n || solutions_leading < n) return CUBLAS_STATUS_INVALID_VALUE;
  note_routine("trsmBatched");
  enqueue(stream_of(handle, batch), 5000, [=] {
    const bool transposed = operation != CUBLAS_OP_N;
    for (int64_t line = 0; line < int64_t{batch} * rhs_count; ++line) {
      const T* const a = checked(checked(matrices, batch)[line / rhs_count], leading * (n - 1) + n);
      T* const x = checked(checked(solutions, batch)[line / rhs_count] + line % rhs_count * solutions_leading, n);
      for (int step = 0; step < n; ++step) {
        const int i = transposed ? step : n - 1 - step;
        x[i] *= scale;
        for (int j = transposed ? 0 : i + 1; j < (transposed ? i : n); ++j)
          x[i] -= (transposed ? a[i * leading + j] : a[j * leading + i]) * x[j];
        x[i] /= a[i * leading + i];
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace
}  // namespace emulator

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
#define TW_SOLVERS(letter, T)                                                                                         \
  cublasStatus_t cublas##letter##getrfBatched(cublasHandle_t handle, int n, T* const matrices[], int leading,         \
                                              int* swaps, int* zero_pivots, int batch) {                              \
    return emulator::factor(handle, n, matrices, leading, swaps, zero_pivots, batch);                                 \
  }                                                                                                                   \
  cublasStatus_t cublas##letter##getrsBatched(                                                                        \
      cublasHandle_t handle, cublasOperation_t operation, int n, int rhs_count, const T* const matrices[],            \
      int leading, const int* swaps, T* const solutions[], int solutions_leading, int* bad_argument, int batch) {     \
    return emulator::substitute(handle, operation, n, rhs_count, matrices, leading, swaps, solutions,                 \
                                solutions_leading, bad_argument, batch);                                              \
  }                                                                                                                   \
  cublasStatus_t cublas##letter##trsmBatched(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t triangle, \
                                             cublasOperation_t operation, cublasDiagType_t diagonal, int n,           \
                                             int rhs_count, const T* scale, const T* const matrices[], int leading,   \
                                             T* const solutions[], int solutions_leading, int batch) {                \
    if (side != CUBLAS_SIDE_LEFT || triangle != CUBLAS_FILL_MODE_UPPER || diagonal != CUBLAS_DIAG_NON_UNIT)           \
      emulator::fault("only upper triangles on the left are emulated");                                               \
    return emulator::solve_upper(handle, operation, n, rhs_count, *scale, matrices, leading, solutions,               \
                                 solutions_leading, batch);                                                           \
  }
TW_SOLVERS(S, float)
TW_SOLVERS(D, double)
// NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
