// What the timer learns about an outermost pass besides its times: the evidence for findings.
//
// Note [Loops]
// Repeated passes over one graph could have been one batched pass, unless one needs the result of the one before. Each
// pass is compared with the nodes of the last pass from its line. Dependence is found by taint tracking: a pass that
// keeps its graph taints its results, and ops taint what they compute from tainted operands. A pass with a tainted
// seed, or with a new node that saved a tainted tensor, is not a repeat. Conjugate gradients are such a case.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "autograd/leaf.h"
#include "autograd/subgraph.h"
#include "autograd/timer/counters.h"

namespace tapewatch::detail {

// Finds the leaves whose gradients nobody reads, and the nodes that lead only to those. The graph is walked only after
// a backward() in which some gradients were used and others not, so a healthy program and a benchmark pay nothing.
class UnreadLeaves {
 public:
  // Returns a Pruning that wants() the nodes which lead to a gradient that is read. Null if no leaf is a suspect.
  const Pruning* begin_backward(std::span<const Edge> roots);
  void on_leaf(LeafNode& leaf);
  void end_backward() noexcept { read_gradients_.reset(); }

  // The leaves that seemed unread in the latest backward(). The user may yet read them.
  const std::vector<Ref<LeafNode>>& suspects() const { return suspects_; }

 private:
  std::vector<Ref<LeafNode>> latest_;  // the leaves of the latest backward() that have no hook
  std::vector<Origin> hooked_;         // and those that have one
  std::vector<Ref<LeafNode>> suspects_;
  std::optional<Pruning> read_gradients_;
};

class PassWatch {
 public:
  void begin_step() { step_start_ = Node::coming_sequence(); }

  // `pass` counts the passes from one line in one scope, and `line` stands for that line in all scopes.
  void begin_pass(Counters& pass, Counters& line);
  void on_seeds(std::span<const Tensor> seeds, bool keeps_graph);
  // Counts the node's saved bytes, and whether it is from an earlier step.
  void on_node(Node& node, Counters& row);
  void on_leaf(LeafNode& leaf);
  void on_results(std::span<const Tensor> gradients) const;
  void end_pass(bool completed) noexcept;

  // Whether any pass has kept its graph, and so tainted its results.
  bool has_tainted() const { return has_tainted_; }

  // The leaves of the passes from the running pass's line.
  UnreadLeaves& unread_leaves() { return *unread_; }
  std::vector<Ref<LeafNode>> suspect_leaves() const;

 private:
  void compare_with_last_pass(Node& node);

  Counters *pass_ = nullptr, *line_ = nullptr;
  uint64_t step_start_ = 0, pass_start_ = 0;
  bool keeps_graph_ = false, is_tainted_ = false, has_crossed_ = false, has_tainted_ = false;
  std::vector<uint64_t> visited_;
  std::vector<LeafNode*> leaves_to_taint_;
  size_t next_of_last_pass_ = 0, shared_ = 0, new_without_saved_ = 0;
  std::map<const Counters*, UnreadLeaves> unread_by_line_;
  UnreadLeaves* unread_ = nullptr;
};

// Called before a timed op. If an operand is tainted, so is whatever the op allocates or writes to.
void propagate_taint(const char* op, std::span<const Tensor* const> operands);

}  // namespace tapewatch::detail
