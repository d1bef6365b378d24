#include <limits>

#include "core/raw.h"
#include "ops/reducing.h"

namespace tapewatch {

using namespace detail;

namespace {

// Of a real or int64 tensor. `sizes` is the result's shape, with or without the reduced dims.
Tensor divided_sum(const Tensor& x, DimSet dims, IntArrayRef sizes, double divisor) {
  const TensorImpl& in = impl(x);
  Tensor out = allocate(in.backend(), in.dtype, sizes);
  if (in.numel > 0) {
    in.backend().sum({in.sizes(), {in.data(), in.dtype, in.layout.strides.data()}, dims, divisor, impl(out).data()});
    count_work(in.numel, in.bytes() + impl(out).bytes());
  } else {
    raw::fill(out, divisor == 0 ? std::numeric_limits<double>::quiet_NaN() : 0);
  }
  if (records(x)) {
    record(out, {&x}, {}, [dims, divisor](Backward& pass) {
      const IntArrayRef whole = pass.input_spec(0).sizes();
      const Tensor share = divisor == 1 ? pass.take_grad() : pass.grad().div(divisor);
      pass.set(0, share.reshape(reduced_sizes(whole, dims, true)).expand(whole));
    });
  }
  return out;
}

Tensor sum_of(const Tensor& x, IntArrayRef dims, bool keepdim, std::optional<ScalarType> dtype, CallSite site) {
  const OpCall call("sum", site, x);
  const DimSet reduced = dims_to_reduce(x, dims);
  const Terms terms(x, dtype);
  return divided_sum(terms.values, reduced, reduced_sizes(x.sizes(), reduced, keepdim), 1).to(terms.dtype);
}

Tensor mean_of(const Tensor& x, IntArrayRef dims, bool keepdim, std::optional<ScalarType> dtype, CallSite site) {
  const OpCall call("mean", site, x);
  const DimSet reduced = dims_to_reduce(x, dims);
  const ScalarType result = dtype.value_or(x.dtype());
  if (!is_floating(result)) fail("needs a floating-point dtype, got {}; pass one, or convert with to()", result);
  const auto terms = static_cast<double>(terms_of(x.sizes(), reduced));
  return divided_sum(x.to(result), reduced, reduced_sizes(x.sizes(), reduced, keepdim), terms);
}

}  // namespace

#define TW_REDUCTION(name)                                                                                            \
  Tensor Tensor::name(CallSite site) const { return name##_of(*this, {}, false, {}, site); }                          \
  Tensor Tensor::name(ScalarType dtype, CallSite site) const { return name##_of(*this, {}, false, dtype, site); }     \
  Tensor Tensor::name(OptionalIntArrayRef dims, bool keepdim, std::optional<ScalarType> dtype, CallSite site) const { \
    return name##_of(*this, dims.values(), keepdim, dtype, site);                                                     \
  }                                                                                                                   \
  Tensor Tensor::name(std::initializer_list<int64_t> dims, bool keepdim, std::optional<ScalarType> dtype,             \
                      CallSite site) const {                                                                          \
    return name##_of(*this, dims, keepdim, dtype, site);                                                              \
  }

TW_REDUCTION(sum)
TW_REDUCTION(mean)

Tensor Tensor::sum_to_size(IntArrayRef sizes, CallSite site) const {
  const OpCall call("sum_to_size", site, *this);
  const TensorImpl& x = checked(*this);
  if (x.sizes() == sizes) return *this;
  if (!broadcasts_to(sizes, x.sizes())) fail("shape {} does not broadcast to the tensor's shape {}", sizes, x.sizes());
  if (numel_of(sizes) == x.numel && is_floating(x.dtype)) return reshape(sizes);
  const int lead = x.rank() - rank_of(sizes);
  DimSet dims = 0;
  for (int d = 0; d < x.rank(); ++d) dims |= d < lead || sizes[d - lead] == 1 ? 1U << d : 0;
  return divided_sum(is_floating(x.dtype) ? *this : to(kInt64), dims, sizes, 1);
}

}  // namespace tapewatch
