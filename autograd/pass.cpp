#include "autograd/pass.h"

#include <algorithm>
#include <cassert>

#include "autograd/anomaly.h"
#include "autograd/hooks.h"
#include "autograd/record.h"
#include "autograd/timer.h"

namespace tapewatch::detail {

// A node that has been sent a gradient and has not run yet.
struct Pass::Pending : pool::Allocated {
  explicit Pending(Node& target) : node(target) {
    if (target.outputs().size() > 1) [[unlikely]]
      sums = new GradientSum[target.outputs().size()];
  }
  ~Pending() {
    if (sums != &single) [[unlikely]]
      delete[] sums;
  }
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;
  bool may_have_regions() const { return single.has_regions() || sums != &single; }

  Node& node;
  GradientSum single;
  GradientSum* sums = &single;  // one per result
};

Pass::Pass(const char* name, CallSite site, PassOptions options)
    : frame_(name, site),
      options_(options),
      own_origin_(name, site, tape.scope),
      origin_(tape.origin, &own_origin_),
      recording_(tape.recording, options.create_graph),
      in_pass_(tape.in_pass, true),
      widen_floats_(thread_state.widen_floats, false),
      timer_(tape.may_be_timed ? current_timer() : nullptr) {
  context_.caller_widens_floats = widen_floats_.previous();
  if (timer_ == nullptr) return;
  sums_row_ = &timer_->row(Origin("grad_sum", site, tape.scope)).backward;
  engine_row_ = &timer_->row(Origin("engine", site, tape.scope)).backward;
  ++engine_row_->runs;
  interrupted_ = timer_->switch_to(engine_row_);
  if (!in_pass_.previous()) timer_->begin_pass(own_origin_);
  context_.timer_ = timer_;
}

Pass::~Pass() {
  for (const Ready& entry : ready_) delete entry.pending;
  for (const Pending* leaf : leaves_) delete leaf;
  if (timer_ == nullptr) return;
  timer_->switch_to(interrupted_);
  if (in_pass_.previous()) return;
  timer_->end_pass();
  if (options_.ends_step && origin_.previous() == nullptr) timer_->end_backward(completed_);
}

void Pass::run_into_leaves(std::span<const Edge> roots, std::span<Tensor> seeds) {
  run(roots, seeds);
  for (const Pending* leaf : leaves_) static_cast<LeafNode&>(leaf->node).check_grad();
  for (const auto& [holder, gradient] : retained_) holder->check_grad();
  bill_sums();
  for (auto& [holder, gradient] : retained_) holder->accumulate(std::move(gradient));
  for (Pending* leaf : leaves_) {
    leaf->single.settle(leaf->node.outputs()[0]);
    static_cast<LeafNode&>(leaf->node).accumulate(leaf->single.take_dense());
    if (timer_ != nullptr) ++sums_row_->runs;
  }
}

std::vector<Tensor> Pass::run_for(std::span<const Edge> roots, std::span<Tensor> seeds, std::span<const Edge> targets,
                                  const Pruning& pruning) {
  context_.pruning_ = pruning_ = &pruning;
  targets_ = targets;
  captured_.resize(targets.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    next_target_.push_back(std::exchange(first_target_[targets[i].node.get()], i + 1));
  }
  run(roots, seeds);
  for (Pending* leaf : leaves_) capture(*leaf);
  return std::move(captured_);
}

void Pass::bill_sums() {
  if (timer_ != nullptr) timer_->switch_to(sums_row_);
}

[[gnu::always_inline]] inline GradientSum& Pass::sum_for(const Edge& edge) {
  Pending*& pending = pending_[edge.node.get()];
  if (pending == nullptr) pending = enqueue(*edge.node);
  return pending->sums[edge.output];
}

Pass::Pending* Pass::enqueue(Node& node) {
  auto pending = std::make_unique<Pending>(node);
  if (node.kind() == Node::Kind::Leaf) {
    leaves_.push_back(pending.get());
  } else {
    ready_.push_back({node.sequence(), pending.get()});
    if (ready_.size() > 1) std::push_heap(ready_.begin(), ready_.end());
  }
  return pending.release();
}

void Pass::settle(Pending& pending) {
  const std::span<OutputSpec> outputs = pending.node.outputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!pending.sums[i].has_regions()) continue;
    bill_sums();
    pending.sums[i].settle(outputs[i]);
    if (timer_ != nullptr) timer_->switch_to(engine_row_);
  }
}

void Pass::capture(Pending& pending) {
  settle(pending);
  for (size_t number = first_target_[&pending.node]; number != 0; number = next_target_[number - 1]) {
    const Tensor& gradient = pending.sums[targets_[number - 1].output].dense();
    captured_[number - 1] = !options_.create_graph && needs_gradient(gradient) ? gradient.detach() : gradient;
  }
}

void Pass::notify_listeners(Pending& pending) {
  if (pruning_ != nullptr && pruning_->ends_at(&pending.node)) return;
  tape.origin = &own_origin_;
  settle(pending);
  const Listeners listeners = listeners_of(pending.node);
  for (const Hook& hook : listeners.hooks) {
    GradientSum& sum = pending.sums[hook.output];
    if (!sum.dense().defined()) continue;
    if (timer_ != nullptr) {
      Tally& row = timer_->row(hook.origin).backward;
      ++row.runs;
      timer_->switch_to(&row);
    }
    sum.add(call_hook(hook, sum.take_dense()));
    if (timer_ != nullptr) timer_->switch_to(engine_row_);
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

[[gnu::always_inline]] inline void Pass::run_node(Pending& pending) {
  Node& node = pending.node;
  tape.origin = &node.origin();
  if (options_.create_graph) {
    node_origin_ = node.origin();
    ++node_origin_.order;
    tape.origin = &node_origin_;
  }
  const Frame frame(node.origin().op, node.origin().site(), Frame::Kind::Backward);
  if (pending.may_have_regions() && node.kind() != Node::Kind::View) settle(pending);
  if (timer_ != nullptr) {
    Tally& row = timer_->row(node.origin()).backward;
    ++row.runs;
    context_.in_part_ = false;
    timer_->switch_to(&row);
  }

  if (!node.begin_run()) {
    fail(
        "its saved tensors were freed by an earlier backward pass; to go through a graph again, give the earlier pass "
        "retain_graph = true");
  }
  context_.node_ = &node;
  context_.incoming_ = pending.sums;
  try {
    node.backward(context_);
  } catch (...) {
    node.end_run(false);
    throw;
  }
  node.end_run(!options_.retain_graph);
}

// An interval with any arithmetic in it goes to the sums as a whole, which saves two readings of the clock per sum.
[[gnu::always_inline]] inline void Pass::deliver(Node& node) {
  if (timer_ != nullptr) timer_->switch_to(engine_row_);
  if (tape.detects_anomalies) [[unlikely]]
    check_for_anomalies(node);
  const std::span<Edge> inputs = node.inputs();
  size_t sums = context_.regions_.size();
  for (auto& [input, values] : context_.dense_) {
    assert(inputs[input].node->sequence() < node.sequence());
    GradientSum& sum = sum_for(inputs[input]);
    sums += sum.dense().defined() ? 1 : 0;
    sum.add(std::move(values));
  }
  context_.dense_.clear();
  for (auto& [input, region] : context_.regions_) {
    const Edge& edge = inputs[input];
    sum_for(edge).add(std::move(region), edge.node->outputs()[edge.output], edge.node->kind() == Node::Kind::View);
  }
  context_.regions_.clear();
  if (timer_ != nullptr && sums > 0) {
    sums_row_->runs += sums;
    timer_->rebill(sums_row_);
    timer_->switch_to(engine_row_);
  }
}

void Pass::run(std::span<const Edge> roots, std::span<Tensor> seeds) {
  for (size_t i = 0; i < roots.size(); ++i) {
    if (tape.detects_anomalies && !in_pass_.previous()) check_root(*roots[i].node, seeds[i]);
    if (pruning_ == nullptr || pruning_->wants(roots[i].node.get())) sum_for(roots[i]).add(std::move(seeds[i]));
  }
  // A node is older than all that use it, so when it is the latest one waiting, its gradient is complete.
  while (!ready_.empty()) {
    std::pop_heap(ready_.begin(), ready_.end());
    std::unique_ptr<Pending> pending(ready_.back().pending);
    ready_.pop_back();
    Node& node = pending->node;
    pending_.erase(&node);
    if (node.has_listeners()) [[unlikely]]
      notify_listeners(*pending);
    if (pruning_ != nullptr) {
      if (pruning_->is_target(&node)) capture(*pending);
      if (!pruning_->runs(&node)) continue;
    }
    run_node(*pending);
    pending.reset();  // before the sums, which can then reuse a gradient that was only passed on
    deliver(node);
  }
  tape.origin = &own_origin_;
  for (Pending* leaf : leaves_) {
    if (leaf->node.has_listeners()) notify_listeners(*leaf);
  }
}

}  // namespace tapewatch::detail
