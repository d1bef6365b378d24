// Runs ops on the distinct part of expanded or broadcast operands. See Note [Expanded operands].
#include "ops/expanded.h"

#include "autograd/shared_memory.h"
#include "autograd/views.h"
#include "core/backend/raw.h"
#include "ops/operands.h"

namespace tapewatch::detail {
namespace {

// The inputs are the whole operands, and then the op's result on the first slices. The node saves copies of the
// operands, since the user may change any that the op itself does not save.
class ExpandedNode final : public Node {
 public:
  explicit ExpandedNode(Composite op) : op_(std::move(op)) {}

  void backward(BackwardContext& pass) override {
    const Override widen(thread_state.widen_floats, widens_floats_);
    if (tape.recording || pass.must_visit_views()) return differentiate_again(pass, saved().size(), op_);
    if (pass.needs(saved().size())) pass.set(saved().size(), pass.take_grad());
  }

 private:
  Composite op_;
  bool widens_floats_ = thread_state.widen_floats;
};

}  // namespace

Tensor on_first_slices(TensorList operands, ArrayRef<DimSet> dims, IntArrayRef sizes, Composite op) {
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
  pool::Vector<const Tensor*> inputs;
  for (const Tensor& operand : operands) inputs.push_back(&operand);
  inputs.push_back(&part);
  const Ref<Node> node = Node::make<ExpandedNode>(*tape.origin, {inputs.size(), operands.size()}, std::move(op));
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].defined()) node->save(i, impl(private_copy(impl(operands[i]))), SavedRole::input(i));
  }
  attach(node, result, inputs, {});
  return result;
}

Tensor with_batch_folded(const Tensor& shared, const Tensor& other, IntArrayRef batch, int axis,
                         const std::function<Tensor(const Tensor& shared, const Tensor& other)>& op) {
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
