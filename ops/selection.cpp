// Elementwise ops that choose among their operands: where, masked_fill and clamp.
#include "core/tensor_impl.h"
#include "ops/elementwise.h"

namespace tapewatch {

using namespace detail;

namespace {

// Like apply(), but checks that the scalars fit the result's dtype, since they become its elements.
template <class Functor, class... Operands>
Tensor choose(const Tensor* target, const Operands&... operands) {
  const Arguments<sizeof...(operands)> arguments = {operands...};
  const ScalarType dtype = promoted_dtype(arguments, kElementwiseKernel<Functor>.mask_inputs);
  for (const Argument& argument : arguments) {
    if (argument.tensor == nullptr && !is_floating(dtype)) check_fits(argument.scalar, dtype);
  }
  return apply<Functor>(target, operands...);
}

template <class A, class B>
Tensor run_where(const Tensor& condition, const A& a, const B& b, CallSite site) {
  const OpCall call("where", site, condition, a, b);
  return choose<functors::Where>(nullptr, condition, a, b);
}

template <class Low, class High, class Both, class Bound>
Tensor clamp_with(const Tensor* target, const Tensor& x, const Bound* low, const Bound* high) {
  if (low != nullptr && high != nullptr) return choose<Both>(target, x, *low, *high);
  if (low != nullptr) return choose<Low>(target, x, *low);
  if (high != nullptr) return choose<High>(target, x, *high);
  fail("needs a minimum, a maximum or both");
}

Tensor clamp_to_scalars(const Tensor* target, const Tensor& x, std::optional<Scalar> low, std::optional<Scalar> high) {
  return clamp_with<functors::ClampMin, functors::ClampMax, functors::Clamp>(target, x, low ? &*low : nullptr,
                                                                             high ? &*high : nullptr);
}

Tensor clamp_to_tensors(const Tensor* target, const Tensor& x, const std::optional<Tensor>& low,
                        const std::optional<Tensor>& high) {
  const auto given = [](const std::optional<Tensor>& bound) { return bound && bound->defined() ? &*bound : nullptr; };
  return clamp_with<functors::Maximum, functors::Minimum, functors::ClampBetween>(target, x, given(low), given(high));
}

// masked_fill keeps the tensor's dtype, so the value takes no part in promotion.
Scalar as_element_of(const Tensor& x, Scalar value) {
  const ScalarType dtype = checked(x).dtype;
  check_fits(value, dtype);
  return is_floating(dtype) ? value : to_scalar(to_element(value, dtype).bytes, dtype);
}

Tensor as_element_of(const Tensor& x, const Tensor& value) {
  if (checked(value, "the value").rank() != 0) fail("the value must have no dims, got shape {}", value.sizes());
  return value.to(checked(x).dtype);
}

}  // namespace

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b, CallSite site) {
  return run_where(condition, a, b, site);
}
Tensor where(const Tensor& condition, const Tensor& a, Scalar b, CallSite site) {
  return run_where(condition, a, b, site);
}
Tensor where(const Tensor& condition, Scalar a, const Tensor& b, CallSite site) {
  return run_where(condition, a, b, site);
}
Tensor where(const Tensor& condition, Scalar a, Scalar b, CallSite site) { return run_where(condition, a, b, site); }
Tensor Tensor::where(const Tensor& condition, const Tensor& other, CallSite site) const {
  return run_where(condition, *this, other, site);
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, Scalar value, CallSite site) {
  const OpCall call("masked_fill", site, x, mask, value);
  return apply<functors::Where>(nullptr, mask, as_element_of(x, value), x);
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Tensor& value, CallSite site) {
  const OpCall call("masked_fill", site, x, mask, TensorList(value));
  return apply<functors::Where>(nullptr, mask, as_element_of(x, value), x);
}

Tensor Tensor::masked_fill(const Tensor& mask, Scalar value, CallSite site) const {
  return tapewatch::masked_fill(*this, mask, value, site);
}
Tensor Tensor::masked_fill(const Tensor& mask, const Tensor& value, CallSite site) const {
  return tapewatch::masked_fill(*this, mask, value, site);
}

Tensor Tensor::masked_fill_(const Tensor& mask, Scalar value, CallSite site) const&& {
  const OpCall call("masked_fill_", site, *this, mask);
  return apply<functors::Where>(this, mask, as_element_of(*this, value), *this);
}

Tensor Tensor::masked_fill_(const Tensor& mask, const Tensor& value, CallSite site) const&& {
  const OpCall call("masked_fill_", site, *this, mask);
  return apply<functors::Where>(this, mask, as_element_of(*this, value), *this);
}

Tensor clamp(const Tensor& x, std::optional<Scalar> min, std::optional<Scalar> max, CallSite site) {
  const OpCall call("clamp", site, x, min.value_or(-HUGE_VAL), max.value_or(HUGE_VAL));
  return clamp_to_scalars(nullptr, x, min, max);
}

Tensor clamp(const Tensor& x, const std::optional<Tensor>& min, const std::optional<Tensor>& max, CallSite site) {
  const OpCall call("clamp", site, x, min, max);
  return clamp_to_tensors(nullptr, x, min, max);
}

Tensor Tensor::clamp(std::optional<Scalar> min, std::optional<Scalar> max, CallSite site) const {
  return tapewatch::clamp(*this, min, max, site);
}
Tensor Tensor::clamp(const std::optional<Tensor>& min, const std::optional<Tensor>& max, CallSite site) const {
  return tapewatch::clamp(*this, min, max, site);
}

Tensor Tensor::clamp_(std::optional<Scalar> min, std::optional<Scalar> max, CallSite site) const&& {
  const OpCall call("clamp_", site, *this);
  return clamp_to_scalars(this, *this, min, max);
}

Tensor Tensor::clamp_(const std::optional<Tensor>& min, const std::optional<Tensor>& max, CallSite site) const&& {
  const OpCall call("clamp_", site, *this);
  return clamp_to_tensors(this, *this, min, max);
}

}  // namespace tapewatch
