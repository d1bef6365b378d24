// LU factors of one matrix, for the stand-ins of cuBLAS and cuSOLVER. Matrices are stored by columns, and pivots count
// from 1.
#pragma once

#include <cmath>
#include <utility>

#include "tests/emulator/machine.h"

namespace emulator {

template <class T>
T* checked(T* data, int64_t count) {
  require_allocated(data, count * sizeof(T), running_device(), "an array of cuBLAS or cuSOLVER");
  return data;
}

// LU with partial pivoting, as LAPACK's getrf. Returns the position of the first zero pivot, or 0 if there is none.
template <class T>
int factor_lu(int n, T* matrix, int leading, int* swaps) {
  checked(matrix, leading * (n - 1) + n);
  checked(swaps, n);
  const auto at = [&](int row, int column) -> T& { return matrix[column * leading + row]; };
  int zero_pivot = 0;
  for (int step = 0; step < n; ++step) {
    int best = step;
    for (int row = step; row < n; ++row) best = std::abs(at(row, step)) > std::abs(at(best, step)) ? row : best;
    swaps[step] = best + 1;
    for (int column = 0; column < n; ++column) std::swap(at(step, column), at(best, column));
    if (at(step, step) == 0 && zero_pivot == 0) zero_pivot = step + 1;
    for (int row = step + 1; row < n; ++row) at(row, step) /= at(step, step);
    for (int column = step + 1; column < n; ++column) {
      for (int row = step + 1; row < n; ++row) at(row, column) -= at(row, step) * at(step, column);
    }
  }
  return zero_pivot;
}

// As LAPACK's getrs. With P A = L U, solves A x = b as L y = P b and U x = y.
// If `transposed`, solves A' x = b as U' y = b, L' z = y and x = P' z.
template <class T>
void solve_lu(bool transposed, int n, int rhs_count, const T* lu, int leading, const int* swaps, T* solutions,
              int solutions_leading) {
  checked(lu, leading * (n - 1) + n);
  checked(swaps, n);
  const auto at = [&](int row, int column) {
    return transposed ? lu[row * leading + column] : lu[column * leading + row];
  };
  for (int column = 0; column < rhs_count; ++column) {
    T* x = checked(solutions + column * solutions_leading, n);
    for (int i = 0; i < n && !transposed; ++i) std::swap(x[i], x[swaps[i] - 1]);
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j < i; ++j) x[i] -= at(i, j) * x[j];
      if (transposed) x[i] /= at(i, i);
    }
    for (int i = n - 1; i >= 0; --i) {
      for (int j = i + 1; j < n; ++j) x[i] -= at(i, j) * x[j];
      if (!transposed) x[i] /= at(i, i);
    }
    for (int i = n - 1; i >= 0 && transposed; --i) std::swap(x[i], x[swaps[i] - 1]);
  }
}

}  // namespace emulator
