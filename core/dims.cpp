// Checks of dims and shapes, and broadcasting.
#include "core/dims.h"

#include <algorithm>

namespace tapewatch::detail {

int wrap_dim(int64_t dim, int rank) {
  const int count = std::max(rank, 1);
  if (dim < -count || dim >= count) fail("dim {} is out of range; expected {} to {}", dim, -count, count - 1);
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

DimSet to_dim_set(IntArrayRef dims, int rank) {
  DimSet set = 0;
  for (const int64_t given : dims) {
    const int dim = wrap_dim(given, rank);
    if (contains(set, dim)) fail("dim {} appears twice in {}", dim, dims);
    set |= 1U << dim;
  }
  return set;
}

int64_t checked_numel(IntArrayRef sizes) {
  // Empty dims are left out of the check, because the other dims' strides must not overflow either.
  int64_t bytes = sizeof(double);
  for (const int64_t size : sizes) {
    if (size < 0) fail("shape {} has a negative size", sizes);
    if (size > 0 && __builtin_mul_overflow(bytes, size, &bytes)) fail("the size of shape {} overflows", sizes);
  }
  return numel_of(sizes);
}

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("the size {} + {} overflows", a, b);
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("the size {} * {} overflows", a, b);
  return product;
}

Dims broadcast_sizes(IntArrayRef a, IntArrayRef b) {
  const IntArrayRef shorter = a.size() < b.size() ? a : b;
  Dims result = a.size() < b.size() ? b : a;
  const int extra_dims = result.size() - rank_of(shorter);
  for (int d = 0; d < rank_of(shorter); ++d) {
    int64_t& size = result[extra_dims + d];
    if (size == 1) size = shorter[d];
    if (shorter[d] != size && shorter[d] != 1) fail("shapes {} and {} do not broadcast", a, b);
  }
  return result;
}

bool broadcasts_to(IntArrayRef sizes, IntArrayRef target) {
  if (sizes.size() > target.size()) return false;
  const size_t extra_dims = target.size() - sizes.size();
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] != 1 && sizes[d] != target[extra_dims + d]) return false;
  }
  return true;
}

}  // namespace tapewatch::detail
