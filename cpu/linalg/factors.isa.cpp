// Eigen's blocked factorisations, in place of those of core/kernels/small_matrices.h.
#include <Eigen/Cholesky>
#include <Eigen/LU>

#include "core/kernels/scaled_product.h"
#include "cpu/runtime/tables.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

// Eigen works on columns, so it takes a row-major matrix for its transpose.
template <class T>
using Columns = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

template <class T>
void transpose(T* a, int64_t n) {
  for (int64_t row = 0; row < n; ++row) {
    for (int64_t column = 0; column < row; ++column) {
      const T kept = a[row * n + column];
      a[row * n + column] = a[column * n + row];
      a[column * n + row] = kept;
    }
  }
}

// The pivots are the permutation, counted from 1.
template <class T>
int64_t factor_lu(T* a, int64_t n, int32_t* pivots, T& determinant) {
  Eigen::Map<Columns<T>> matrix(a, n, n);
  const Eigen::PartialPivLU<Eigen::Ref<Columns<T>>> factors(matrix);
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
  const Eigen::Map<const Columns<T>> lu(factors, n, n);
  Eigen::Map<Columns<T>> x(rhs, n, k);
  Eigen::Matrix<T, Eigen::Dynamic, 1> before(n);
  const auto permute = [&] {
    for (T* side = rhs; side != rhs + k * n; side += n) {
      for (int64_t i = 0; i < n; ++i) before[i] = side[i];
      for (int64_t i = 0; i < n; ++i) side[transposed ? pivots[i] - 1 : i] = before[transposed ? i : pivots[i] - 1];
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
  Eigen::Map<Columns<T>> matrix(a, n, n);
  // Eigen's public class does not say where it stopped, and neither takes NaN for a failure.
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
