// Reductions, comparisons of whole tensors, matrix products and convolution.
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

// Same shape and same values.
inline bool equal(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.equal(b, site); }
// |a - b| <= atol + rtol * |b| everywhere.
inline bool allclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false,
                     TAPEWATCH_SITE) {
  return a.allclose(b, rtol, atol, equal_nan, site);
}

inline Tensor matmul(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.matmul(b, site); }
inline Tensor mm(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.mm(b, site); }
inline Tensor bmm(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.bmm(b, site); }
inline Tensor dot(const Tensor& a, const Tensor& b, TAPEWATCH_SITE) { return a.dot(b, site); }
// x [..., in] times the transpose of weight [out, in], plus bias [out].
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {}, TAPEWATCH_SITE);

// x is [batch, in, D, H, W] or [in, D, H, W], and weight [out, in / groups, KD, KH, KW].
// A list of one value applies to all three axes.
Tensor conv3d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {}, IntArrayRef stride = 1,
              IntArrayRef padding = 0, IntArrayRef dilation = 1, int64_t groups = 1, TAPEWATCH_SITE);

}  // namespace tapewatch
