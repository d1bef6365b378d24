#pragma once

#include <vector>

#include "autograd/node.h"

namespace tapewatch::detail {

// The graph behind some results, as far as it was recorded from a sequence number on. It is valid while they live.
struct Subgraph {
  Subgraph(TensorList results, uint64_t start);

  std::vector<Node*> nodes;
  size_t inner_edges = 0;    // that lead to those, from each other and from the results
  std::vector<Edge> inputs;  // the older nodes and the leaves that it reaches, each once
};

inline bool is_same(const Edge& a, const Edge& b) { return a.node.get() == b.node.get() && a.output == b.output; }

}  // namespace tapewatch::detail
