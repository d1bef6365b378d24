// A node's listeners: the user's hooks, and retain_grad(). Few nodes have any, so a global table holds them.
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
  TensorImpl* tensor;  // the hooked tensor; valid only if `handles` is not 0
  uint32_t handles;    // how many handles on that tensor the function has captured
};

struct Retainer {
  uint32_t output;
  Ref<LeafNode> holder;
};

struct Listeners {
  std::vector<Hook> hooks;
  std::vector<Retainer> retainers;
  uint64_t sequence = 0;  // of the node, whose own copy is overwritten while it is freed
};

// Returns a copy, so that a hook may add or remove hooks.
Listeners listeners_of(const Node& node);
void forget_listeners(const Node& node) noexcept;
void move_listeners(Node& from, Node& to);

// A hook that captures its own tensor closes a reference cycle: node, hook, tensor, node. This counts such nodes.
extern constinit std::atomic<size_t> hook_cycles;
// Drops the hooks of one cycle that nothing else refers to. Returns whether there was one.
bool break_an_unreachable_cycle() noexcept;
inline bool break_a_hook_cycle() noexcept {
  return hook_cycles.load(std::memory_order_relaxed) > 0 && break_an_unreachable_cycle();
}

// While any view has a listener, gradients must not skip the nodes in chains of views.
bool any_view_has_listeners();

// Returns the hook's replacement for the gradient, or else the gradient itself.
Tensor call_hook(const Hook& hook, Tensor gradient);

// Sets the grad_fn of a tensor that was written to. retain_grad() moves to the new node; hooks stay on the old.
void replace_grad_fn(TensorImpl& tensor, Edge edge);

}  // namespace tapewatch::detail
