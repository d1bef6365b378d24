// What the timer learns about an outermost pass besides its times: the evidence for findings.
//
// Note [Loops]
// Two kinds of loop could have been one batched call, unless an iteration needs the result of the one before.
// - Passes over one graph. Each is compared with the nodes of the last from its line. A pass that keeps its graph marks
//   its results as influenced, and ops hand that mark on to what they compute. A pass with an influenced seed, or with
//   a new node that saved an influenced tensor, is no mere repeat: conjugate gradients look like that.
// - Calls of one line. The first 64 rows that run many times in a pass get a bit, which gradients carry upstream. A
// node that
//   receives its own row's bit has fed a later call of its line.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "autograd/leaf.h"
#include "autograd/subgraph.h"
#include "autograd/timer/counters.h"

namespace tapewatch::detail {

// Finds the leaves whose gradients nobody reads, and the nodes that lead to no others. The graph is only walked after a
// backward() in which some gradients were used and others not, so a healthy program and a benchmark pay nothing.
class UnreadLeaves {
 public:
  // Returns what wants() the nodes that are of use in this pass, or null if all are.
  const Pruning* begin_backward(std::span<const Edge> roots);
  void on_leaf(LeafNode& leaf);
  void end_backward() noexcept { read_gradients_.reset(); }

  // In the latest backward(). One may yet be read.
  const std::vector<Ref<LeafNode>>& suspects() const { return suspects_; }

 private:
  std::vector<Ref<LeafNode>> latest_, suspects_;
  std::vector<Origin> hooked_;
  std::optional<Pruning> read_gradients_;
};

class PassWatch {
 public:
  void begin_step() { step_start_ = Node::coming_sequence(); }

  // `line` stands for the passes from the same line in all scopes.
  void begin_pass(Counters& pass, Counters& line);
  void on_seeds(std::span<const Tensor> seeds, bool keeps_graph);
  // After begin_run(). Takes the bits of the looping rows that it feeds, and adds that of its own.
  uint64_t on_node(Node& node, Counters& row, uint64_t loop_bits);
  void on_leaf(LeafNode& leaf);
  void on_results(std::span<const Tensor> gradients) const;
  void end_pass(bool completed) noexcept;

  // Of the running pass's line.
  UnreadLeaves& unread_leaves() { return *unread_; }
  std::vector<Ref<LeafNode>> suspect_leaves() const;

 private:
  void compare_with_last_pass(Node& node);

  Counters *pass_ = nullptr, *line_ = nullptr;
  uint64_t passes_ = 0, step_start_ = 0, pass_start_ = 0;
  unsigned looping_rows_ = 0;
  bool keeps_graph_ = false, is_tainted_ = false, has_crossed_ = false;
  std::vector<uint64_t> visited_;
  std::vector<LeafNode*> leaves_to_taint_;
  size_t next_of_last_pass_ = 0, shared_ = 0, new_without_saved_ = 0;
  std::map<const Counters*, UnreadLeaves> unread_by_line_;
  UnreadLeaves* unread_ = nullptr;
};

// Before a timed op: what it makes or writes to is influenced if one of its operands is.
void propagate_taint(const char* op, std::span<const Tensor* const> operands);

}  // namespace tapewatch::detail
