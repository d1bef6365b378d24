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
inline Tensor index_copy(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source, TAPEWATCH_SITE) {
  return x.index_copy(dim, index, source, site);
}
// Here a negative index counts from the end.
inline Tensor index_fill(const Tensor& x, int64_t dim, const Tensor& index, Scalar value, TAPEWATCH_SITE) {
  return x.index_fill(dim, index, value, site);
}
inline Tensor index_fill(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& value, TAPEWATCH_SITE) {
  return x.index_fill(dim, index, value, site);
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

// An int64 tensor [..., classes] with a 1 at each index. By default it synchronises, and takes the largest index
// plus 1.
Tensor one_hot(const Tensor& indices, int64_t classes = -1, TAPEWATCH_SITE);
// Where each value would be inserted into the ascending last dim of `sorted`: before equal elements, or with `right`
// after them. `sorted` is a vector, or has the leading dims of the values.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool out_int32 = false, bool right = false,
                    TAPEWATCH_SITE);

}  // namespace tapewatch
