// The backward loop: takes the latest pending node, runs its formula, and sends the gradients to its inputs.
#include "autograd/pass.h"

#include <cassert>

#include "autograd/hooks.h"
#include "autograd/node.h"
#include "autograd/pending_nodes.h"
#include "autograd/record.h"

namespace tapewatch::detail {

using Arrival = BackwardObserver::Arrival;

Pass::Pass(const char* name, CallSite site, PassOptions options)
    : frame_(name, site),
      options_(options),
      own_origin_(name, site, tape.scope),
      origin_(tape.origin, &own_origin_),
      recording_(tape.recording, options.create_graph),
      in_pass_(tape.in_pass, true),
      widen_floats_(thread_state.widen_floats, false) {
  context_.caller_widens_floats = widen_floats_.previous();
  if (tape.may_be_timed) observer_ = observe_pass(site, !in_pass_.previous());
  context_.observer_ = observer_.get();
}

Pass::~Pass() {
  if (observer_) observer_->on_pass_end(completed_, options_.ends_step && origin_.previous() == nullptr);
}

void Pass::run_into_leaves(std::span<const Edge> roots, std::span<Tensor> seeds) {
  run(roots, seeds);
  if (!retained_.empty()) begin_accumulating();
  pool::Vector<LeafNode::GradUpdate> updates;
  updates.reserve(pending_.leaves().size() + retained_.size());
  for (auto& [holder, gradient] : retained_) updates.push_back(holder->prepare(std::move(gradient)));
  for (PendingNode* leaf : pending_.leaves()) {
    auto& node = static_cast<LeafNode&>(leaf->node);
    if (observer_) observer_->on_leaf(node);
    leaf->single.densify(node.outputs()[0]);
    updates.push_back(node.prepare(leaf->single.take_dense()));
  }
  for (size_t i = 0; i < updates.size(); ++i) {
    LeafNode& node = *updates[i].leaf;
    if (observer_) observer_->on_commit(node, i < retained_.size(), updates[i].earlier.defined());
    node.commit(std::move(updates[i]));
  }
}

std::vector<Tensor> Pass::run_for(std::span<const Edge> roots, std::span<Tensor> seeds, std::span<const Edge> targets,
                                  const Pruning& pruning) {
  context_.pruning_ = pruning_ = &pruning;
  targets_ = targets;
  captured_.resize(targets.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    Node& target = *targets[i].node;
    next_target_.push_back(std::exchange(first_target_[&target], i + 1));
    if (target.kind() == Node::Kind::Leaf && pruning.targets_are_requested())
      static_cast<LeafNode&>(target).mark_used();
  }
  run(roots, seeds);
  for (PendingNode* leaf : pending_.leaves()) capture(*leaf);
  if (observer_) observer_->on_results(targets, captured_);
  return std::move(captured_);
}

std::vector<GradientSum> Pass::run_until(std::span<const Edge> roots, std::span<Tensor> seeds,
                                         std::span<const Edge> targets, const Pruning& pruning) {
  boundary_sums_.resize(targets.size());
  run_for(roots, seeds, targets, pruning);
  return std::move(boundary_sums_);
}

void Pass::begin_accumulating() {
  if (observer_) observer_->on_accumulate();
}

void Pass::densify(PendingNode& pending) {
  const std::span<OutputSpec> outputs = pending.node.outputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!pending.sums[i].has_regions()) continue;
    begin_accumulating();
    pending.sums[i].densify(outputs[i]);
    if (observer_) observer_->on_resume();
  }
}

// Keeps the gradient of a node that is a target of the pass.
void Pass::capture(PendingNode& pending) {
  if (pruning_->targets_are_requested()) densify(pending);
  for (size_t position = first_target_[&pending.node]; position != 0; position = next_target_[position - 1]) {
    GradientSum& sum = pending.sums[targets_[position - 1].output];
    if (pruning_->targets_are_requested()) {
      captured_[position - 1] =
          !options_.create_graph && needs_gradient(sum.dense()) ? sum.dense().detach() : sum.dense();
    } else {
      boundary_sums_[position - 1] = std::move(sum);
    }
  }
}

void Pass::notify_listeners(PendingNode& pending) {
  if (pruning_ != nullptr && pruning_->ends_at(&pending.node)) return;
  tape.origin = &own_origin_;
  densify(pending);
  const Listeners listeners = listeners_of(pending.node);
  for (const Hook& hook : listeners.hooks) {
    GradientSum& sum = pending.sums[hook.output];
    if (!sum.dense().defined()) continue;
    if (observer_) observer_->on_hook(hook.origin);
    sum.add(call_hook(hook, sum.take_dense()));
    if (observer_) observer_->on_resume();
  }
  for (const Retainer& retainer : listeners.retainers) {
    const Tensor& gradient = pending.sums[retainer.output].dense();
    if (gradient.defined() && pruning_ == nullptr) retained_.emplace_back(retainer.holder, gradient);
  }
}

void Pass::check_for_anomalies(Node& node) const {
  for (const auto& [input, values] : context_.dense_) check_gradient(node, values);
  for (const auto& [input, region] : context_.regions_) check_gradient(node, region.values);
}

[[gnu::always_inline]] inline void Pass::run_node(PendingNode& pending) {
  Node& node = pending.node;
  tape.origin = &node.origin();
  if (options_.create_graph) {
    node_origin_ = node.origin();
    ++node_origin_.order;
    tape.origin = &node_origin_;
  }
  const Frame frame(node.origin().op, node.origin().site(), Frame::Kind::Backward);
  if (pending.may_have_regions() && node.kind() != Node::Kind::View) densify(pending);
  prefetch_ahead(node);
  if (!node.begin_run()) {
    fail(
        "its saved tensors were freed by an earlier backward pass; to go through a graph again, give the earlier pass "
        "retain_graph = true, and if this is the previous step's graph, detach() what you carry over");
  }
  context_.node_ = &node;
  context_.incoming_ = pending.sums;
  try {
    if (observer_) observer_->on_node(node);
    node.backward(context_);
  } catch (...) {
    node.end_run(false);
    throw;
  }
  node.end_run(!options_.retain_graph);
}

// Adds the gradients that `node` has just computed to the sums of its inputs.
[[gnu::always_inline]] inline void Pass::deliver(Node& node) {
  BackwardObserver* const observer = observer_.get();
  if (observer != nullptr) observer->on_node_end();
  if (tape.detects_anomalies) [[unlikely]]
    check_for_anomalies(node);
  const std::span<Edge> inputs = node.inputs();
  for (auto& [input, values] : context_.dense_) {
    assert(inputs[input].node->sequence() < node.sequence());
    PendingNode& target = pending_.find_or_add(*inputs[input].node);
    GradientSum& sum = target.sums[inputs[input].output];
    if (observer != nullptr)
      observer->on_gradient(target.node, target.word, sum.dense().defined() ? Arrival::Sum : Arrival::First);
    sum.add(std::move(values));
  }
  context_.dense_.clear();
  if (!context_.regions_.empty()) deliver_regions(node);
  if (observer != nullptr) observer->on_delivered();
}

void Pass::deliver_regions(Node& node) {
  for (auto& [input, region] : context_.regions_) {
    const Edge& edge = node.inputs()[input];
    PendingNode& target = pending_.find_or_add(*edge.node);
    const Arrival arrival = region.indices.positions.defined() ? Arrival::Scatter : Arrival::Region;
    if (observer_) observer_->on_gradient(target.node, target.word, arrival);
    const bool keeps_regions =
        edge.node->kind() == Node::Kind::View || (pruning_ != nullptr && pruning_->ends_at(edge.node.get()));
    target.sums[edge.output].add(std::move(region), edge.node->outputs()[edge.output], keeps_regions);
  }
  context_.regions_.clear();
}

void Pass::run(std::span<const Edge> roots, std::span<Tensor> seeds) {
  if (observer_) observer_->on_pass_begin(roots, seeds, options_.retain_graph, pruning_ == nullptr);
  for (size_t i = 0; i < roots.size(); ++i) {
    if (tape.detects_anomalies && !in_pass_.previous()) check_root(*roots[i].node, seeds[i]);
    if (pruning_ == nullptr || pruning_->wants(roots[i].node.get()))
      pending_.find_or_add(*roots[i].node).sums[roots[i].output].add(std::move(seeds[i]));
  }
  // A node is older than all its users, so its gradient is complete once it is the latest pending node.
  while (std::unique_ptr<PendingNode> pending{pending_.pop()}) {
    Node& node = pending->node;
    if (node.has_listeners()) [[unlikely]]
      notify_listeners(*pending);
    if (pruning_ != nullptr) {
      if (pruning_->is_target(&node)) capture(*pending);
      if (!pruning_->runs(&node)) continue;
    }
    run_node(*pending);
    pending.reset();  // now, so that a gradient which was only passed on can be summed in place
    deliver(node);
  }
  tape.origin = &own_origin_;
  for (PendingNode* leaf : pending_.leaves()) {
    if (leaf->node.has_listeners()) notify_listeners(*leaf);
  }
}

}  // namespace tapewatch::detail
