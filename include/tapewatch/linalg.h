// Products and linear algebra. Leading dims are a batch.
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
// By default along the first dim of size 3.
inline Tensor cross(const Tensor& a, const Tensor& b, std::optional<int64_t> dim = {}, TAPEWATCH_SITE) {
  return a.cross(b, dim, site);
}

// The rest take matrices [..., n, n]. One that is singular, or not positive definite, is an error that names it.
// On a device, linalg_inv and linalg_cholesky wait to find out. linalg_solve does not; the next wait throws.

// b is [..., n, k], or holds vectors: [n], or the shape of a without its last dim.
Tensor linalg_solve(const Tensor& a, const Tensor& b, TAPEWATCH_SITE);
Tensor linalg_inv(const Tensor& a, TAPEWATCH_SITE);
// Singular matrices are fine here, and have their exact gradient.
Tensor linalg_det(const Tensor& a, TAPEWATCH_SITE);
// Reads only that triangle. The gradient is symmetric.
Tensor linalg_cholesky(const Tensor& a, bool upper = false, TAPEWATCH_SITE);
inline Tensor inverse(const Tensor& a, TAPEWATCH_SITE) { return a.inverse(site); }
inline Tensor det(const Tensor& a, TAPEWATCH_SITE) { return a.det(site); }

}  // namespace tapewatch
