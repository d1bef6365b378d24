// What waits for a tensor's gradient: the user's hooks, and retain_grad(). Few nodes have any, so they are kept in a
// table beside the tape.
#pragma once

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
};

struct Retainer {
  uint32_t output;
  Ref<LeafNode> holder;
};

struct Listeners {
  std::vector<Hook> hooks;
  std::vector<Retainer> retainers;
};

// A copy, so that a hook may add or remove hooks.
Listeners listeners_of(const Node& node);
void forget_listeners(const Node& node) noexcept;
// While one does, gradients must not skip the links in chains of views.
bool any_view_has_listeners();

// Returns the gradient to go on with.
Tensor call_hook(const Hook& hook, Tensor gradient);

// For a tensor that was written to: retain_grad() follows it to its new history, and hooks stay with the old one.
void replace_history(TensorImpl& tensor, Edge edge);

}  // namespace tapewatch::detail
