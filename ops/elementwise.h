// Runs a functor as an op: promotion, broadcasting, the kernel and the node. See Note [Functors].
#pragma once

#include <array>
#include <utility>

#include "autograd/op_call.h"
#include "core/kernels/functor_list.h"
#include "tapewatch/elementwise.h"

namespace tapewatch::detail {

// An operand: a tensor, or a scalar if `tensor` is null.
struct Argument {
  Argument(const Tensor& value) : tensor(&value) {}
  Argument(Scalar value) : scalar(value) {}

  const Tensor* tensor = nullptr;
  Scalar scalar;
};

// How to compute the gradient of one operand.
struct GradientRule {
  functors::Gradient kind;
  ElementwiseKernel kernel;
  uint8_t sources[kMaxElementwiseInputs - 1];
  // `sources` as a bit mask.
  unsigned source_set;
  // The kernel's formula as recorded ops, for create_graph. `inputs` holds the result's gradient, then the sources.
  Tensor (*compose)(const Tensor* inputs);
};

// A functor's properties as data, so that one copy of the logic serves all functors.
struct ElementwiseRule {
  ElementwiseKernel kernel;
  functors::Domain domain;
  bool is_piecewise_linear;
  GradientRule gradients[kMaxGradients];
};

template <class Formula>
Tensor compose(const Tensor* inputs) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) { return Formula::apply(inputs[kIndex]...); }
  (std::make_index_sequence<Formula::kArity>());
}

template <class Functor, int kOperand>
constexpr GradientRule gradient_rule() {
  using Formula = functors::Formula<Functor, 1 + kOperand>;
  using Rule = typename Formula::Rule;
  GradientRule rule{Rule::kGradient, kElementwiseKernel<Functor, 1 + kOperand>, {}, 0, nullptr};
  for (int i = 0; i < Rule::kSourceCount; ++i) {
    rule.sources[i] = Rule::source(i);
    rule.source_set |= 1U << Rule::source(i);
  }
  if constexpr (Formula::kExists) rule.compose = compose<Formula>;
  return rule;
}

template <class Functor>
inline constexpr ElementwiseRule kRule = {
    kElementwiseKernel<Functor>,
    Functor::kDomain,
    Functor::kIsPiecewiseLinear,
    {gradient_rule<Functor, 0>(), gradient_rule<Functor, 1>(), gradient_rule<Functor, 2>()}};

template <size_t kCount>
using Arguments = std::array<Argument, kCount>;

// Runs the op and records its node. If `target` is not null, the op is in place and returns `*target`.
template <size_t kCount>
Tensor run_elementwise(const ElementwiseRule& rule, const Arguments<kCount>& arguments, const Tensor* target);

// Runs a functor inside an op that has already opened its OpCall.
template <class Functor, class... Operands>
Tensor apply(const Tensor* target, const Operands&... arguments) {
  static_assert(sizeof...(Operands) == Functor::kArity);
  return run_elementwise<sizeof...(Operands)>(kRule<Functor>, {Argument(arguments)...}, target);
}

// Runs a functor as an op of its own, named `op`.
template <class Functor, class... Operands>
Tensor elementwise(const char* op, CallSite site, const Operands&... arguments) {
  const OpCall call(op, site, arguments...);
  return apply<Functor>(nullptr, arguments...);
}

template <class Functor, class... Operands>
Tensor elementwise_in_place(const char* op, CallSite site, const Tensor& target, const Operands&... others) {
  const OpCall call(op, site, target, others...);
  return apply<Functor>(&target, target, others...);
}

// libtorch's type promotion: tensors with dims take priority over 0-dim tensors, and those over scalars. A lower
// priority counts only if its category (bool, integer, float) is higher. Bit i of `skipped` leaves argument i out.
ScalarType promoted_dtype(ArrayRef<Argument> arguments, unsigned skipped = 0);

}  // namespace tapewatch::detail
