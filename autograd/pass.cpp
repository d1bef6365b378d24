#include "autograd/pass.h"

#include <algorithm>
#include <cassert>

#include "autograd/anomaly.h"
#include "autograd/hooks.h"
#include "autograd/prefetch.h"
#include "autograd/record.h"
#include "autograd/timer/timer.h"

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
  // For the timer.
  uint64_t loops = 0;  // see Note [Loops]
  uint32_t dense_sums = 0;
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
  const bool is_outermost = !in_pass_.previous();
  if (is_outermost) timer_->name_pass();
  try {
    sums_row_ = &timer_->backward_counters(Origin(kSumsOp, site, tape.scope));
    engine_row_ = &timer_->backward_counters(Origin(kEngineOp, site, tape.scope));
  } catch (...) {
    if (is_outermost) timer_->forget_pass();
    throw;
  }
  ++engine_row_->counts[Count::Calls];
  interrupted_ = timer_->switch_to(engine_row_);
  if (is_outermost) {
    timer_->begin_pass();
    watch_ = &timer_->pass_watch();
  }
  context_.timer_ = timer_;
}

Pass::~Pass() {
  for (const Ready& entry : ready_) delete entry.pending;
  for (const Pending* leaf : leaves_) delete leaf;
  if (timer_ == nullptr) return;
  if (watch_ != nullptr) watch_->end_pass();
  timer_->switch_to(interrupted_);
  if (watch_ == nullptr) return;
  timer_->end_pass();
  if (options_.ends_step && origin_.previous() == nullptr) timer_->end_backward(completed_);
}

void Pass::run_into_leaves(std::span<const Edge> roots, std::span<Tensor> seeds) {
  if (watch_ != nullptr) context_.read_gradients_ = watch_->unread_leaves().begin_backward(roots);
  run(roots, seeds);
  charge_sums();
  pool::Vector<LeafNode::Deposit> deposits;
  deposits.reserve(leaves_.size() + retained_.size());
  pool::Vector<Counters*> rows;  // of the leaves, if they differ
  for (auto& [holder, gradient] : retained_) deposits.push_back(holder->prepare(std::move(gradient)));
  for (Pending* leaf : leaves_) {
    auto& node = static_cast<LeafNode&>(leaf->node);
    if (context_.read_gradients_ != nullptr) timer_->switch_to(rows.emplace_back(&sums_row_for(*leaf)));
    leaf->single.densify(node.outputs()[0]);
    deposits.push_back(node.prepare(leaf->single.take_dense()));
    if (timer_ != nullptr) ++timer_->running().counts[Count::Calls];
    if (watch_ != nullptr) watch_->unread_leaves().on_leaf(node);
  }
  for (size_t i = 0; i < deposits.size(); ++i) {
    LeafNode& node = *deposits[i].leaf;
    const bool is_leaf = i >= retained_.size();
    if (!rows.empty()) timer_->switch_to(is_leaf ? rows[i - retained_.size()] : sums_row_);
    node.commit(std::move(deposits[i]));
    if (watch_ != nullptr && is_leaf) watch_->on_gradient(node);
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
    if (target.kind() == Node::Kind::Leaf && pruning.is_asked_for()) static_cast<LeafNode&>(target).mark_used();
  }
  run(roots, seeds);
  for (Pending* leaf : leaves_) capture(*leaf);
  if (watch_ != nullptr) watch_->on_results(captured_);
  return std::move(captured_);
}

std::vector<GradientSum> Pass::run_until(std::span<const Edge> roots, std::span<Tensor> seeds,
                                         std::span<const Edge> targets, const Pruning& pruning) {
  handed_on_.resize(targets.size());
  run_for(roots, seeds, targets, pruning);
  return std::move(handed_on_);
}

void Pass::charge_sums() {
  if (timer_ != nullptr) timer_->switch_to(sums_row_);
}

[[gnu::always_inline]] inline Pass::Pending& Pass::pending_for(const Edge& edge) {
  Pending*& pending = pending_[edge.node.get()];
  if (pending == nullptr) pending = enqueue(*edge.node);
  return *pending;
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

void Pass::densify(Pending& pending) {
  const std::span<OutputSpec> outputs = pending.node.outputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!pending.sums[i].has_regions()) continue;
    charge_sums();
    pending.sums[i].densify(outputs[i]);
    if (timer_ != nullptr) timer_->switch_to(engine_row_);
  }
}

void Pass::capture(Pending& pending) {
  if (pruning_->is_asked_for()) densify(pending);
  for (size_t number = first_target_[&pending.node]; number != 0; number = next_target_[number - 1]) {
    GradientSum& sum = pending.sums[targets_[number - 1].output];
    if (pruning_->is_asked_for()) {
      captured_[number - 1] =
          !options_.create_graph && needs_gradient(sum.dense()) ? sum.dense().detach() : sum.dense();
    } else {
      handed_on_[number - 1] = std::move(sum);
    }
  }
}

void Pass::notify_listeners(Pending& pending) {
  if (pruning_ != nullptr && pruning_->ends_at(&pending.node)) return;
  tape.origin = &own_origin_;
  densify(pending);
  const Listeners listeners = listeners_of(pending.node);
  for (const Hook& hook : listeners.hooks) {
    GradientSum& sum = pending.sums[hook.output];
    if (!sum.dense().defined()) continue;
    if (timer_ != nullptr) {
      Counters& row = timer_->backward_counters(hook.origin);
      ++row.counts[Count::Calls];
      row.traits.cost_model = CostModel::Missing;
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

[[gnu::noinline]] void Pass::time_node(const Pending& pending) {
  Node& node = pending.node;
  const bool is_unread = context_.read_gradients_ != nullptr && !context_.read_gradients_->wants(&node);
  Counters& row =
      timer_->backward_counters(node.origin(), nullptr, is_unread ? Counters::Role::Unread : Counters::Role::Backward);
  ++row.counts[Count::Calls];
  row.latest_node = node.sequence();
  row.traits.is_double = node.outputs()[0].dtype == kFloat64;
  if (watch_ != nullptr) loops_ = watch_->on_node(node, row, pending.loops);
  context_.in_part_ = false;
  timer_->switch_to(&row);
}

Counters& Pass::sums_row_for(const Pending& target) {
  if (context_.read_gradients_ != nullptr && !context_.read_gradients_->wants(&target.node))
    return timer_->backward_counters(sums_row_->key.origin, nullptr, Counters::Role::Unread);
  // A residual connection or two are not worth a tally.
  if (watch_ == nullptr || target.dense_sums < 3) return *sums_row_;
  Counters& row = timer_->backward_counters(target.node.origin(), nullptr, Counters::Role::SumsInto);
  row.traits.fan_in = std::max(row.traits.fan_in, target.dense_sums + 1);
  return row;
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
    if (timer_ != nullptr) time_node(pending);
    node.backward(context_);
  } catch (...) {
    node.end_run(false);
    throw;
  }
  node.end_run(!options_.retain_graph);
}

// An interval with any arithmetic in it goes to the sums as a whole, which saves two readings of the clock per sum.
[[gnu::always_inline]] inline void Pass::deliver(Node& node) {
  Counters* const own_row = timer_ != nullptr ? timer_->switch_to(engine_row_) : nullptr;
  if (tape.detects_anomalies) [[unlikely]]
    check_for_anomalies(node);
  const std::span<Edge> inputs = node.inputs();
  size_t sums = context_.regions_.size();
  const Pending* busiest = nullptr;
  bool scatters = false;
  for (auto& [input, values] : context_.dense_) {
    assert(inputs[input].node->sequence() < node.sequence());
    Pending& target = pending_for(inputs[input]);
    GradientSum& sum = target.sums[inputs[input].output];
    target.loops |= loops_;
    if (sum.dense().defined()) {
      ++sums;
      ++target.dense_sums;
      if (busiest == nullptr || target.dense_sums > busiest->dense_sums) busiest = &target;
    }
    sum.add(std::move(values));
  }
  context_.dense_.clear();
  for (auto& [input, region] : context_.regions_) {
    const Edge& edge = inputs[input];
    scatters = scatters || region.picks.positions.defined();
    Pending& target = pending_for(edge);
    target.loops |= loops_;
    const bool hands_on =
        edge.node->kind() == Node::Kind::View || (pruning_ != nullptr && pruning_->ends_at(edge.node.get()));
    target.sums[edge.output].add(std::move(region), edge.node->outputs()[edge.output], hands_on);
  }
  context_.regions_.clear();
  if (timer_ == nullptr || sums == 0) return;
  // Scattering to indices is all the work of a lookup's or a pool's backward, so it goes to that line.
  Counters* row = busiest != nullptr ? &sums_row_for(*busiest) : scatters ? own_row : sums_row_;
  if (row != own_row) row->counts[Count::Calls] += sums;
  timer_->recharge(row);
  timer_->switch_to(engine_row_);
}

void Pass::run(std::span<const Edge> roots, std::span<Tensor> seeds) {
  if (watch_ != nullptr) watch_->on_seeds(seeds, options_.retain_graph);
  for (size_t i = 0; i < roots.size(); ++i) {
    if (tape.detects_anomalies && !in_pass_.previous()) check_root(*roots[i].node, seeds[i]);
    if (pruning_ == nullptr || pruning_->wants(roots[i].node.get()))
      pending_for(roots[i]).sums[roots[i].output].add(std::move(seeds[i]));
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
