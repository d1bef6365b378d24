// Variances, norms, and the softmax family.
#include <cmath>

#include "core/raw.h"
#include "ops/operands.h"
#include "ops/reducing.h"
#include "tapewatch/elementwise.h"
#include "tapewatch/reductions.h"

namespace tapewatch {

using namespace detail;

namespace {

// Its gradient at 0 is taken as 0, where the root's own is not finite.
Tensor root_of(const Tensor& x, double degree) {
  const Tensor is_zero = x == 0;
  return where(is_zero, degree > 0 ? 0 : HUGE_VAL, where(is_zero, 1, x).pow(1 / degree));
}

Tensor variance(const Tensor& x, IntArrayRef dims, bool unbiased, bool keepdim) {
  check_real(x);
  const int64_t freedom = terms_of(x.sizes(), dims_to_reduce(x, dims)) - (unbiased ? 1 : 0);
  return (x - x.mean(dims, true)).square().sum(dims, keepdim) / std::max<int64_t>(freedom, 0);
}

// What is subtracted before exp(), so that it does not overflow.
Tensor shift_of(const Tensor& x, IntArrayRef dims) { return x.numel() > 0 ? x.amax(dims, true) : x.sum(dims, true); }

Tensor real_for_softmax(const Tensor& x, int64_t dim, std::optional<ScalarType> dtype) {
  wrap_dim(dim, checked(x).rank());
  Tensor converted = x.to(dtype.value_or(x.dtype()));
  check_real(converted);
  return converted;
}

}  // namespace

Tensor Tensor::var(OptionalIntArrayRef dims, bool unbiased, bool keepdim, CallSite site) const {
  const OpCall call("var", site, *this);
  return variance(*this, dims.values(), unbiased, keepdim);
}

Tensor Tensor::std(OptionalIntArrayRef dims, bool unbiased, bool keepdim, CallSite site) const {
  const OpCall call("std", site, *this);
  check_real(*this);
  // The variance can leave the range of float32 where its root does not.
  return root_of(variance(to(kFloat64), dims.values(), unbiased, keepdim), 2).to(widened(dtype()));
}

Tensor linalg_vector_norm(const Tensor& x, Scalar order, OptionalIntArrayRef dims, bool keepdim, CallSite site) {
  const OpCall call("linalg_vector_norm", site, x);
  check_real(x);
  const double p = order.toDouble();
  if (std::isnan(p)) fail("the order must be a number, got {}", p);
  if (p == 2) return root_of(x.square().sum(dims, keepdim), 2);
  if (p == 1) return x.abs().sum(dims, keepdim);
  if (p == 0) return x.nan_to_num(1).sign().abs().sum(dims, keepdim);
  if (std::isinf(p)) return p > 0 ? x.abs().amax(dims, keepdim) : x.abs().amin(dims, keepdim);
  return root_of(root_of(x.abs(), 1 / p).sum(dims, keepdim), p);
}

Tensor Tensor::norm(Scalar order, OptionalIntArrayRef dims, bool keepdim, CallSite site) const {
  const OpCall call("norm", site, *this);
  return linalg_vector_norm(*this, order, dims, keepdim);
}

Tensor Tensor::logsumexp(OptionalIntArrayRef dims, bool keepdim, CallSite site) const {
  const OpCall call("logsumexp", site, *this);
  const DimSet reduced = dims_to_reduce(*this, dims.values());
  const Tensor x = is_floating_point() ? *this : to(default_float());
  Tensor out = unrecorded([&] {
    const Tensor shift = shift_of(x, dims.values()).nan_to_num(0, 0, 0);
    return (x - shift).exp_().sum(dims, true).log_().add_(shift).view(reduced_sizes(sizes(), reduced, keepdim));
  });
  if (!records(x)) return out;
  record(out, {&x}, {&x, &out}, [reduced](Backward& pass) {
    const Tensor input = pass.saved(0);
    const Dims kept = reduced_sizes(input.sizes(), reduced, true);
    pass.set(0, pass.grad().reshape(kept) * (input - pass.saved(1).view(kept)).exp());
  });
  return out;
}

Tensor Tensor::softmax(int64_t dim, std::optional<ScalarType> dtype, CallSite site) const {
  const OpCall call("softmax", site, *this);
  const Tensor x = real_for_softmax(*this, dim, dtype);
  Tensor out = unrecorded([&] {
    const Tensor weights = (x - shift_of(x, dim)).exp_();
    return weights.div_(weights.sum(dim, true));
  });
  if (!records(x)) return out;
  record(out, {&x}, {&out}, [dim](Backward& pass) {
    const Tensor y = pass.saved(0);
    pass.set(0, y * (pass.grad() - (pass.grad() * y).sum(dim, true)));
  });
  return out;
}

Tensor Tensor::log_softmax(int64_t dim, std::optional<ScalarType> dtype, CallSite site) const {
  const OpCall call("log_softmax", site, *this);
  const Tensor x = real_for_softmax(*this, dim, dtype);
  Tensor out = unrecorded([&] {
    const Tensor shifted = x - shift_of(x, dim);
    return shifted.sub_(shifted.exp().sum(dim, true).log_());
  });
  if (!records(x)) return out;
  record(out, {&x}, {&out},
         [dim](Backward& pass) { pass.set(0, pass.grad() - pass.saved(0).exp() * pass.grad().sum(dim, true)); });
  return out;
}

}  // namespace tapewatch
