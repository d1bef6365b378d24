// LU and Cholesky of large matrices, with Eigen's blocked algorithms.
#include <Eigen/Cholesky>
#include <Eigen/LU>

#include "core/kernels/scaled_product.h"
#include "cpu/runtime/tables.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

// Eigen is column-major, so it sees a row-major matrix as its transpose.
template <class T>
using ColumnMajor = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

template <class T>
void transpose(T* a, int64_t n) {
  for (int64_t row = 0; row < n; ++row) {
    for (int64_t column = 0; column < row; ++column) {
      const T lower = a[row * n + column];
      a[row * n + column] = a[column * n + row];
      a[column * n + row] = lower;
    }
  }
}

// Writes the permutation to `pivots`, counted from 1. Returns the position of the first zero pivot from 1, or 0.
template <class T>
int64_t factor_lu(T* a, int64_t n, int32_t* pivots, T& determinant) {
  Eigen::Map<ColumnMajor<T>> matrix(a, n, n);
  const Eigen::PartialPivLU<Eigen::Ref<ColumnMajor<T>>> factors(matrix);
  ScaledProduct product{static_cast<double>(factors.permutationP().determinant())};
  for (int64_t i = 0; i < n; ++i) {
    product.multiply(a[i * n + i]);
    pivots[i] = factors.permutationP().indices()[i] + 1;
  }
  determinant = static_cast<T>(product.value());
  for (int64_t i = 0; i < n; ++i) {
    if (a[i * n + i] == 0) return i + 1;
  }
  return 0;
}

template <class T>
void solve_lu(const T* factors, int64_t n, const int32_t* pivots, T* rhs, int64_t k, bool transposed) {
  const Eigen::Map<const ColumnMajor<T>> lu(factors, n, n);
  Eigen::Map<ColumnMajor<T>> x(rhs, n, k);
  if (pivots == nullptr) {
    return transposed ? lu.template triangularView<Eigen::Upper>().solveInPlace(x)
                      : lu.transpose().template triangularView<Eigen::Lower>().solveInPlace(x);
  }
  Eigen::Matrix<T, Eigen::Dynamic, 1> unpermuted(n);
  const auto permute = [&] {
    for (T* column = rhs; column != rhs + k * n; column += n) {
      for (int64_t i = 0; i < n; ++i) unpermuted[i] = column[i];
      for (int64_t i = 0; i < n; ++i)
        column[transposed ? pivots[i] - 1 : i] = unpermuted[transposed ? i : pivots[i] - 1];
    }
  };
  if (transposed) {
    permute();
    lu.template triangularView<Eigen::UnitLower>().solveInPlace(x);
    lu.template triangularView<Eigen::Upper>().solveInPlace(x);
  } else {
    lu.transpose().template triangularView<Eigen::Lower>().solveInPlace(x);
    lu.transpose().template triangularView<Eigen::UnitUpper>().solveInPlace(x);
    permute();
  }
}

template <class T>
int64_t factor_cholesky(T* a, int64_t n) {
  transpose(a, n);
  Eigen::Map<ColumnMajor<T>> matrix(a, n, n);
  // Eigen::LLT does not say at which row it failed, so call its implementation. That accepts NaN, hence the loop below.
  const int64_t stopped_at = Eigen::internal::llt_inplace<T, Eigen::Lower>::blocked(matrix);
  transpose(a, n);
  for (int64_t i = 0; i < n; ++i) {
    if (i == stopped_at || !(a[i * n + i] > 0)) return i + 1;
  }
  return 0;
}

}  // namespace

constinit const PerFloatType<FactorKernels> kFactorKernels = {
    {factor_lu<float>, solve_lu<float>, factor_cholesky<float>},
    {factor_lu<double>, solve_lu<double>, factor_cholesky<double>}};

}  // namespace tapewatch::detail::cpu::TW_ISA
