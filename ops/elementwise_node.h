// The node of every elementwise op. It saves just what the needed gradients' formulas read.
#pragma once

#include <algorithm>

#include "autograd/node.h"
#include "autograd/record.h"
#include "core/backend/raw.h"
#include "ops/elementwise.h"
#include "ops/piecewise_linear.h"
#include "ops/precision.h"

namespace tapewatch::detail {

struct Needs {
  bool node = false;
  unsigned sources = 0;  // bit s: a needed gradient reads operand s, or the result if s is kResult
};

template <size_t kCount>
class ElementwiseNode final : public Node {
  using Gradient = functors::Gradient;
  static constexpr int kResult = functors::kResult;
  static constexpr size_t kGradients = std::min<size_t>(kCount, kMaxGradients);

 public:
  ElementwiseNode(const ElementwiseRule& rule, bool dense) : rule_(rule), dense_(dense) {}

  // Also refreshes the grad_fn of each view, which make() relies on.
  static Needs needs_of(const ElementwiseRule& rule, const Arguments<kCount>& arguments) {
    Needs needs;
    for (size_t i = 0; i < kGradients && tape.recording; ++i) {
      const GradientRule& gradient = rule.gradients[i];
      if (gradient.kind == Gradient::None || !arguments[i].tensor || !grad_fn_of(impl(*arguments[i].tensor))) continue;
      needs = {true, needs.sources | gradient.source_set};
    }
    return needs;
  }

  // `dense` means that all tensors are contiguous, not empty, and have the result's shape and dtype. An operand in the
  // memory of `target` is about to be overwritten, so a copy of it is saved.
  [[gnu::always_inline]] static Ref<ElementwiseNode> make(const ElementwiseRule& rule,
                                                          const Arguments<kCount>& arguments, Needs needs, bool dense,
                                                          const TensorImpl* target) {
    size_t saved = needs.sources >> kResult;
    for (size_t i = 0; i < kCount; ++i) saved += arguments[i].tensor != nullptr ? needs.sources >> i & 1 : 0;
    auto node = Node::make<ElementwiseNode>(*tape.origin, {kGradients, saved}, rule, dense);
    Edge* const edges = node->inputs().data();
    int8_t next_slot = 0, constants = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < kCount; ++i) {
      if (arguments[i].tensor == nullptr) {
        node->constants_[constants] = arguments[i].scalar.toDouble();
        node->slots_[i] = static_cast<int8_t>(~constants++);
        continue;
      }
      const TensorImpl& tensor = impl(*arguments[i].tensor);
      const bool is_input = i < kGradients && rule.gradients[i].kind != Gradient::None;
      if (is_input) std::construct_at(edges + i, Edge{Ref<Node>::share(node_of(tensor)), tensor.output});
      if (!contains(needs.sources, i)) continue;
      const bool outdated =
          target != nullptr && (tensor.storage.get() == target->storage.get() || may_overlap(tensor, *target));
      node->save(next_slot, outdated ? impl(raw::clone(tensor)) : tensor,
                 is_input ? SavedRole::input(i) : SavedRole::constant());
      node->slots_[i] = next_slot++;
    }
    node->slots_[kResult] = next_slot;
    return node;
  }

  // A result that is a view is saved as a copy, since a write to any other part of the base would change its version.
  [[gnu::always_inline]] void set_result(const TensorImpl& result, Needs needs) {
    detail::set_result(*this, 0, result);
    if (contains(needs.sources, kResult))
      save(slots_[kResult], result.base ? impl(raw::clone(result)) : result, SavedRole::output());
  }

  [[gnu::flatten]] void backward(BackwardContext& pass) override {
    unsigned needed = 0;
    for (size_t i = 0; i < kGradients; ++i) needed |= pass.needs(i) ? 1U << i : 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < kGradients; ++i) {
      if (!contains(needed, i)) continue;
      const GradientRule& gradient = rule_.gradients[i];
      const bool is_last = needed >> i == 1;
      pass.work_for(i);
      if (gradient.kind == Gradient::Zero) {
        tape.recording ? pass.set_exact(i, constant_in(inputs(), zeros_for(pass.input_spec(i)))) : pass.set_zero(i);
        continue;
      }
      Tensor values = gradient.kind == Gradient::Formula ? by_formula(pass, gradient, is_last)
                      : is_last                          ? pass.take_grad()
                                                         : pass.grad();
      dense_ ? pass.set_exact(i, std::move(values)) : pass.set(i, std::move(values));
    }
  }

 private:
  // The last gradient to be computed may reuse the memory of the incoming gradient.
  static Tensor output_for(BackwardContext& pass, bool is_last) {
    const TensorImpl& g = impl(pass.grad());
    const bool is_dense = g.contiguous || keeps_channels_last(g);
    return is_last && is_dense && is_sole_owner(g) ? pass.take_grad() : allocate_gradient_like(g);
  }

  [[gnu::always_inline]] Tensor by_formula(BackwardContext& pass, const GradientRule& gradient, bool is_last) {
    const TensorImpl& g = impl(pass.grad());
    if (!dense_ || !g.contiguous || tape.recording) return by_formula_on_tensors(pass, gradient, is_last);
    raw::DenseElementwise call(gradient.kernel, g.dtype);
    call.set_array(0, g.buffer());
    for (size_t input = 1; input < gradient.kernel.arity; ++input) {
      const int8_t slot = slots_[gradient.sources[input - 1]];
      slot >= 0 ? call.set_array(input, pass.saved_buffer(slot)) : call.set_scalar(input, constants_[~slot]);
    }
    Tensor result = output_for(pass, is_last);
    call.run(impl(result));
    return result;
  }

  [[gnu::noinline]] Tensor by_formula_on_tensors(BackwardContext& pass, const GradientRule& gradient, bool is_last) {
    const TensorImpl& g = impl(pass.grad());
    Tensor tensors[kMaxElementwiseInputs];
    raw::Input operands[kMaxElementwiseInputs] = {g};
    for (size_t input = 1; input < gradient.kernel.arity; ++input) {
      const int8_t slot = slots_[gradient.sources[input - 1]];
      if (slot >= 0) tensors[input] = pass.saved(slot);
      if (slot < 0 && tape.recording)
        tensors[input] = raw::full(g.backend(), compute_type(g.dtype), {}, constants_[~slot]);
      operands[input] = slot >= 0 ? raw::Input(tensors[input]) : raw::Input(constants_[~slot]);
    }
    if (tape.recording) {
      tensors[0] = pass.grad();
      for (Tensor& tensor : tensors) tensor = in_compute_type(tensor);  // each step would round
      return rule_.is_piecewise_linear ? constant_in(inputs(), gradient.compose(tensors)) : gradient.compose(tensors);
    }
    Tensor result = output_for(pass, is_last);
    raw::elementwise(gradient.kernel, g.dtype, impl(result), operands);
    return result;
  }

  const ElementwiseRule& rule_;
  bool dense_;
  int8_t slots_[kResult + 1];  // for each source, its saved slot, or ~i for constants_[i]
  double constants_[std::max<size_t>(kCount - 1, 1)];
};

}  // namespace tapewatch::detail
