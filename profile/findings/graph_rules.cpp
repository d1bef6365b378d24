// Shares a step's time out among the logged ops, and turns the instances of a pattern into a finding.
#include "profile/findings/graph_rules.h"

#include <set>

#include "core/text.h"

namespace tapewatch::detail {
namespace {

using Work = Evidence::Work;
using Finding = Report::Finding;

// Calls of one line with many shapes share their counters, so those are split by work. The constant is the fixed cost.
double weight_of(const Op& op) { return 4096 + op.bytes + op.flops / 8; }

double parameters_of(const Op& op) {
  double count = 0;
  for (const OpInput& input : op.inputs) count += input.is_parameter && !op.is_view ? input.distinct() : 0;
  return count;
}

}  // namespace

Advice* Instances::add(const Origin& blamed, const Savings& savings) {
  double ms = 0;
  for (const auto& [op, saved] : savings) {
    double& known = savings_[op];
    ms += std::max(saved - known, 0.0);
    known = std::max(known, saved);
  }
  Line& line = lines_[place_at(blamed)];
  line.ms += ms;
  if (ms <= line.largest_ms) return nullptr;
  line.largest_ms = ms;
  return &line.advice;
}

GraphContext::GraphContext(const Evidence& given, const std::vector<RuleContext>& earlier, std::vector<Finding>& all)
    : evidence(given), graph(*given.graph), findings_(all), costs_(graph.ops.size()) {
  std::map<size_t, double> claimed;
  for (const RuleContext& context : earlier) {
    for (const Work& work : context.evidence.work)
      claimed[work.counters] = std::max(claimed[work.counters], 1 - context.left_of(work));
  }
  std::map<size_t, OpCost> calls;
  double engine_ms = 0, leaves_ms = 0, nodes = 0;
  for (const Work& work : evidence.forward) {
    calls[work.counters] = {work.typical_ms, 0, work.roof_ms, work.nodes, 0, work.cost_model != CostModel::Missing,
                            work.is_replayed};
    step_ms_ += work.typical_ms;
  }
  for (const Work& work : evidence.work) {
    const double left = 1 - claimed[work.counters], ms = left * work.typical_ms;
    step_ms_ += ms;
    if (work.kind == Work::Kind::Engine || work.kind == Work::Kind::Idle) engine_ms += ms;
    if (work.kind == Work::Kind::Sums && !work.call) leaves_ms += ms;
    if (!work.call || (work.kind != Work::Kind::Node && work.kind != Work::Kind::Sums)) continue;
    OpCost& call = calls[*work.call];
    call.backward_ms += ms;
    call.roof_ms += left * work.roof_ms;
    call.nodes += work.kind == Work::Kind::Node ? left * work.nodes : 0;
    call.is_counted = call.is_counted && work.cost_model != CostModel::Missing;
    nodes += work.kind == Work::Kind::Node ? left * work.nodes : 0;
  }

  std::map<size_t, double> weights;
  double parameters = 0;
  for (const Op& op : graph.ops) {
    weights[op.counters] += weight_of(op);
    parameters += op.is_reached ? parameters_of(op) : 0;
  }
  // The engine's time goes to the ops by their nodes, and the sums into leaves by the parameters that they take.
  for (const Op& op : graph.ops) {
    const OpCost& call = calls[op.counters];
    const double share = weight_of(op) / weights[op.counters];
    OpCost& cost =
        costs_[op.index] = {share * call.forward_ms, share * call.backward_ms, share * call.roof_ms, share * call.calls,
                            share * call.nodes,      call.is_counted,          call.is_replayed};
    if (cost.nodes > 0) cost.backward_ms += engine_ms * cost.nodes / nodes;
    if (cost.nodes > 0 && op.is_reached && parameters > 0)
      cost.backward_ms += leaves_ms * parameters_of(op) / parameters;
    call_ms_[op.counters] += cost.ms();
  }
}

void GraphContext::pass_on_claims(std::vector<RuleContext>& later) const {
  for (RuleContext& context : later) {
    for (const Work& work : context.evidence.work) {
      // Even a part of a call that a fix would change says nothing more about its kernel.
      const auto claimed = work.call ? claimed_ms_.find(*work.call) : claimed_ms_.end();
      if (claimed != claimed_ms_.end() && claimed->second > 0) context.claim(work, 1);
    }
  }
}

double GraphContext::steps_per_update() const {
  const size_t updates = graph.ops.empty() ? 1 : std::max<size_t>(graph.ops.back().update, 1);
  return std::max(std::round(static_cast<double>(graph.steps) / static_cast<double>(updates)), 1.0);
}

bool GraphContext::has_found(std::string_view kind) const {
  return std::ranges::count(findings_, kind, &Finding::kind) > 0;
}

Finding* GraphContext::report(const char* kind, const Instances& instances, double least_share,
                              Finding::Severity severity) {
  constexpr double kLeastMs = 0.25;
  const auto saving_of = [&](const auto& entry) { return std::clamp(entry.second, 0.0, cost(*entry.first).ms()); };
  double ms = 0;
  for (const auto& entry : instances.savings_) ms += saving_of(entry);
  const bool matters = ms >= least_share * step_ms_ && ms * steps_per_update() >= kLeastMs;
  if (instances.lines_.empty() || (least_share > 0 && !matters)) return nullptr;

  const auto& [place, line] =
      *std::ranges::max_element(instances.lines_, {}, [](const auto& each) { return each.second.ms; });
  Finding& added = add(kind, place, line.advice, ms);
  added.severity = severity;
  std::string others;
  for (size_t listed = 0; const auto& [other, share] : instances.lines_) {
    if (other != place && share.ms >= line.ms / 4 && listed++ < 3) others += ", " + place_text(other.file, other.line);
  }
  if (!others.empty()) added.message += fmt::format(" Also at {}.", others.substr(2));
  if (severity != Finding::Severity::Warning) return &added;

  std::map<size_t, double> claimed;
  for (const auto& entry : instances.savings_) {
    OpCost& cost = costs_[entry.first->index];
    const double saved = saving_of(entry), left = saved > 0 ? 1 - saved / cost.ms() : 1;
    claimed[entry.first->counters] += saved;
    claimed_ms_[entry.first->counters] += saved;
    for (double* figure : {&cost.forward_ms, &cost.backward_ms, &cost.roof_ms, &cost.calls, &cost.nodes})
      *figure *= left;
  }
  // A row is marked if the finding is about much of its op.
  std::set<size_t> rows;
  for (const std::vector<Work>* all : {&evidence.work, &evidence.forward}) {
    for (const Work& work : *all) {
      if (work.call && claimed.contains(*work.call) && claimed[*work.call] >= call_ms_[*work.call] / 3)
        rows.insert(work.row);
    }
  }
  added.rows.assign(rows.begin(), rows.end());
  return &added;
}

Finding& GraphContext::add(const char* kind, const Place& place, const Advice& advice, double stake_ms) {
  return findings_.emplace_back(new_finding(evidence, kind, Finding::Severity::Warning, place, advice, stake_ms));
}

std::string shape_text(IntArrayRef sizes) { return compact(to_text(sizes)); }

std::string call_text(const Origin& origin) {
  return fmt::format("{} at {}", printable(origin.op), place_text(origin.file, origin.line));
}

}  // namespace tapewatch::detail
