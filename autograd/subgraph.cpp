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

}  // namespace tapewatch::detail
