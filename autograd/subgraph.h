#pragma once

#include <functional>
#include <span>
#include <vector>

#include "autograd/node.h"
#include "autograd/node_map.h"

namespace tapewatch::detail {

// The graph behind some results, as far as it was recorded from a sequence number on. It is valid while they live.
struct Subgraph {
  Subgraph(TensorList results, uint64_t start);

  std::vector<Node*> nodes;
  size_t inner_edges = 0;    // that lead to those, from each other and from the results
  std::vector<Edge> inputs;  // the older nodes and the leaves that it reaches, each once
};

inline bool is_same(const Edge& a, const Edge& b) { return a.node.get() == b.node.get() && a.output == b.output; }

// The nodes that lie between some roots and some targets. A plain backward() needs no such walk.
class Pruning {
 public:
  // With Boundary, an outer pass goes on from the targets, so this one neither runs them nor calls their hooks.
  enum class Targets : uint8_t { Requested, Boundary };
  Pruning(std::span<const Edge> roots, std::span<const Edge> targets, Targets kind = Targets::Requested);
  // Asks once about each node that the roots reach.
  Pruning(std::span<const Edge> roots, const std::function<bool(Node&)>& is_target);

  // Whether a gradient for this node matters.
  bool wants(const Node* node) const {
    const Flags* flags = flags_.find(node);
    return flags != nullptr && (flags->target || flags->runs);
  }
  // Of a node that it wants.
  bool is_target(const Node* node) const { return flags_.find(node)->target; }
  bool runs(const Node* node) const { return flags_.find(node)->runs; }
  bool reaches(const Node* target) const { return flags_.find(target)->visited; }
  bool ends_at(const Node* node) const { return kind_ == Targets::Boundary && wants(node) && is_target(node); }
  bool targets_are_requested() const { return kind_ == Targets::Requested; }
  bool has_views_as_targets() const { return has_views_as_targets_; }

 private:
  struct Flags {
    bool visited, target, runs;
  };
  template <class OnEntry>
  void walk(std::span<const Edge> roots, uint64_t oldest, const OnEntry& on_entry);

  Targets kind_ = Targets::Requested;
  NodeMap<Flags> flags_;
  bool has_views_as_targets_ = false;
};

}  // namespace tapewatch::detail
