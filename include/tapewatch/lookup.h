// Gather and scatter: reading and writing by tensors of indices. If several values go to one element, the last wins.
#pragma once

#include <string_view>

#include "tapewatch/tensor.h"

namespace tapewatch {

inline Tensor index_select(const Tensor& x, int64_t dim, const Tensor& index, TAPEWATCH_SITE) {
  return x.index_select(dim, index, site);
}
// A copy of x, with alpha times slice i of the source added to its slice index[i].
inline Tensor index_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source, Scalar alpha = 1,
                        TAPEWATCH_SITE) {
  return x.index_add(dim, index, source, alpha, site);
}
// A std::nullopt among the indices selects the whole dim.
inline Tensor index_put(const Tensor& x, OptionalTensors indices, const Tensor& values, bool accumulate = false,
                        TAPEWATCH_SITE) {
  return x.index_put(indices, values, accumulate, site);
}

// In gather and scatter along dim 0 of a matrix, element [i, j] of the index refers to x[index[i, j], j].
inline Tensor gather(const Tensor& x, int64_t dim, const Tensor& index, bool sparse_grad = false, TAPEWATCH_SITE) {
  return x.gather(dim, index, sparse_grad, site);
}
inline Tensor scatter(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source, TAPEWATCH_SITE) {
  return x.scatter(dim, index, source, site);
}
inline Tensor scatter(const Tensor& x, int64_t dim, const Tensor& index, Scalar value, TAPEWATCH_SITE) {
  return x.scatter(dim, index, value, site);
}
inline Tensor scatter_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source, TAPEWATCH_SITE) {
  return x.scatter_add(dim, index, source, site);
}
// `reduce` is "sum", "prod", "mean", "amax" or "amin".
inline Tensor scatter_reduce(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                             std::string_view reduce, bool include_self = true, TAPEWATCH_SITE) {
  return x.scatter_reduce(dim, index, source, reduce, include_self, site);
}

// On a device these two synchronise, to learn the size of their result.
inline Tensor masked_select(const Tensor& x, const Tensor& mask, TAPEWATCH_SITE) { return x.masked_select(mask, site); }
inline Tensor nonzero(const Tensor& x, TAPEWATCH_SITE) { return x.nonzero(site); }

}  // namespace tapewatch
