// Runs composite ops again in backward.
#include "ops/recompute.h"

#include "ops/operands.h"
#include "tapewatch/autograd.h"
#include "tapewatch/shape.h"

namespace tapewatch::detail {
namespace {

class RecomputedNode final : public Node {
 public:
  RecomputedNode(Composite op, DrawLog::Positions draws) : op_(std::move(op)), draws_(std::move(draws)) {}

  void backward(BackwardContext& pass) override {
    const DrawLog log = DrawLog::repeating(draws_);
    differentiate_again(pass, saved().size(), op_);
  }

 private:
  Composite op_;
  DrawLog::Positions draws_;
};

}  // namespace

Tensor recomputed(TensorList operands, Composite op) {
  DrawLog::Positions draws;
  const DrawLog log = DrawLog::noting(draws);
  Tensor result = unrecorded([&] { return op(operands); });
  if (!records_any(operands)) return result;
  pool::Vector<const Tensor*> inputs;
  for (const Tensor& operand : operands) inputs.push_back(&operand);
  attach(Node::make<RecomputedNode>(*tape.origin, {inputs.size(), inputs.size()}, std::move(op), draws), result, inputs,
         inputs);
  return result;
}

void differentiate_again(BackwardContext& pass, size_t count, const Composite& op) {
  const bool create_graph = tape.recording;
  std::vector<Tensor> operands, wanted;
  Tensor result;
  {
    const Override recording(tape.recording, true);
    const Override as_forward(tape.origin,
                              &pass.origin());  // or the report would count its backward one order too high
    for (size_t i = 0; i < count; ++i) {
      const Tensor whole = pass.saved(i);
      operands.push_back(whole.defined() ? whole.detach() : whole);
      // This identity node keeps equal operands apart. It also hides an expand from expanded_dims().
      if (records(whole)) record(operands[i], {&whole}, {}, [](BackwardContext& own) { own.set(0, own.take_grad()); });
      if (pass.needs(i)) wanted.push_back(operands[i]);
    }
    if (wanted.empty()) return;
    result = op(operands);
  }
  std::vector<Tensor> gradients = autograd::grad({result}, wanted, {pass.grad().sum_to_size(result.sizes())},
                                                 create_graph, create_graph, false, pass.origin().site());
  for (size_t i = 0, next = 0; i < count; ++i) {
    if (pass.needs(i)) pass.set(i, std::move(gradients[next++]));
  }
}

Tensor in_blocks(TensorList operands, const Dims& sizes, int64_t row_elements,
                 const std::function<Tensor(TensorList, int64_t)>& op, int64_t first_row) {
  // The CPU wants a block in its cache, and a device enough work for each launch.
  const int64_t limit = operands[0].is_cpu() ? 1 << 19 : 1 << 24,
                total = checked_mul(checked_numel(sizes), row_elements);
  int d = 0;
  while (d < sizes.size() && sizes[d] == 1) ++d;
  if (total <= limit || d == sizes.size())
    return recomputed(operands, [=](TensorList in) { return op(in, first_row); });
  const int64_t step = std::max<int64_t>(limit / (total / sizes[d]), 1);
  std::vector<Tensor> results;
  for (int64_t start = 0; start < sizes[d]; start += step) {
    const int64_t length = std::min(step, sizes[d] - start);
    std::vector<Tensor> parts = operands.vec();
    for (Tensor& part : parts) part = part.defined() && part.size(d) > 1 ? part.narrow(d, start, length) : part;
    results.push_back(
        in_blocks(parts, with_size(sizes, d, length), row_elements, op, d + 1 == sizes.size() ? start : 0));
  }
  return cat(results, d);
}

}  // namespace tapewatch::detail
