// Stand-ins for cuBLAS's batched LU routines.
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

}  // namespace
}  // namespace emulator

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
#define TW_SOLVERS(letter, T)                                                                                     \
  cublasStatus_t cublas##letter##getrfBatched(cublasHandle_t handle, int n, T* const matrices[], int leading,     \
                                              int* swaps, int* zero_pivots, int batch) {                          \
    return emulator::factor(handle, n, matrices, leading, swaps, zero_pivots, batch);                             \
  }                                                                                                               \
  cublasStatus_t cublas##letter##getrsBatched(                                                                    \
      cublasHandle_t handle, cublasOperation_t operation, int n, int rhs_count, const T* const matrices[],        \
      int leading, const int* swaps, T* const solutions[], int solutions_leading, int* bad_argument, int batch) { \
    return emulator::substitute(handle, operation, n, rhs_count, matrices, leading, swaps, solutions,             \
                                solutions_leading, bad_argument, batch);                                          \
  }
TW_SOLVERS(S, float)
TW_SOLVERS(D, double)
// NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
