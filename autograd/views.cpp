#include "autograd/views.h"

#include <mutex>

#include "autograd/regions.h"

namespace tapewatch::detail {
namespace {

uint64_t sequence_of(TensorImpl& base) {
  const Node* node = history_of(base);
  return node != nullptr ? node->sequence() : 0;
}

Layout within(const TensorImpl& base, Layout layout) {
  layout.offset = layout.numel() > 0 ? layout.offset - base.layout.offset : 0;
  return layout;
}

// Regions index a contiguous tensor. A strided base (from from_blob or detach) is stood in for by the flat stretch of
// storage that it spans.
Edge edge_of_span(const Origin& origin, TensorImpl& base) {
  Edge edge = edge_of(base);
  if (base.contiguous || !edge.node) return edge;
  const auto pick_elements = [elements = within(base, base.layout)](Backward& pass) {
    const Tensor flat = pass.take_grad().contiguous();
    Layout physical = elements;
    physical.offset = impl(flat).layout.offset;
    pass.set(0, make_view(flat, physical, records(flat) ? &elements : nullptr));
  };
  Ref<Node> node = Node::make<FormulaNode<decltype(pick_elements)>>(origin, {.inputs = 1}, pick_elements);
  node->outputs()[0].assign(base.backend(), base.dtype, Layout::contiguous({base.layout.span()}));
  node->inputs()[0] = std::move(edge);
  return {std::move(node)};
}

}  // namespace

Tensor make_view(const Tensor& input, const Layout& physical, const Layout* logical) {
  TensorImpl& from = impl(input);
  TensorImpl& base = from.base ? *from.base : from;
  Tensor result = alias(from, physical);
  TensorImpl& view = impl(result);
  view.base = Ref<TensorImpl>::share(&base);
  view.follows_base = (!from.base || from.follows_base) && (tape.recording || !base.history);
  view.base_sequence.store(sequence_of(base), std::memory_order_relaxed);
  if (logical != nullptr) set_history(view, viewed(*tape.origin, edge_of(from), *logical, view));
  return result;
}

void follow_base(TensorImpl& view) {
  TensorImpl& base = *view.base;
  const uint64_t sequence = sequence_of(base);
  if (view.base_sequence.load(std::memory_order_acquire) == sequence) [[likely]]
    return;

  // To its user this is only a read, which several threads may do at once.
  static std::mutex mutex;
  Ref<History> outdated;  // freed after the lock, since that can run the user's destructors
  const std::lock_guard lock(mutex);
  if (view.base_sequence.load(std::memory_order_relaxed) == sequence) return;
  Edge edge;
  if (sequence != 0 && !base.layout.may_overlap_itself()) {
    const Origin& origin = static_cast<Node*>((view.history ? view : base).history.get())->origin();
    edge = viewed(origin, edge_of_span(origin, base), within(base, view.layout), view);
  }
  outdated = std::move(view.history);
  set_history(view, std::move(edge));
  view.base_sequence.store(sequence, std::memory_order_release);
}

bool check_write(const Tensor& target, bool values_need_gradient) {
  TensorImpl& tensor = checked(target);
  if (!tensor.contiguous && tensor.layout.may_overlap_itself()) {
    fail(
        "cannot write to a tensor whose elements share memory, as after expand() (shape {}, strides {}); clone() it "
        "first",
        tensor.sizes(), tensor.layout.strides);
  }
  if (!tape.recording || !is_floating(tensor.dtype)) return false;
  TensorImpl& base = tensor.base ? *tensor.base : tensor;
  const Node* history = history_of(base);
  if (history == nullptr && !values_need_gradient) return false;
  if (history != nullptr && history->kind() == Node::Kind::Leaf) {
    fail("cannot write in place to {}a leaf that requires a gradient; write to a clone(), or under a NoGradGuard",
         tensor.base ? "a view of " : "");
  }
  if (tensor.base && !tensor.follows_base) {
    fail("cannot record a write to a view that was made under a NoGradGuard; make the view again outside it");
  }
  if (base.layout.may_overlap_itself()) {
    fail("cannot record a write to a view of a tensor whose elements share memory; clone() that tensor first");
  }
  return true;
}

void record_write(const Tensor& target, Edge values) {
  TensorImpl& tensor = impl(target);
  const Origin& origin = *tape.origin;
  if (!tensor.base) {
    const Layout all = Layout::contiguous(tensor.sizes());
    return set_history(tensor, overwritten(origin, edge_of(tensor), std::move(values), all, tensor, tensor.sizes()));
  }
  TensorImpl& base = *tensor.base;
  const Dims sizes = base.contiguous ? base.layout.sizes : Dims{base.layout.span()};
  Edge written =
      overwritten(origin, edge_of_span(origin, base), std::move(values), within(base, tensor.layout), base, sizes);
  set_history(
      base, base.contiguous ? std::move(written) : viewed(origin, std::move(written), within(base, base.layout), base));
}

void record_update(const Tensor& target, Edge result) {
  if (impl(target).base) return record_write(target, std::move(result));
  set_history(impl(target), std::move(result));
}

}  // namespace tapewatch::detail
