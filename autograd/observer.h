// The events of a backward pass, for the timer to listen to. The engine knows the timer only through this interface.
#pragma once

#include <memory>
#include <span>

#include "autograd/node.h"

namespace tapewatch::detail {

class LeafNode;

// Observes one pass. A nested pass has an observer of its own. The events are declared in the order of their calls.
class BackwardObserver : public pool::Allocated {
 public:
  // The observer's own data for one pending node. It starts at 0, and the engine never reads it.
  using Word = uint64_t;
  // How a gradient reaches a node.
  enum class Arrival : uint8_t {
    First,    // as its first dense gradient, which costs no arithmetic
    Sum,      // added to an earlier dense gradient
    Region,   // added to a slice, see Note [Regions]
    Scatter,  // added at indices
  };

  virtual ~BackwardObserver() = default;

  // `into_leaves` is true if the gradients go to the grad() of every leaf, and false if the caller names targets.
  virtual void on_pass_begin(std::span<const Edge> roots, std::span<const Tensor> seeds, bool retain_graph,
                             bool into_leaves) = 0;

  // A user's hook runs, or gradients are summed, until the next on_resume().
  virtual void on_hook(const Origin& hook) = 0;
  virtual void on_accumulate() = 0;
  virtual void on_resume() = 0;

  // The node's formula is about to run. Its saved tensors are valid.
  virtual void on_node(Node& node) = 0;
  // See BackwardContext::part(). `name` is null for work_for().
  virtual void on_part(Node& node, size_t input, const char* name) = 0;
  virtual void on_node_end() = 0;
  // Called for each gradient that the node has computed, and then on_delivered() once.
  virtual void on_gradient(const Node& target, Word& word, Arrival arrival) = 0;
  virtual void on_delivered() = 0;

  // Called before LeafNode::prepare() and LeafNode::commit(). The node of a retain_grad() gets only on_commit().
  virtual void on_leaf(LeafNode& leaf) = 0;
  virtual void on_commit(const LeafNode& leaf, bool is_retained, bool had_gradient) = 0;
  // The gradients of the targets, in a pass that has targets.
  virtual void on_results(std::span<const Edge> targets, std::span<const Tensor> gradients) = 0;
  // `completed` is false if the pass has thrown.
  virtual void on_pass_end(bool completed, bool ends_step) noexcept = 0;

  // Whether BackwardContext::work_for() calls on_part(). It seldom matters, and would cost a call for each input.
  bool wants_each_input = false;
};

// Returns the observer for a pass that starts now, or null if this thread is not timed. The timer defines it.
std::unique_ptr<BackwardObserver> observe_pass(CallSite site, bool is_outermost);

}  // namespace tapewatch::detail
