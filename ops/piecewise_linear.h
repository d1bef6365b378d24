// The gradient of a piecewise linear op, such as relu, depends on its inputs only through comparisons, which are not
// recorded. These functions connect the gradient to the inputs, so that a second derivative is zero and not an error.
#pragma once

#include <algorithm>

#include "autograd/node.h"
#include "autograd/record.h"

namespace tapewatch::detail {

// An identity on input 0. The other inputs are those of the piecewise linear op, and get zeros if `is_gradient` is set.
class PiecewiseLinearNode final : public Node {
 public:
  explicit PiecewiseLinearNode(bool is_gradient) : is_gradient_(is_gradient) {}

  void backward(BackwardContext& pass) override;

 private:
  bool is_gradient_;
};

// Returns the values of `gradient`, with a derivative of zero by each of the inputs.
inline Tensor constant_in(std::span<const Edge> inputs, const Tensor& gradient) {
  Tensor result = gradient.detach();
  Edge own = edge_of(impl(gradient));
  Ref<Node> node = Node::make<PiecewiseLinearNode>(*tape.origin, {1 + inputs.size()}, true);
  node->inputs()[0] = std::move(own);
  std::ranges::copy(inputs, node->inputs().begin() + 1);
  set_result(*node, 0, impl(result));
  set_grad_fn(impl(result), {std::move(node)});
  return result;
}

// Call this on an op's new result, to make its gradient constant_in() the inputs. `other_input` may be undefined.
inline Tensor piecewise_linear(Tensor result, const Tensor& input, const Tensor& other_input = {}) {
  if (records(result))
    attach(Node::make<PiecewiseLinearNode>(*tape.origin, {3}, false), result, {&result, &input, &other_input}, {});
  return result;
}

inline void PiecewiseLinearNode::backward(BackwardContext& pass) {
  const auto kept_constant = [&](Tensor gradient) {
    if (tape.recording) gradient = constant_in(inputs().subspan(1), gradient);
    return gradient;
  };
  if (pass.needs(0)) pass.set_exact(0, kept_constant(pass.take_grad()));
  for (size_t i = 1; i < inputs().size() && is_gradient_; ++i) {
    if (pass.needs(i)) pass.set_exact(i, kept_constant(zeros_for(pass.input_spec(i))));
  }
}

}  // namespace tapewatch::detail
