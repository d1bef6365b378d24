// Reductions, sorting, and comparisons of whole tensors. No dims, or an empty list, means all of them.
#pragma once

#include <initializer_list>
#include <optional>

#include "tapewatch/tensor.h"

namespace tapewatch {

inline Tensor sum(const Tensor& x, TAPEWATCH_SITE) { return x.sum(site); }
inline Tensor sum(const Tensor& x, ScalarType dtype, TAPEWATCH_SITE) { return x.sum(dtype, site); }
inline Tensor sum(const Tensor& x, OptionalIntArrayRef dims, bool keepdim = false, std::optional<ScalarType> dtype = {},
                  TAPEWATCH_SITE) {
  return x.sum(dims, keepdim, dtype, site);
}
inline Tensor sum(const Tensor& x, std::initializer_list<int64_t> dims, bool keepdim = false,
                  std::optional<ScalarType> dtype = {}, TAPEWATCH_SITE) {
  return x.sum(dims, keepdim, dtype, site);
}
inline Tensor mean(const Tensor& x, TAPEWATCH_SITE) { return x.mean(site); }
inline Tensor mean(const Tensor& x, ScalarType dtype, TAPEWATCH_SITE) { return x.mean(dtype, site); }
inline Tensor mean(const Tensor& x, OptionalIntArrayRef dims, bool keepdim = false,
                   std::optional<ScalarType> dtype = {}, TAPEWATCH_SITE) {
  return x.mean(dims, keepdim, dtype, site);
}
inline Tensor mean(const Tensor& x, std::initializer_list<int64_t> dims, bool keepdim = false,
                   std::optional<ScalarType> dtype = {}, TAPEWATCH_SITE) {
  return x.mean(dims, keepdim, dtype, site);
}

inline Tensor prod(const Tensor& x, std::optional<ScalarType> dtype = {}, TAPEWATCH_SITE) {
  return x.prod(dtype, site);
}
inline Tensor prod(const Tensor& x, int64_t dim, bool keepdim = false, std::optional<ScalarType> dtype = {},
                   TAPEWATCH_SITE) {
  return x.prod(dim, keepdim, dtype, site);
}
inline Tensor cumsum(const Tensor& x, int64_t dim, std::optional<ScalarType> dtype = {}, TAPEWATCH_SITE) {
  return x.cumsum(dim, dtype, site);
}
inline Tensor cumprod(const Tensor& x, int64_t dim, std::optional<ScalarType> dtype = {}, TAPEWATCH_SITE) {
  return x.cumprod(dim, dtype, site);
}
// The differences of neighbours, taken n times, after joining `prepend` and `append` to x.
inline Tensor diff(const Tensor& x, int64_t n = 1, int64_t dim = -1, const std::optional<Tensor>& prepend = {},
                   const std::optional<Tensor>& append = {}, TAPEWATCH_SITE) {
  return x.diff(n, dim, prepend, append, site);
}

// Maxima and minima propagate NaN. Ties share the gradient, except in the forms that return an index, which choose the
// first.
inline Tensor amax(const Tensor& x, OptionalIntArrayRef dims = std::nullopt, bool keepdim = false, TAPEWATCH_SITE) {
  return x.amax(dims, keepdim, site);
}
inline Tensor max(const Tensor& x, TAPEWATCH_SITE) { return x.max(site); }
inline ValuesAndIndices max(const Tensor& x, int64_t dim, bool keepdim = false, TAPEWATCH_SITE) {
  return x.max(dim, keepdim, site);
}
inline Tensor max(const Tensor& x, const Tensor& other, TAPEWATCH_SITE) { return x.max(other, site); }
inline Tensor argmax(const Tensor& x, std::optional<int64_t> dim = {}, bool keepdim = false, TAPEWATCH_SITE) {
  return x.argmax(dim, keepdim, site);
}
inline Tensor amin(const Tensor& x, OptionalIntArrayRef dims = std::nullopt, bool keepdim = false, TAPEWATCH_SITE) {
  return x.amin(dims, keepdim, site);
}
inline Tensor min(const Tensor& x, TAPEWATCH_SITE) { return x.min(site); }
inline ValuesAndIndices min(const Tensor& x, int64_t dim, bool keepdim = false, TAPEWATCH_SITE) {
  return x.min(dim, keepdim, site);
}
inline Tensor min(const Tensor& x, const Tensor& other, TAPEWATCH_SITE) { return x.min(other, site); }
inline Tensor argmin(const Tensor& x, std::optional<int64_t> dim = {}, bool keepdim = false, TAPEWATCH_SITE) {
  return x.argmin(dim, keepdim, site);
}
// The lower of the two middle values, or NaN if there is one.
inline Tensor median(const Tensor& x, TAPEWATCH_SITE) { return x.median(site); }
inline ValuesAndIndices median(const Tensor& x, int64_t dim, bool keepdim = false, TAPEWATCH_SITE) {
  return x.median(dim, keepdim, site);
}
inline Tensor all(const Tensor& x, OptionalIntArrayRef dims = std::nullopt, bool keepdim = false, TAPEWATCH_SITE) {
  return x.all(dims, keepdim, site);
}
inline Tensor any(const Tensor& x, OptionalIntArrayRef dims = std::nullopt, bool keepdim = false, TAPEWATCH_SITE) {
  return x.any(dims, keepdim, site);
}

// Sorting is stable, and treats NaN as the largest value.
inline ValuesAndIndices sort(const Tensor& x, int64_t dim = -1, bool descending = false, TAPEWATCH_SITE) {
  return x.sort(dim, descending, site);
}
inline Tensor argsort(const Tensor& x, int64_t dim = -1, bool descending = false, TAPEWATCH_SITE) {
  return x.argsort(dim, descending, site);
}
inline ValuesAndIndices sort(const Tensor& x, detail::Truth stable, int64_t dim, bool descending, TAPEWATCH_SITE) {
  return x.sort(stable, dim, descending, site);
}
template <std::same_as<bool> Stable>
Tensor argsort(const Tensor& x, Stable stable, int64_t dim = -1, bool descending = false, TAPEWATCH_SITE) {
  return x.argsort(stable, dim, descending, site);
}
inline ValuesAndIndices topk(const Tensor& x, int64_t k, int64_t dim = -1, bool largest = true, bool sorted = true,
                             TAPEWATCH_SITE) {
  return x.topk(k, dim, largest, sorted, site);
}

inline Tensor var(const Tensor& x, detail::Truth unbiased = true, TAPEWATCH_SITE) { return x.var(unbiased, site); }
inline Tensor var(const Tensor& x, OptionalIntArrayRef dims, bool unbiased = true, bool keepdim = false,
                  TAPEWATCH_SITE) {
  return x.var(dims, unbiased, keepdim, site);
}
inline Tensor std(const Tensor& x, detail::Truth unbiased = true, TAPEWATCH_SITE) { return x.std(unbiased, site); }
inline Tensor std(const Tensor& x, OptionalIntArrayRef dims, bool unbiased = true, bool keepdim = false,
                  TAPEWATCH_SITE) {
  return x.std(dims, unbiased, keepdim, site);
}
// The norm of the elements along `dims`, taken as one vector. At a zero vector the gradient is 0.
Tensor linalg_vector_norm(const Tensor& x, Scalar order = 2, OptionalIntArrayRef dims = std::nullopt,
                          bool keepdim = false, TAPEWATCH_SITE);
inline Tensor norm(const Tensor& x, Scalar order = 2, OptionalIntArrayRef dims = std::nullopt, bool keepdim = false,
                   TAPEWATCH_SITE) {
  return x.norm(order, dims, keepdim, site);
}
// Programs that were written for libtorch often have a function of this name. In a namespace of its own,
// argument-dependent lookup does not find ours.
namespace qualified {
// x divided by its norm along `dim`, or by eps if that is larger.
Tensor normalize(const Tensor& x, double order = 2, int64_t dim = 1, double eps = 1e-12, TAPEWATCH_SITE);
}  // namespace qualified
using namespace qualified;

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim = 1, double eps = 1e-8, TAPEWATCH_SITE);
// The distances [..., n, m] between the rows of a [..., n, d] and b [..., m, d]. A distance of 0 has the gradient 0.
// With order 2 and over 25 rows in each, it synchronises on a device.
Tensor cdist(const Tensor& a, const Tensor& b, double order = 2, TAPEWATCH_SITE);

inline Tensor logsumexp(const Tensor& x, OptionalIntArrayRef dims, bool keepdim = false, TAPEWATCH_SITE) {
  return x.logsumexp(dims, keepdim, site);
}
inline Tensor softmax(const Tensor& x, int64_t dim, std::optional<ScalarType> dtype = {}, TAPEWATCH_SITE) {
  return x.softmax(dim, dtype, site);
}
inline Tensor log_softmax(const Tensor& x, int64_t dim, std::optional<ScalarType> dtype = {}, TAPEWATCH_SITE) {
  return x.log_softmax(dim, dtype, site);
}

// Whether the shapes and all values are equal.
inline bool equal(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.equal(b, site); }
// Whether |a - b| <= atol + rtol * |b| for every element.
inline bool allclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false,
                     TAPEWATCH_SITE) {
  return a.allclose(b, rtol, atol, equal_nan, site);
}

}  // namespace tapewatch
