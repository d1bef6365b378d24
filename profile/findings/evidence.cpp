// Builds the Evidence for findings from a sample's counters.
#include <algorithm>
#include <cmath>
#include <tuple>

#include "profile/analysis/analysis.h"
#include "profile/analysis/ceilings.h"

namespace tapewatch::detail {
namespace {

using Work = Evidence::Work;
using Label = StepHistory::Label;

Work::Kind kind_of(const Label& label) {
  const char* op = label.origin.op;
  if (op == kSumsOp || Counters::is_sum(label.role)) return Work::Kind::Sums;
  if (op == kAnomalyOp) return Work::Kind::Anomaly;
  if (op == kEngineOp) return Work::Kind::Engine;
  if (op == kAllocatorOp) return Work::Kind::Allocator;
  if (op == kIdleOp) return Work::Kind::Idle;
  return op == kSetupOp ? Work::Kind::Setup : Work::Kind::Node;
}

Work work_of(const Sample& sample, size_t counters, const RowTable::ShapeGroup& group) {
  const Label& label = sample.label(counters);
  const auto mean_of = [&](Count count) { return sample.mean_of({counters}, count); };
  Work work;
  work.kind = kind_of(label);
  work.place = place_at(label.origin);
  work.counters = counters;
  work.name = work.kind == Work::Kind::Sums
                  ? kSumsOp
                  : label.origin.op + (label.part != nullptr ? std::string(" ") + label.part : "");
  work.shapes = group.shapes;
  work.is_replayed = label.traits.is_replayed;
  work.is_fused = label.traits.is_shared;
  // Only a part gets an algorithm, because a formula that merely calls a matrix product somewhere has noted one too.
  if (label.part != nullptr && label.traits.algorithm != nullptr) work.algorithm = label.traits.algorithm;
  work.order = label.origin.order;
  work.is_unread = label.role == Counters::Role::Unread || label.role == Counters::Role::UnreadSumsInto;
  work.cost_model = label.traits.cost_model;
  work.fan_in = label.traits.fan_in;
  work.ms = sample.ms({counters});
  work.nodes = mean_of(Count::Calls);
  work.flops = mean_of(Count::Flops);
  work.bytes = mean_of(Count::Bytes);
  const double calls = sample.typical(group.forward, Count::Calls);
  if (calls > 0) work.forward_call_ms = sample.typical(sample.ms(group.forward)) / calls;
  // A custom backward that ran on the host leaves the device idle for as long.
  if (work.cost_model == CostModel::Missing && mean(work.ms) == 0) {
    work.ms = sample.host_ms({counters});
    if (calls > 0) work.forward_call_ms = sample.typical(sample.host_ms(group.forward)) / calls;
  }
  work.typical_ms = sample.typical(work.ms);
  if (work.kind == Work::Kind::Allocator && sample.history().steps_seen() > 1 && median(work.ms) > 0)
    work.fault_ms = 1e3 * seconds_to_touch_a_fresh_byte() * work.bytes / sample.history().threads();
  return work;
}

std::vector<Evidence::Leaf> unread_leaves_in(const StepHistory& history) {
  std::vector<Evidence::Leaf> leaves;
  for (const Ref<LeafNode>& leaf : history.suspect_leaves()) {
    // Their time is known only as a sum, so one leaf that was read after all voids the evidence.
    if (leaf->is_used()) return {};
    const OutputSpec& spec = leaf->outputs()[0];
    leaves.push_back({place_at(leaf->origin()), to_text(spec.sizes()),
                      static_cast<double>(numel_of(spec.sizes()) * size_of(spec.dtype))});
  }
  std::ranges::sort(leaves, {}, &Evidence::Leaf::place);
  return leaves;
}

std::vector<Evidence::Waits> waits_in(const Sample& sample) {
  std::map<Place, CountersSet> lines;
  for (const size_t counters : sample.on_device() ? sample.all() : CountersSet()) {
    const Label& label = sample.label(counters);
    if (label.origin.op != kSetupOp && sample.mean_of({counters}, Count::Syncs) > 0)
      lines[place_at(label.origin)].push_back(counters);
  }
  std::vector<Evidence::Waits> waits;
  waits.reserve(lines.size());
  for (const auto& [place, set] : lines) {
    waits.push_back({sample.label(set[0]).origin.op, place, sample.series(set, Count::Syncs),
                     sample.series(set, Count::IdleNanoseconds, 1e-6)});
  }
  return waits;
}

Evidence::Growth growth_in(const Sample& sample, const Series& backward_ms) {
  const CountersSet nodes = sample.nodes_in(sample.backward());
  Evidence::Growth growth{sample.first(nodes, Count::Calls),
                          sample.series(nodes, Count::Calls),
                          sample.series(nodes, Count::OldCalls),
                          backward_ms,
                          {}};
  // The first step may be of another kind.
  growth.first_nodes = std::min(growth.first_nodes, growth.nodes.front());
  for (size_t step = 0; step < backward_ms.size(); ++step)
    growth.old_ms[step] *= growth.old_nodes[step] / std::max(growth.nodes[step], 1.0);
  const auto crossings = [&](size_t counters) { return sample.mean_of({counters}, Count::Crossings); };
  if (!nodes.empty()) growth.place = place_at(sample.label(*std::ranges::max_element(nodes, {}, crossings)).origin);
  return growth;
}

// The user's own code in backward may sleep or read files, so its time is not taken for waiting.
Series waiting_ms_in(const Sample& sample) {
  CountersSet passes, users_code;
  for (const size_t counters : sample.all()) {
    const Label& label = sample.label(counters);
    if (label.role == Counters::Role::Pass) passes.push_back(counters);
    if (label.role != Counters::Role::Forward && label.traits.cost_model != CostModel::Counted)
      users_code.push_back(counters);
  }
  Series waiting = sample.host_backward_ms();
  const Series running = sample.series(passes, Count::CoreNanoseconds, 1e-6), users = sample.host_ms(users_code);
  for (size_t step = 0; step < waiting.size(); ++step)
    waiting[step] = sample.on_device() ? 0 : std::max(waiting[step] - running[step] - users[step], 0.0);
  return waiting;
}

void add_work(Evidence& evidence, const Sample& sample, const RowTable& table, const std::vector<size_t>& pass_of,
              const Report::Ceilings& ceilings) {
  const auto key_of = [&](size_t counters) {
    const Origin& at = sample.label(counters).origin;
    return std::tuple(at.op, at.file, at.line, at.scope, at.shapes);
  };
  std::map<decltype(key_of(0)), size_t> calls;
  for (const size_t counters : sample.forward()) calls[key_of(counters)] = counters;
  Report::Ceilings memory_alone = ceilings;
  memory_alone.float_flops = memory_alone.double_flops = memory_alone.half_flops = memory_alone.bfloat16_flops =
      HUGE_VAL;
  const auto add = [&](std::vector<Work>& all, size_t counters, size_t row, const RowTable::ShapeGroup& group) {
    Work work = work_of(sample, counters, group);
    work.row = row;
    work.pass = pass_of[counters];
    if (const auto call = calls.find(key_of(counters)); call != calls.end()) work.call = call->second;
    work.roof_ms = roof_ms(sample, {counters}, ceilings);
    work.memory_ms = roof_ms(sample, {counters}, memory_alone);
    if (mean(work.ms) > 0 || work.nodes > 0) all.push_back(std::move(work));
  };
  for (size_t row = 0; row < table.entries().size(); ++row) {
    for (const auto& [shapes, group] : table.entries()[row].groups) {
      for (const size_t counters : group.backward) add(evidence.work, counters, row, group);
      for (const size_t counters : group.forward) {
        if (table.row_of(counters) == static_cast<int64_t>(row)) add(evidence.forward, counters, row, group);
      }
    }
  }
}

}  // namespace

std::vector<PassGroup> passes_in(const Sample& sample) {
  std::map<std::tuple<std::string_view, int, std::string_view>, PassGroup> lines;
  for (const size_t counters : sample.all()) {
    const Label& label = sample.label(counters);
    if (label.role == Counters::Role::Forward) continue;
    const Origin& origin = sample.label(label.pass).origin;
    PassGroup& group = lines[{origin.file, origin.line, origin.op}];
    (label.role == Counters::Role::Pass ? group.own : group.inside).push_back(counters);
  }
  std::vector<PassGroup> groups;
  for (auto& [line, group] : lines) {
    if (sample.mean_of(group.own, Count::Calls) > 0) groups.push_back(std::move(group));
  }
  std::ranges::stable_sort(groups, std::greater(),
                           [&](const PassGroup& group) { return sample.typical(sample.ms(group.inside)); });
  return groups;
}

Evidence gather_evidence(const Sample& sample, const RowTable& table, const std::vector<PassGroup>& passes,
                         const Report& report) {
  Evidence evidence;
  evidence.backward_ms = sample.backward_ms();
  evidence.is_warm = report.steps_seen > 1;
  evidence.on_device = sample.on_device();
  evidence.node_us = report.ceilings.node_us;
  evidence.timer_us = report.ceilings.timer_us;

  std::vector<size_t> pass_of(sample.history().labels().size());
  for (size_t pass = 0; pass < passes.size(); ++pass) {
    const CountersSet& own = passes[pass].own;
    for (const size_t counters : passes[pass].inside) pass_of[counters] = pass;
    const Origin& origin = sample.label(own[0]).origin;
    const double retaining = sample.mean_of(own, Count::Retains) / std::max(sample.mean_of(own, Count::Calls), 1e-9);
    evidence.passes.push_back({origin.op, place_at(origin), sample.series(own, Count::Calls),
                               sample.series(own, Count::Repeats), sample.series(own, Count::QueuedNanoseconds, 1e-6),
                               sample.mean_of(own, Count::RecordedNodes),
                               retaining * sample.mean_of(passes[pass].inside, Count::SavedBytes)});
  }
  add_work(evidence, sample, table, pass_of, report.ceilings);
  for (const StepHistory::Step* step : sample.steps()) {
    evidence.peak_bytes.push_back(
        static_cast<double>(sample.on_device() ? step->peak_device_bytes : step->peak_host_bytes));
    evidence.tape_bytes.push_back(static_cast<double>(step->pool_bytes));
  }
  evidence.waiting_ms = waiting_ms_in(sample);
  evidence.unread_leaves = unread_leaves_in(sample.history());
  evidence.waits = waits_in(sample);
  for (const size_t counters : sample.all()) {
    const Origin& origin = sample.label(counters).origin;
    if (origin.op == kSetupOp)
      evidence.first_setups.push_back(
          {place_at(origin), sample.ms_per_tick() * sample.first({counters}, Count::Ticks)});
  }
  evidence.growth = growth_in(sample, evidence.backward_ms);
  return evidence;
}

}  // namespace tapewatch::detail
