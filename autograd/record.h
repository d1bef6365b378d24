// How an op puts itself on the tape:
//
//   if (records(a, b)) {
//     record(out, {&a, &b}, {if_needed(b, a), if_needed(a, b)}, [](BackwardContext& pass) {
//       if (pass.needs(0)) pass.set(0, pass.grad() * pass.saved(1));
//       if (pass.needs(1)) pass.set(1, pass.grad() * pass.saved(0));
//     });
//   }
#pragma once

#include <algorithm>
#include <type_traits>

#include "autograd/backward.h"
#include "autograd/node.h"

namespace tapewatch::detail {

// Entries may be null or undefined.
using TensorRefs = ArrayRef<const Tensor*>;

inline bool needs_gradient(const Tensor& tensor) { return tensor.defined() && grad_fn_of(impl(tensor)) != nullptr; }

template <class... Tensors>
bool records(const Tensors&... inputs) {
  return tape.recording && (needs_gradient(inputs) || ...);
}

inline bool records_any(TensorList inputs) { return tape.recording && std::ranges::any_of(inputs, needs_gradient); }

inline Edge edge_if_recording(const Tensor& tensor) { return tape.recording ? edge_of(impl(tensor)) : Edge(); }

// Returns `tensor` if `input` needs a gradient, and else null, so that a node saves only what it will read.
inline const Tensor* if_needed(const Tensor& input, const Tensor& tensor) {
  return needs_gradient(input) ? &tensor : nullptr;
}

template <class Formula>
class FormulaNode final : public Node {
  static_assert(std::is_trivially_destructible_v<Formula>, "save tensors on the node; do not capture them");

 public:
  explicit FormulaNode(const Formula& formula) : formula_(formula) {}
  void backward(BackwardContext& pass) override { formula_(pass); }

 private:
  [[no_unique_address]] Formula formula_;
};

// Runs `compute` unrecorded and detaches the result, for a composite op that records one node of its own.
template <class Compute>
Tensor unrecorded(const Compute& compute) {
  const Override no_recording(tape.recording, false);
  return compute().detach();
}

// Makes a view of an op's own temporary count as an ordinary tensor. Otherwise a write to it would be recorded on the
// temporary, and bypass the result's hooks.
inline Tensor without_base(Tensor result) {
  impl(result).follows_base = false;
  impl(result).base = {};
  return result;
}

// Fills in a new node and makes it the grad_fn of `result`.
void attach(Ref<Node> node, const Tensor& result, TensorRefs inputs, TensorRefs saved);

template <class Formula>
void record(const Tensor& result, TensorRefs inputs, TensorRefs saved, const Formula& formula) {
  attach(Node::make<FormulaNode<Formula>>(*tape.origin, {inputs.size(), saved.size()}, formula), result, inputs, saved);
}

}  // namespace tapewatch::detail
