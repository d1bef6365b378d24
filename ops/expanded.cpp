// Runs ops on the distinct part of expanded or broadcast operands. See Note [Expanded operands].
#include "ops/expanded.h"

#include "autograd/shared_memory.h"
#include "autograd/views.h"
#include "core/backend/raw.h"
#include "tapewatch/autograd.h"

namespace tapewatch::detail {
namespace {

// Input 0 is the op's result on the first slices, and the other inputs are the whole operands. The node saves copies of
// the operands, since the user may change any that the op itself does not save.
class ExpandedNode final : public Node {
 public:
  explicit ExpandedNode(std::function<Tensor(TensorList)> op) : op_(std::move(op)) {}

  void backward(BackwardContext& pass) override {
    if (tape.recording || pass.must_visit_views()) return run_in_full(pass);
    if (pass.needs(0)) pass.set(0, pass.take_grad());
  }

 private:
  void run_in_full(BackwardContext& pass) {
    const bool create_graph = tape.recording;
    std::vector<Tensor> operands, wanted, gradients;
    Tensor result;
    {
      const Override recording(tape.recording, true);
      const Override as_forward(tape.origin, &origin());  // or the report would count its backward one order too high
      const Override widen(thread_state.widen_floats, widens_floats_);
      for (size_t i = 0; i < saved().size(); ++i) {
        const Tensor whole = pass.saved(i);
        operands.push_back(whole.defined() ? whole.detach() : whole);
        // This identity node hides the expand from expanded_dims(), so that the op runs on the whole operand.
        if (records(whole))
          record(operands[i], {&whole}, {}, [](BackwardContext& own) { own.set(0, own.take_grad()); });
        if (pass.needs(1 + i)) wanted.push_back(operands[i]);
      }
      if (wanted.empty()) return;
      result = op_(operands);
    }
    gradients = autograd::grad({result}, wanted, {pass.grad().sum_to_size(result.sizes())}, create_graph, create_graph,
                               false, origin().site());
    for (size_t i = 0, next = 0; i < operands.size(); ++i) {
      if (pass.needs(1 + i)) pass.set(1 + i, std::move(gradients[next++]));
    }
  }

  std::function<Tensor(TensorList)> op_;
  bool widens_floats_ = thread_state.widen_floats;
};

Dims with_rank(Dims sizes, int rank) {
  while (sizes.size() < rank) sizes.insert(0, 1);
  return sizes;
}

}  // namespace

Tensor on_first_slices(TensorList operands, ArrayRef<DimSet> dims, IntArrayRef sizes,
                       std::function<Tensor(TensorList)> op) {
  std::vector<Tensor> slices(operands.begin(), operands.end());
  bool sums_a_gradient = false;
  for (size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] == 0) continue;
    slices[i] = make_view(operands[i], [&](const Layout& layout) { return first_slice(layout, dims[i]); });
    sums_a_gradient = sums_a_gradient || records(operands[i]);
  }
  Tensor part = op(slices);
  if (!sums_a_gradient) return part.sizes() == sizes ? part : part.expand(sizes).clone();

  Tensor result = part.detach();
  if (part.sizes() != sizes) result = raw::clone(impl(result.expand(sizes)));
  pool::Vector<const Tensor*> inputs = {&part};
  for (const Tensor& operand : operands) inputs.push_back(&operand);
  const Ref<Node> node = Node::make<ExpandedNode>(*tape.origin, {inputs.size(), operands.size()}, std::move(op));
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].defined()) node->save(i, impl(private_copy(impl(operands[i]))), SavedRole::input(1 + i));
  }
  attach(node, result, inputs, {});
  return result;
}

Tensor with_batch_folded(const Tensor& shared, const Tensor& other, IntArrayRef batch, int axis,
                         Tensor (*op)(const Tensor& shared, const Tensor& other)) {
  const int rows = rank_of(batch), columns = rows + 1, joined = rows + 2 + axis;
  const Dims own = with_rank(shared.sizes(), rows + 2), other_shape = with_rank(other.sizes(), rows + 2);
  Dims order, shared_sizes, other_sizes;
  for (int d = 0; d <= columns; ++d) {
    if (d < rows && own[d] != batch[d]) continue;
    shared_sizes.push_back(own[d]);
    other_sizes.push_back(other_shape[d]);
    for (int folded = 0; folded < rows && d == joined; ++folded) {
      if (own[folded] == batch[folded]) continue;
      order.push_back(folded);
      other_sizes.back() *= batch[folded];
    }
    order.push_back(d);
  }
  const Tensor result = op(shared.view(shared_sizes), other.view(other_shape).permute(order).reshape(other_sizes));

  Dims unfolded, inverse_order = order;
  for (int place = 0; place <= columns; ++place) {
    const int64_t d = order[place];
    unfolded.push_back(d < rows ? batch[d] : d == joined ? other_shape[d] : result.size(d - rows - 2));
    inverse_order[d] = place;
  }
  return without_base(result.view(unfolded).permute(inverse_order).contiguous());
}

}  // namespace tapewatch::detail
