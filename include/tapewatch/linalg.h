// Matrix products and linear algebra. Leading dims are batch dims.
#pragma once

#include <optional>
#include <string_view>
#include <tuple>

#include "tapewatch/tensor.h"

namespace tapewatch {

inline Tensor matmul(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.matmul(b, site); }
inline Tensor mm(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.mm(b, site); }
inline Tensor bmm(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.bmm(b, site); }
inline Tensor dot(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.dot(b, site); }
inline Tensor outer(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.outer(b, site); }
// beta * x + alpha * (a @ b), where x broadcasts. A factor of 0 removes its term, even if that is NaN.
inline Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, Scalar beta = 1, Scalar alpha = 1,
                    TAPEWATCH_SITE) {
  return x.addmm(a, b, beta, alpha, site);
}
inline Tensor baddbmm(const Tensor& x, const Tensor& a, const Tensor& b, Scalar beta = 1, Scalar alpha = 1,
                      TAPEWATCH_SITE) {
  return x.baddbmm(a, b, beta, alpha, site);
}
// Sums products as an equation such as "bij,bjk->bik" says, with "..." for further dims. Without "->", the result has
// those dims and then the labels that occur once, in alphabetical order. It chooses the order of the products.
Tensor einsum(std::string_view equation, TensorList operands, TAPEWATCH_SITE);
inline Tensor trace(const Tensor& x, TAPEWATCH_SITE) { return x.trace(site); }
Tensor linalg_cross(const Tensor& a, const Tensor& b, int64_t dim = -1, TAPEWATCH_SITE);
// Without `dim`, uses the first dim of size 3.
inline Tensor cross(const Tensor& a, const Tensor& b, std::optional<int64_t> dim = {}, TAPEWATCH_SITE) {
  return a.cross(b, dim, site);
}

// The functions below take matrices [..., n, n]. A matrix that is singular, or for Cholesky not positive definite,
// causes an error that names it. On a device, linalg_inv and linalg_cholesky synchronise to check that; linalg_solve
// does not, and the next synchronisation throws.

// Solves a @ x = b. b is [..., n, k], or holds vectors: [n], or the shape of a without its last dim.
Tensor linalg_solve(const Tensor& a, const Tensor& b, TAPEWATCH_SITE);
Tensor linalg_inv(const Tensor& a, TAPEWATCH_SITE);
// Accepts singular matrices, and gives their exact gradient.
Tensor linalg_det(const Tensor& a, TAPEWATCH_SITE);
// Reads only the lower triangle of a, or with `upper` the upper one. The gradient is symmetric.
Tensor linalg_cholesky(const Tensor& a, bool upper = false, TAPEWATCH_SITE);
inline Tensor inverse(const Tensor& a, TAPEWATCH_SITE) { return a.inverse(site); }
inline Tensor det(const Tensor& a, TAPEWATCH_SITE) { return a.det(site); }

// The sign of the determinant, and the logarithm of its absolute value. A singular matrix gives 0 and minus infinity.
std::tuple<Tensor, Tensor> linalg_slogdet(const Tensor& a, TAPEWATCH_SITE);
// Solves a @ x = b, or without `left` x @ a = b, and reads only one triangle of a. With `unitriangular` its diagonal
// counts as ones. A zero on the diagonal gives results that are not finite.
Tensor linalg_solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool left = true,
                               bool unitriangular = false, TAPEWATCH_SITE);
// On a device this synchronises, to learn how often to square.
Tensor linalg_matrix_exp(const Tensor& a, TAPEWATCH_SITE);

// The factorisations below compute in float64. All but QR refuse a matrix that is not finite, and so synchronise on a
// device. The signs of the vectors are arbitrary, and may differ between devices.

// Q and R of matrices [..., m, n]. `mode` is "reduced", "complete", or "r" for an empty Q.
std::tuple<Tensor, Tensor> linalg_qr(const Tensor& a, std::string_view mode = "reduced", TAPEWATCH_SITE);
// The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns. `triangle` is the part that is
// read, "L" or "U". The gradient is symmetric.
std::tuple<Tensor, Tensor> linalg_eigh(const Tensor& a, std::string_view triangle = "L", TAPEWATCH_SITE);
Tensor linalg_eigvalsh(const Tensor& a, std::string_view triangle = "L", TAPEWATCH_SITE);
// U, the descending singular values S, and V^T, of matrices [..., m, n].
std::tuple<Tensor, Tensor, Tensor> linalg_svd(const Tensor& a, bool full_matrices = true, TAPEWATCH_SITE);
Tensor linalg_svdvals(const Tensor& a, TAPEWATCH_SITE);

}  // namespace tapewatch
