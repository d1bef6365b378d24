// Finds the leaves whose gradients nobody reads, and the nodes that lead to no others. The graph is only walked after a
// backward() in which some gradients were used and others not, so a healthy program and a benchmark pay nothing.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "autograd/leaf.h"
#include "autograd/pruning.h"

namespace tapewatch::detail {

class UnreadLeaves {
 public:
  // Returns what wants() the nodes that are of use in this pass, or null if all are.
  const Pruning* begin_backward(std::span<const Edge> roots);
  void on_leaf(LeafNode& leaf);
  void end_backward() noexcept { of_use_.reset(); }

  // In the latest backward(). One may yet be read.
  const std::vector<Ref<LeafNode>>& suspects() const { return suspects_; }

 private:
  std::vector<Ref<LeafNode>> latest_, suspects_;
  std::vector<Origin> hooked_;
  std::optional<Pruning> of_use_;
};

}  // namespace tapewatch::detail
