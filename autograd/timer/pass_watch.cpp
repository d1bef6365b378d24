// Detects unread gradients, repeated passes and nodes from earlier steps. See Note [Loops].
#include "autograd/timer/pass_watch.h"

#include <algorithm>
#include <string_view>

namespace tapewatch::detail {
namespace {

constexpr size_t kMostCompared = 4096;

bool is_tainted(const Tensor& tensor) { return tensor.defined() && impl(tensor).storage->has(Storage::kTainted); }

void set_tainted(const Tensor& tensor) {
  if (tensor.defined()) impl(tensor).storage->set(Storage::kTainted);
}

// Leaves do not count as saved bytes, because the user keeps them alive anyway.
bool is_leaf_or_its_view(Node& node, SavedRole role) {
  if (role.kind != SavedRole::Kind::Input) return false;
  Node* source = node.inputs()[role.index].node.get();
  // Bounded, because a chain of views can be as long as the graph.
  for (int depth = 0; depth < 8 && source != nullptr && source->kind() == Node::Kind::View; ++depth)
    source = source->inputs()[0].node.get();
  return source != nullptr && source->kind() == Node::Kind::Leaf;
}

}  // namespace

// A leaf with a hook counts as used. Only its origin is kept, since the hook's plug-in may get unloaded.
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
  read_gradients_.emplace(roots, [&](Node& node) {
    if (node.kind() != Node::Kind::Leaf) return node.has_listeners();
    auto& leaf = static_cast<LeafNode&>(node);
    if (!is_suspect(leaf)) return true;
    suspects_.push_back(Ref<LeafNode>::share(&leaf));
    return false;
  });
  if (std::ranges::none_of(roots, [&](const Edge& root) { return read_gradients_->wants(root.node.get()); }))
    suspects_.clear();
  return suspects_.empty() ? nullptr : &*read_gradients_;
}

void PassWatch::begin_pass(Counters& pass, Counters& line) {
  pass_ = &pass;
  line_ = &line;
  unread_ = &unread_by_line_[&line];
  pass_start_ = Node::coming_sequence();
  keeps_graph_ = is_tainted_ = has_crossed_ = false;
  visited_.clear();
  leaves_to_taint_.clear();
  next_of_last_pass_ = shared_ = new_without_saved_ = 0;
}

void PassWatch::on_seeds(std::span<const Tensor> seeds, bool keeps_graph) {
  keeps_graph_ = keeps_graph;
  has_tainted_ = has_tainted_ || keeps_graph;
  is_tainted_ = std::ranges::any_of(seeds, is_tainted);
}

void PassWatch::on_node(Node& node, Counters& row) {
  Counts& counts = row.counts;
  for (const SavedTensor& entry : node.saved()) {
    if (!entry.storage || entry.storage->has(Storage::kCountedAsSaved)) continue;
    entry.storage->set(Storage::kCountedAsSaved);
    if (!is_leaf_or_its_view(node, entry.role)) counts[Count::SavedBytes] += entry.storage->bytes();
  }
  if ((keeps_graph_ || !line_->visited_nodes.empty()) && visited_.size() < kMostCompared) compare_with_last_pass(node);
  if (node.sequence() < step_start_) {
    ++counts[Count::OldCalls];
    if (!std::exchange(has_crossed_, true)) ++counts[Count::Crossings];
  }
}

// Merges two sorted lists one node at a time: both passes visit nodes by falling sequence number.
void PassWatch::compare_with_last_pass(Node& node) {
  const std::vector<uint64_t>& last = line_->visited_nodes;
  while (next_of_last_pass_ < last.size() && last[next_of_last_pass_] > node.sequence()) ++next_of_last_pass_;
  visited_.push_back(node.sequence());
  if (next_of_last_pass_ < last.size() && last[next_of_last_pass_] == node.sequence()) {
    ++shared_;
    return;
  }
  if (node.saved().empty()) ++new_without_saved_;
  for (const SavedTensor& entry : node.saved())
    is_tainted_ = is_tainted_ || (entry.storage && entry.storage->has(Storage::kTainted));
}

void PassWatch::on_leaf(LeafNode& leaf) {
  unread_->on_leaf(leaf);
  if (keeps_graph_) leaves_to_taint_.push_back(&leaf);
}

void PassWatch::on_results(std::span<const Tensor> gradients) const {
  if (keeps_graph_) std::ranges::for_each(gradients, set_tainted);
}

void PassWatch::end_pass(bool completed) noexcept {
  if (completed) {
    for (LeafNode* leaf : leaves_to_taint_) leaf->flag_gradient(Storage::kTainted);
  }
  // A repeat shares 80% of its nodes. New nodes that save nothing, as in y[i].sum(), only select an output.
  const bool shares_most = shared_ > 0 && 5 * shared_ >= 4 * (visited_.size() - std::min(new_without_saved_, shared_));
  if (shares_most && !is_tainted_ && !tape.passes_are_batched) ++pass_->counts[Count::Repeats];
  pass_->counts[Count::RecordedNodes] += Node::coming_sequence() - pass_start_;
  if (keeps_graph_) ++pass_->counts[Count::Retains];
  if (!keeps_graph_) visited_.clear();
  line_->visited_nodes.swap(visited_);
  unread_->end_backward();
}

std::vector<Ref<LeafNode>> PassWatch::suspect_leaves() const {
  std::vector<Ref<LeafNode>> all;
  for (const auto& [line, unread] : unread_by_line_)
    all.insert(all.end(), unread.suspects().begin(), unread.suspects().end());
  std::ranges::sort(all, {}, &Ref<LeafNode>::get);
  all.erase(std::unique(all.begin(), all.end(), [](const auto& a, const auto& b) { return a.get() == b.get(); }),
            all.end());
  return all;
}

void propagate_taint(const char* op, std::span<const Tensor* const> operands) {
  if (std::ranges::none_of(operands, [](const Tensor* operand) { return operand != nullptr && is_tainted(*operand); }))
    return;
  thread_state.storage_flags = Storage::kTainted;
  if (std::string_view(op).ends_with('_') && operands[0] != nullptr) set_tainted(*operands[0]);
}

}  // namespace tapewatch::detail
