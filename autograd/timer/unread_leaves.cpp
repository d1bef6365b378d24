#include "autograd/timer/unread_leaves.h"

#include <algorithm>
#include <map>

namespace tapewatch::detail {

// A leaf with a hook counts as used. It is not kept, since the hook's code may be in a plug-in that is unloaded.
void UnreadLeaves::on_leaf(LeafNode& leaf) {
  leaf.has_listeners() ? hooked_.push_back(leaf.origin()) : latest_.push_back(Ref<LeafNode>::share(&leaf));
}

const Pruning* UnreadLeaves::begin_backward(std::span<const Edge> roots) {
  suspects_.clear();
  const auto is_used = [](const Ref<LeafNode>& leaf) { return leaf->is_used(); };
  const auto used = static_cast<size_t>(std::ranges::count_if(latest_, is_used));
  if (used + hooked_.size() == 0 || used == latest_.size()) {
    latest_.clear();
    hooked_.clear();
    return nullptr;
  }

  // A leaf that is made anew in each step is judged by the last ones from its line.
  std::map<std::pair<const char*, int>, bool> line_is_used;
  for (const Ref<LeafNode>& leaf : latest_) line_is_used[{leaf->origin().file, leaf->origin().line}] |= is_used(leaf);
  for (const Origin& origin : hooked_) line_is_used[{origin.file, origin.line}] = true;
  latest_.clear();
  hooked_.clear();
  const auto is_suspect = [&](LeafNode& leaf) {
    if (leaf.is_used()) return false;
    const auto line = line_is_used.find({leaf.origin().file, leaf.origin().line});
    return leaf.has_had_gradient() || (line != line_is_used.end() && !line->second);
  };
  of_use_.emplace(roots, [&](Node& node) {
    if (node.kind() != Node::Kind::Leaf) return node.has_listeners();
    auto& leaf = static_cast<LeafNode&>(node);
    if (!is_suspect(leaf)) return true;
    suspects_.push_back(Ref<LeafNode>::share(&leaf));
    return false;
  });
  if (std::ranges::none_of(roots, [&](const Edge& root) { return of_use_->wants(root.node.get()); })) suspects_.clear();
  return suspects_.empty() ? nullptr : &*of_use_;
}

}  // namespace tapewatch::detail
