// Linear algebra on one small row-major matrix, by one thread of any back end.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/kernels/portable.h"
#include "core/kernels/scaled_product.h"

namespace tapewatch::detail {

// Up to this size a library's set-up costs more than these loops.
inline constexpr int64_t kSmallMatrix = 8;

inline constexpr const char* kSingular = "matrix {} of the batch is singular: its pivot {} is zero";
inline constexpr const char* kNotPositiveDefinite =
    "matrix {} of the batch is not positive definite: its leading minor of order {} is not";

template <class T>
TW_PORTABLE void swap_elements(T& a, T& b) {
  const T kept = a;
  a = b;
  b = kept;
}

// Gaussian elimination with partial pivoting. Destroys `a`, and replaces each of the `k` rows of `rhs` with its
// solution. Returns the position of the first zero pivot, counted from 1, or 0 if there is none.
template <class T>
TW_PORTABLE int64_t lu_solve(T* a, int64_t n, T* rhs, int64_t k, T& determinant) {
  constexpr auto kMinNormal = static_cast<T>(sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022);
  int64_t zero_pivot = 0;
  ScaledProduct pivots;
  for (int64_t step = 0; step < n; ++step) {
    int64_t pivot_row = step;
    for (int64_t row = step + 1; row < n; ++row) {
      const T size = std::fabs(a[row * n + step]);
      // NOLINTNEXTLINE(misc-redundant-expression): a NaN must reach the result
      if (size > std::fabs(a[pivot_row * n + step]) || size != size) pivot_row = row;
    }
    for (int64_t column = step; column < n; ++column) swap_elements(a[step * n + column], a[pivot_row * n + column]);
    for (int64_t r = 0; r < k; ++r) swap_elements(rhs[r * n + step], rhs[r * n + pivot_row]);
    const T pivot = a[step * n + step];
    pivots.multiply(pivot_row == step ? pivot : -pivot);
    if (pivot == 0 && zero_pivot == 0) zero_pivot = step + 1;
    for (int64_t row = step + 1; row < n && pivot != 0; ++row) {
      const T factor = a[row * n + step] / pivot;
      // Between rows of very different scales the factor underflows, although its products do not.
      const bool underflows = std::fabs(factor) < kMinNormal && a[row * n + step] != 0;
      const auto times_factor = [&](T value) {
        return underflows ? a[row * n + step] * (value / pivot) : factor * value;
      };
      for (int64_t column = step + 1; column < n; ++column) a[row * n + column] -= times_factor(a[step * n + column]);
      for (int64_t r = 0; r < k; ++r) rhs[r * n + row] -= times_factor(rhs[r * n + step]);
    }
  }
  determinant = static_cast<T>(pivots.value());
  // The right-hand sides are the inner loop, since they do not wait for one another.
  for (int64_t row = n - 1; row >= 0; --row) {
    for (int64_t column = row + 1; column < n; ++column) {
      const T entry = a[row * n + column];
      for (int64_t r = 0; r < k; ++r) rhs[r * n + row] -= entry * rhs[r * n + column];
    }
    for (int64_t r = 0; r < k; ++r) rhs[r * n + row] /= a[row * n + row];
  }
  return zero_pivot;
}

// Element [row, column] of `a`, less what the finished columns of the Cholesky factor account for.
template <class T>
TW_PORTABLE T cholesky_residual(const T* a, int64_t n, int64_t row, int64_t column) {
  T rest = a[row * n + column];
  for (int64_t i = 0; i < column; ++i) rest -= a[row * n + i] * a[column * n + i];
  return rest;
}

// Replaces the lower triangle with its Cholesky factor. Returns 0, or the order of the leading minor at which it fails.
template <class T>
TW_PORTABLE int64_t factor_cholesky(T* a, int64_t n) {
  for (int64_t column = 0; column < n; ++column) {
    const T square = cholesky_residual(a, n, column, column);
    if (!(square > 0)) return column + 1;
    const T root = a[column * n + column] = std::sqrt(square);
    for (int64_t row = column + 1; row < n; ++row) a[row * n + column] = cholesky_residual(a, n, row, column) / root;
  }
  return 0;
}

}  // namespace tapewatch::detail
