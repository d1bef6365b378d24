// What waits for a tensor's gradient: the user's hooks, and retain_grad(). Few nodes have any, so they are kept in a
// table beside the tape.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "autograd/leaf.h"

namespace tapewatch::detail {

struct Hook {
  unsigned number;
  uint32_t output;
  Origin origin;
  std::shared_ptr<std::function<Tensor(const Tensor&)>> function;
  TensorImpl* tensor;  // that it is on; valid only if it has handles
  uint32_t handles;    // on that tensor, among what the function has captured
};

struct Retainer {
  uint32_t output;
  Ref<LeafNode> holder;
};

struct Listeners {
  std::vector<Hook> hooks;
  std::vector<Retainer> retainers;
  uint64_t sequence = 0;  // of the node, which loses its own when it dies
};

// A copy, so that a hook may add or remove hooks.
Listeners listeners_of(const Node& node);
void forget_listeners(const Node& node) noexcept;
void move_listeners(Node& from, Node& to);

// A hook that captures its own tensor closes a cycle: node, hook, tensor, node. Such hooks are dropped once nothing
// else refers to the tensor or the node. This does so for one node, and says whether it found any.
extern constinit std::atomic<size_t> hook_cycles;
bool break_an_unreachable_cycle() noexcept;
inline bool break_a_hook_cycle() noexcept {
  return hook_cycles.load(std::memory_order_relaxed) > 0 && break_an_unreachable_cycle();
}

// While one does, gradients must not skip the links in chains of views.
bool any_view_has_listeners();

// Returns the gradient to go on with.
Tensor call_hook(const Hook& hook, Tensor gradient);

// For a tensor that was written to: retain_grad() follows it to its new history, and hooks stay with the old one.
void replace_grad_fn(TensorImpl& tensor, Edge edge);

}  // namespace tapewatch::detail
