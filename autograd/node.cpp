// The life of a node: recording it, lending its saved tensors to passes, and freeing it.
#include "autograd/node.h"

#include <memory>

#include "autograd/hooks.h"
#include "autograd/record.h"
#include "autograd/shared_memory.h"
#include "tapewatch/autograd.h"

namespace tapewatch {
namespace detail {
namespace {

constexpr uint32_t kReleased = 1;
constexpr uint32_t kOneRun = 2;

SavedRole role_of(const Tensor& tensor, const Tensor& result, TensorRefs inputs) {
  if (tensor.is_same(result)) return SavedRole::output();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr && inputs[i]->is_same(tensor)) return SavedRole::input(i);
  }
  return SavedRole::constant();
}

}  // namespace

constinit thread_local TapeState tape;
constinit std::atomic<uint64_t> Node::next_sequence{1};

void SavedTensor::assign_copy(const TensorImpl& tensor) { assign(impl(private_copy(tensor))); }

bool Node::borrow_saved() {
  uint32_t state = saved_state_.load(std::memory_order_relaxed);
  do {
    if ((state & kReleased) != 0) return false;
  } while (!saved_state_.compare_exchange_weak(state, state + kOneRun, std::memory_order_acquire));
  return true;
}

void Node::return_saved(bool release) noexcept {
  uint32_t state = saved_state_.load(std::memory_order_relaxed);
  uint32_t next = 0;
  do {
    next = (state - kOneRun) | (release ? kReleased : 0);
  } while (!saved_state_.compare_exchange_weak(state, next, std::memory_order_acq_rel));
  if (next != kReleased) return;
  for (SavedTensor& entry : saved()) entry.storage = {};
}

// Destroying a node drops its inputs. Dead nodes wait in a list, so a chain of any length is freed without recursion.
void Node::dispose() noexcept {
  next_dead_ = std::exchange(tape.dead_nodes, this);
  if (tape.freeing_nodes) return;
  tape.freeing_nodes = true;
  do {
    while (Node* node = tape.dead_nodes) {
      tape.dead_nodes = node->next_dead_;
      node->destroy();
    }
  } while (break_a_hook_cycle());
  tape.freeing_nodes = false;
}

void Node::destroy() noexcept {
  if (has_listeners_) [[unlikely]]
    forget_listeners(*this);
  const size_t bytes = block_bytes(head_bytes_, {input_count_, saved_count_, output_count_});
  for (SavedTensor& entry : saved()) std::destroy_at(&entry);
  for (Edge& edge : inputs()) std::destroy_at(&edge);
  for (OutputSpec& spec : outputs()) std::destroy_at(&spec);
  this->~Node();
  pool::deallocate(this, bytes);
}

void attach(Ref<Node> node, const Tensor& result, TensorRefs inputs, TensorRefs saved) {
  set_result(*node, 0, impl(result));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr && inputs[i]->defined()) node->inputs()[i] = edge_of(impl(*inputs[i]));
  }
  for (size_t i = 0; i < saved.size(); ++i) {
    if (saved[i] != nullptr && saved[i]->defined()) node->save(i, impl(*saved[i]), role_of(*saved[i], result, inputs));
  }
  node->renumber();  // a view among the inputs may just have rebuilt its node
  set_grad_fn(impl(result), {std::move(node)});
}

}  // namespace detail

bool GradMode::is_enabled() { return detail::tape.recording; }
void GradMode::set_enabled(bool enabled) { detail::tape.recording = enabled; }

}  // namespace tapewatch
