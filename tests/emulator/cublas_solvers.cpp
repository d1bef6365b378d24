// Stand-ins for cuBLAS's batched LU routines. Matrices are stored by columns, and pivots count from 1.
#include <cmath>
#include <utility>

#include "tests/emulator/cublas_handle.h"

namespace emulator {
namespace {

template <class T>
T* checked(T* data, int64_t count) {
  require_allocated(data, count * sizeof(T), running_device(), "an array of cuBLAS");
  return data;
}

template <class T>
cublasStatus_t factor(cublasHandle_t handle, int n, T* const* matrices, int leading, int* swaps, int* zero_pivots,
                      int batch) {
  if (n < 1 || leading < n) return CUBLAS_STATUS_INVALID_VALUE;
  enqueue(stream_of(handle, batch), 5000, [=] {
    for (int64_t matrix = 0; matrix < batch; ++matrix) {
      T* data = checked(checked(matrices, batch)[matrix], leading * (n - 1) + n);
      const auto at = [&](int row, int column) -> T& { return data[column * leading + row]; };
      int& zero_pivot = checked(zero_pivots, batch)[matrix] = 0;
      for (int step = 0; step < n; ++step) {
        int best = step;
        for (int row = step; row < n; ++row) best = std::abs(at(row, step)) > std::abs(at(best, step)) ? row : best;
        checked(swaps, batch * n)[matrix * n + step] = best + 1;
        for (int column = 0; column < n; ++column) std::swap(at(step, column), at(best, column));
        if (at(step, step) == 0 && zero_pivot == 0) zero_pivot = step + 1;
        for (int row = step + 1; row < n; ++row) {
          at(row, step) /= at(step, step);
          for (int column = step + 1; column < n; ++column) at(row, column) -= at(row, step) * at(step, column);
        }
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

// With P A = L U, it solves A' x = b as U' y = b, L' z = y and x = P' z.
template <class T>
cublasStatus_t substitute(cublasHandle_t handle, cublasOperation_t operation, int n, int sides,
                          const T* const* matrices, int leading, const int* swaps, T* const* solutions,
                          int solutions_leading, int* bad_argument, int batch) {
  if (operation != CUBLAS_OP_T) fault("only transposed systems are emulated");
  if (n < 1 || sides < 1 || leading < n || solutions_leading < n) return CUBLAS_STATUS_INVALID_VALUE;
  *bad_argument = 0;
  enqueue(stream_of(handle, batch), 5000, [=] {
    for (int64_t system = 0; system < int64_t{batch} * sides; ++system) {
      const int64_t matrix = system / sides;
      const T* lu = checked(checked(matrices, batch)[matrix], leading * (n - 1) + n);
      T* x = checked(checked(solutions, batch)[matrix] + system % sides * solutions_leading, n);
      for (int i = 0; i < n; ++i) {
        for (int j = 0; j < i; ++j) x[i] -= lu[i * leading + j] * x[j];
        x[i] /= lu[i * leading + i];
      }
      for (int i = n - 1; i >= 0; --i) {
        for (int j = i + 1; j < n; ++j) x[i] -= lu[i * leading + j] * x[j];
      }
      for (int i = n - 1; i >= 0; --i) std::swap(x[i], x[checked(swaps, batch * n)[matrix * n + i] - 1]);
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace
}  // namespace emulator

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
#define TW_SOLVERS(letter, T)                                                                                        \
  cublasStatus_t cublas##letter##getrfBatched(cublasHandle_t handle, int n, T* const matrices[], int leading,        \
                                              int* swaps, int* zero_pivots, int batch) {                             \
    return emulator::factor(handle, n, matrices, leading, swaps, zero_pivots, batch);                                \
  }                                                                                                                  \
  cublasStatus_t cublas##letter##getrsBatched(                                                                       \
      cublasHandle_t handle, cublasOperation_t operation, int n, int sides, const T* const matrices[], int leading,  \
      const int* swaps, T* const solutions[], int solutions_leading, int* bad_argument, int batch) {                 \
    return emulator::substitute(handle, operation, n, sides, matrices, leading, swaps, solutions, solutions_leading, \
                                bad_argument, batch);                                                                \
  }
TW_SOLVERS(S, float)
TW_SOLVERS(D, double)
// NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
