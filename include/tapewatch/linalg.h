// Matrix products and linear algebra. Leading dims are batch dims.
#pragma once

#include <optional>

#include "tapewatch/tensor.h"

namespace tapewatch {

inline Tensor matmul(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.matmul(b, site); }
inline Tensor mm(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.mm(b, site); }
inline Tensor bmm(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.bmm(b, site); }
inline Tensor dot(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.dot(b, site); }
inline Tensor outer(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.outer(b, site); }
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

}  // namespace tapewatch
