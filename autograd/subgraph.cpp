// The depth-first searches of Subgraph and Pruning. They use explicit stacks, since a graph can be very deep.
#include "autograd/subgraph.h"

#include <algorithm>
#include <set>

namespace tapewatch::detail {

Subgraph::Subgraph(TensorList results, uint64_t start) {
  std::set<std::pair<const Node*, uint32_t>> seen;
  std::vector<Node*> open;
  const auto follow = [&](const Edge& edge) {
    if (!edge.node) return;
    const bool is_outside = edge.node->sequence() < start || edge.node->kind() == Node::Kind::Leaf;
    if (!is_outside) ++inner_edges;
    if (!seen.emplace(edge.node.get(), is_outside ? edge.output : 0).second) return;
    is_outside ? inputs.push_back(edge) : open.push_back(edge.node.get());
  };
  for (const Tensor& result : results) follow(result.defined() ? edge_of(impl(result)) : Edge());
  while (!open.empty()) {
    nodes.push_back(open.back());
    open.pop_back();
    std::ranges::for_each(nodes.back()->inputs(), follow);
  }
}

Pruning::Pruning(std::span<const Edge> roots, std::span<const Edge> targets, Targets kind) : kind_(kind) {
  // Nothing older than the oldest target can lead to one, which keeps the walk short at the end of a long graph.
  uint64_t oldest = UINT64_MAX;
  for (const Edge& target : targets) {
    flags_[target.node.get()].target = true;
    has_views_as_targets_ = has_views_as_targets_ || target.node->kind() == Node::Kind::View;
    oldest = std::min(oldest, target.node->sequence());
  }
  walk(roots, oldest, [](Node& /*node*/) {});
}

Pruning::Pruning(std::span<const Edge> roots, const std::function<bool(Node&)>& is_target) {
  walk(roots, 0, [&](Node& node) { flags_[&node].target = is_target(node); });
}

template <class OnEntry>
void Pruning::walk(std::span<const Edge> roots, uint64_t oldest, const OnEntry& on_entry) {
  struct Visit {
    Node* node;
    size_t next_input;
  };
  pool::Vector<Visit> path;
  const auto enter = [&](Node* node) {
    if (node == nullptr || node->sequence() < oldest || std::exchange(flags_[node].visited, true)) return;
    on_entry(*node);
    if (!ends_at(node)) path.push_back({node, 0});
  };
  for (const Edge& root : roots) {
    for (enter(root.node.get()); !path.empty();) {
      Node* node = path.back().node;
      const std::span<Edge> inputs = node->inputs();
      if (path.back().next_input < inputs.size()) {
        enter(inputs[path.back().next_input++].node.get());
        continue;
      }
      const bool runs =
          std::ranges::any_of(inputs, [&](const Edge& edge) { return edge.node && wants(edge.node.get()); });
      flags_[node].runs = runs;
      path.pop_back();
    }
  }
}

}  // namespace tapewatch::detail
