// Views and in-place writes on the tape. See Note [Views].
#include "autograd/views.h"

#include "autograd/hooks.h"
#include "autograd/regions.h"
#include "core/locks.h"

namespace tapewatch::detail {
namespace {

// The recursion goes deeper than one only after contiguous_root_of() has given a strided base a flat one, or a base has
// changed its shape.
TensorImpl& root_of(TensorImpl& tensor) { return tensor.base ? root_of(*tensor.base) : tensor; }

// Whether a module's to() has moved the root to another storage since the view was made.
bool has_stale_storage(const TensorImpl& view, const TensorImpl& root) {
  return view.storage.get() != root.storage.get();
}

// The sequence number of the op that last wrote the root, or 0. Becoming a leaf does not count as a write.
uint64_t written_at(const TensorImpl& root) {
  const Node* node = node_of(root);
  return node != nullptr && node->kind() != Node::Kind::Leaf ? node->sequence() : 0;
}

Layout within(const TensorImpl& root, Layout layout) {
  layout.offset = layout.numel() > 0 ? layout.offset - root.layout.offset : 0;
  return layout;
}

// Regions index a contiguous tensor. So before its first recorded write, a strided root (from from_blob or detach)
// becomes a view itself, of the flat stretch of storage that it spans.
TensorImpl& contiguous_root_of(TensorImpl& tensor) {
  TensorImpl& root = root_of(tensor);
  if (root.contiguous) return root;
  const Tensor flat = alias(root, Layout::contiguous({root.layout.span()}, root.layout.offset));
  if (root.grad_fn) {
    const auto select_elements = [elements = within(root, root.layout)](BackwardContext& pass) {
      const Tensor whole = pass.take_grad().contiguous();
      Layout physical = elements;
      physical.offset = impl(whole).layout.offset;
      pass.set(0, make_view(whole, physical, records(whole) ? &elements : nullptr));
    };
    const Tensor strided = TensorAccess::adopt(Ref<TensorImpl>::share(&root).leak());
    record(flat, {&strided}, {}, select_elements);
  }
  root.base = Ref<TensorImpl>::share(&impl(flat));
  root.follows_base = true;
  return *root.base;
}

}  // namespace

Tensor make_view(const Tensor& input, const Layout& physical, const Layout* logical) {
  TensorImpl& from = impl(input);
  TensorImpl& root = root_of(from);
  Tensor result = alias(from, physical);
  TensorImpl& view = impl(result);
  view.base = Ref<TensorImpl>::share(&root);
  view.follows_base = (!from.base || from.follows_base) && (tape.recording || !root.grad_fn);
  view.base_sequence.store(written_at(root), std::memory_order_relaxed);
  if (logical != nullptr) set_grad_fn(view, viewed(*tape.origin, edge_of(from), *logical, view));
  return result;
}

void follow_base(TensorImpl& view) {
  TensorImpl& root = root_of(view);
  const uint64_t sequence = written_at(root);
  if (view.base_sequence.load(std::memory_order_acquire) == sequence || has_stale_storage(view, root)) return;

  // Locked, because to the user this is only a read, which several threads may do at once.
  Ref<GradFn> outdated;  // freed after the lock, since that can run the user's destructors
  const std::lock_guard lock(mutex_of(Lock::Views));
  if (view.base_sequence.load(std::memory_order_relaxed) == sequence) return;
  Edge edge = viewed(node_of(view.grad_fn ? view : root)->origin(), edge_of(root), within(root, view.layout), view);
  outdated = view.grad_fn;
  replace_grad_fn(view, std::move(edge));
  view.base_sequence.store(sequence, std::memory_order_release);
}

bool check_write(const Tensor& target, bool values_need_gradient) {
  TensorImpl& tensor = checked(target);
  if (!tensor.contiguous && tensor.layout.may_overlap_itself()) {
    fail(
        "cannot write to a tensor whose elements share memory, as after expand() or unfold() (shape {}, strides {}); "
        "clone() it first",
        tensor.sizes(), tensor.layout.strides);
  }
  if (tensor.storage->has(Storage::kReadOnly)) fail("cannot write to a tensor made from const data; clone() it first");
  const TensorImpl& root = root_of(tensor);
  if (has_stale_storage(tensor, root))
    fail("cannot write to a view whose base a module's to() has converted since; make the view again");
  if (tape.written != nullptr) tape.written->push_back(alias(tensor, tensor.layout));
  if (!tape.recording || !is_floating(tensor.dtype)) return false;
  const Node* grad_fn = node_of(root);
  if (grad_fn == nullptr && !values_need_gradient) return false;
  if (grad_fn != nullptr && grad_fn->kind() == Node::Kind::Leaf) {
    fail("cannot write in place to {}a leaf that requires a gradient; write to a clone(), or under a NoGradGuard",
         tensor.base ? "a view of " : "");
  }
  if (tensor.base && !tensor.follows_base) {
    fail("cannot record a write to a view that was made under a NoGradGuard; make the view again outside it");
  }
  if (root.layout.may_overlap_itself()) {
    fail("cannot record a write to a view of a tensor whose elements share memory; clone() that tensor first");
  }
  return true;
}

std::pair<Tensor, Layout> place_in_base(const Tensor& target) {
  TensorImpl& root = contiguous_root_of(impl(target));
  return {TensorAccess::adopt(Ref<TensorImpl>::share(&root).leak()), within(root, impl(target).layout)};
}

void record_write(const Tensor& target, Edge values) {
  TensorImpl& root = contiguous_root_of(impl(target));
  replace_grad_fn(root,
                  overwritten(*tape.origin, edge_of(root), std::move(values), within(root, impl(target).layout), root));
}

void record_update(const Tensor& target, Edge result) {
  if (impl(target).base || !impl(target).contiguous) return record_write(target, std::move(result));
  replace_grad_fn(impl(target), std::move(result));
}

}  // namespace tapewatch::detail
