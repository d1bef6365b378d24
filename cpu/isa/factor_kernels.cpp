// Eigen's blocked factorisations, in place of those of core/small_matrices.h.
#include <Eigen/Cholesky>
#include <Eigen/LU>

#include "core/scaled_product.h"
#include "cpu/isa/tables.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

// Eigen works on columns, so a row-major matrix is transposed on the way in.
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

template <class T>
int64_t eliminate(T* a, int64_t n, T* sides, int64_t k, T& determinant) {
  transpose(a, n);
  Eigen::Map<Columns<T>> matrix(a, n, n), solutions(sides, n, k);
  const Eigen::PartialPivLU<Eigen::Ref<Columns<T>>> factors(matrix);
  ScaledProduct pivots{static_cast<double>(factors.permutationP().determinant())};
  for (int64_t i = 0; i < n; ++i) pivots.multiply(a[i * n + i]);
  determinant = static_cast<T>(pivots.value());
  if (k > 0) solutions = factors.solve(solutions);
  for (int64_t i = 0; i < n; ++i) {
    if (a[i * n + i] == 0) return i + 1;
  }
  return 0;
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

constinit const ForReals<FactorKernels> kFactorKernels = {{eliminate<float>, factor_cholesky<float>},
                                                          {eliminate<double>, factor_cholesky<double>}};

}  // namespace tapewatch::detail::cpu::TW_ISA
