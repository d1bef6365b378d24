#include "tests/support/expanded.h"

namespace testing {
namespace {

Tensor weighted_sum(const Tensor& x) { return (x * tw::arange(x.numel(), x.options()).cos().view(x.sizes())).sum(); }

// The gradients of `total`, with zeros for any input that it does not depend on.
Tensors gradients_or_zeros(const Tensor& total, const Tensors& inputs, bool create_graph = false) {
  Tensors gradients(inputs.size());
  if (total.requires_grad()) gradients = tw::autograd::grad({total}, inputs, {}, true, create_graph, true);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!gradients[i].defined()) gradients[i] = tw::zeros_like(inputs[i]);
  }
  return gradients;
}

}  // namespace

Verdict agrees_when_expanded(const std::function<Tensor(const Tensors&)>& op, const Tensors& operands, size_t which,
                             const Index& sizes, bool has_gradient) {
  const auto results_of = [&](bool copies) {
    Tensors inputs, leaves;
    for (const Tensor& operand : operands) {
      inputs.push_back(operand.detach());
      if (has_gradient && operand.is_floating_point()) leaves.push_back(inputs.back().requires_grad_());
    }
    const Tensor expanded = inputs[which].expand(sizes);
    inputs[which] = copies ? expanded.clone() : expanded;
    Tensors results = {op(inputs)};
    if (!has_gradient) return results;

    const Tensor loss = weighted_sum(results[0].sin());
    Tensor slopes = tw::zeros({}, loss.options());
    for (const Tensor& gradient : gradients_or_zeros(loss, leaves, true)) slopes = slopes + weighted_sum(gradient);
    for (const Tensor& total : {loss, slopes}) {
      for (const Tensor& gradient : gradients_or_zeros(total, leaves)) results.push_back(gradient);
      if (expanded.requires_grad()) results.push_back(gradients_or_zeros(total, {expanded})[0]);
    }
    return results;
  };
  const Tensors actual = results_of(false), expected = results_of(true);
  for (size_t i = 0; i < actual.size(); ++i) {
    if (const Verdict verdict = matches(actual[i], expected[i], 1e-9); !verdict)
      return {"result " + std::to_string(i) + ": " + verdict.problem};
  }
  return {};
}

}  // namespace testing
