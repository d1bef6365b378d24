// Builds a Report from a StepHistory: totals, rows, passes, trace events and findings.
#include "profile/analysis/analysis.h"

#include <algorithm>

#include "profile/analysis/ceilings.h"
#include "profile/analysis/op_graph.h"
#include "profile/analysis/rows.h"
#include "profile/analysis/sources.h"
#include "profile/export/wording.h"
#include "profile/findings/findings.h"

namespace tapewatch::detail {
namespace {

Report totals_of(const Sample& sample) {
  const StepHistory& history = sample.history();
  Report report;
  Series references;
  for (const StepHistory::Step* step : sample.steps()) {
    if (step->reference_us > 0) references.push_back(step->reference_us);
    report.tape_bytes = static_cast<double>(step->pool_bytes);
    const uint64_t peak = sample.on_device() ? step->peak_device_bytes : step->peak_host_bytes;
    report.peak_bytes = std::max(report.peak_bytes, static_cast<double>(peak));
  }
  report.reference_us = median(references);
  if (!sample.on_device()) report.peak_bytes += report.tape_bytes;
  if (sample.on_device()) {
    report.device = history.device()->device().str();
    report.hardware = history.device()->hardware();
  }
  report.threads = history.threads();
  report.steps = std::ssize(sample.steps());
  report.steps_seen = history.steps_seen();
  report.step_kinds = std::ssize(sample.kinds());
  report.kind_of_step.resize(sample.steps().size());
  for (int64_t kind = 0; kind < report.step_kinds; ++kind) {
    for (const size_t step : sample.kinds()[kind]) report.kind_of_step[step] = kind;
  }
  report.step_backward_ms = sample.backward_ms();
  report.forward_ms = sample.typical(sample.ms(sample.forward()));
  report.backward_ms = sample.typical(report.step_backward_ms);
  report.host_forward_ms = sample.typical(sample.host_ms(sample.forward()));
  report.host_backward_ms = sample.typical(sample.host_backward_ms());
  report.wait_ms = sample.typical(sample.host_ms(sample.backward(), Count::WaitTicks));
  report.saved_bytes = sample.typical(sample.backward(), Count::SavedBytes);
  // Borrowed memory is in no allocator's figure.
  report.peak_bytes = std::max(report.peak_bytes, report.saved_bytes);
  report.first_forward_ms = sample.first_ms(sample.forward());
  report.first_backward_ms = sample.on_device()
                                 ? sample.first_ms(sample.backward())
                                 : sample.ms_per_tick() * static_cast<double>(history.first().pass_ticks);
  return report;
}

// Ceilings are measured briefly, so a busy machine may have lowered them. If a row beats them, they are measured again.
void add_rows(Report& report, const Sample& sample, const RowTable& table) {
  Backend& backend = sample.on_device() ? *sample.history().device() : host_backend();
  const bool threads_have_changed = !sample.on_device() && backend.threads() != report.threads;
  for (int attempt = 0; attempt < 3; ++attempt) {
    if (!table.entries().empty() && !threads_have_changed)
      report.ceilings = ceilings_of(backend, table.largest_bytes(), attempt > 0);
    report.rows = table.rows(report.ceilings);
    if (std::ranges::none_of(report.rows, &Report::Row::is_above_roofline)) break;
  }
  for (const Report::Row& row : report.rows) {
    if (is_overhead(row) || row.order < 1 || row.backward_ms == 0) continue;
    report.order_backward_ms.resize(std::max<size_t>(report.order_backward_ms.size(), row.order));
    report.order_backward_ms[row.order - 1] += row.backward_ms;
  }
}

// Names the view behind a strided operand on all the rows of the op that took it.
void add_layouts(Report& report, const OpGraph& graph, const RowTable& table) {
  std::map<CallId, std::string> layouts;
  for (const OpGraph::Op& op : graph.ops) {
    const int64_t row = table.row_of(op.counters);
    const OpInput* input = strided_input(op);
    if (row == RowTable::kNoRow || input == nullptr) continue;
    const std::optional<Origin>& view = input->origin;
    layouts[call_id(report.rows[row])] =
        view ? fmt::format("strided by {} at {}", view->op, place_text(view->file, view->line)) : "strided";
  }
  for (Report::Row& row : report.rows) {
    if (const auto found = layouts.find(call_id(row)); found != layouts.end()) row.layout = found->second;
  }
}

Report::Pass summarise(const Sample& sample, const PassGroup& group) {
  const Origin& origin = sample.label(group.own[0]).origin;
  return {origin.op,
          origin.file,
          origin.line,
          sample.typical_count(group.own, Count::Calls),
          sample.typical_count(sample.nodes_in(group.inside), Count::Calls),
          sample.typical(sample.ms(group.inside))};
}

std::vector<Report::Event> events_of(const Sample& sample, const RowTable& table, const std::vector<PassGroup>& passes,
                                     const Clock& clock) {
  using Kind = Report::Event::Kind;
  std::map<size_t, int64_t> pass_of;
  for (size_t pass = 0; pass < passes.size(); ++pass) {
    for (const size_t counters : passes[pass].own) pass_of[counters] = static_cast<int64_t>(pass);
  }
  std::vector<std::pair<Report::Event, const TraceEvent*>> found;
  sample.history().trace().for_each([&](const TraceEvent& raw) {
    const auto ms_at = [&](uint64_t time) {
      const uint64_t zero = raw.on_device ? clock.start().nanoseconds : clock.start().ticks;
      return static_cast<double>(static_cast<int64_t>(time - zero)) * (raw.on_device ? 1e-6 : sample.ms_per_tick());
    };
    const auto kind = static_cast<Kind>(raw.kind);
    const auto pass = pass_of.find(raw.counters);
    const int64_t index = pass != pass_of.end() ? pass->second : table.row_of(raw.counters);
    if (index >= 0 || kind == Kind::Wait)
      found.push_back({{kind, raw.on_device, index, ms_at(raw.begin), ms_at(raw.end) - ms_at(raw.begin)}, &raw});
  });
  std::ranges::stable_sort(found, {},
                           [](const auto& pair) { return std::pair(pair.first.start_ms, -pair.first.duration_ms); });

  std::vector<Report::Event> events;
  std::map<uint64_t, size_t> recorders;  // the events that recorded nodes, by their end_record
  for (const auto& [event, raw] : found) {
    Report::Event& added = events.emplace_back(event);
    added.start_ms -= found[0].first.start_ms;
    const auto recorder = recorders.upper_bound(raw->node);
    if (raw->node != 0 && recorder != recorders.end() && found[recorder->second].second->first_record <= raw->node)
      added.cause = static_cast<int64_t>(recorder->second);
    if (raw->end_record > raw->first_record) recorders[raw->end_record] = events.size() - 1;
  }
  return events;
}

}  // namespace

Analysis analyse(const StepHistory& history, const Clock& clock) {
  if (history.steps_seen() == 0) return {};
  const Sample sample(history, clock.milliseconds_per_tick());
  const RowTable table(sample);
  const std::vector<PassGroup> passes = passes_in(sample);

  Report report = totals_of(sample);
  add_rows(report, sample, table);
  for (const PassGroup& group : passes) report.passes.push_back(summarise(sample, group));
  report.events = events_of(sample, table, passes, clock);
  report.traced_step = history.traced_step();
  report.trace_is_cut = history.trace().is_cut();
  Evidence evidence = gather_evidence(sample, table, passes, report);
  evidence.graph = std::make_shared<const OpGraph>(history);
  add_layouts(report, *evidence.graph, table);
  if (const double wall_ms = mean(sample.host_backward_ms()); wall_ms > 0)
    report.core_share = 1 - mean(evidence.waiting_ms) / wall_ms;
  for (const Evidence::Setup& setup : evidence.first_setups) report.first_setup_ms += setup.ms;
  // Where two models take turns, no line is slow in most steps, so each usual kind of step is judged by itself.
  std::vector<Evidence> usual;
  for (const std::vector<size_t>& kind : sample.kinds()) {
    if (kind.size() < sample.steps().size() && kind.size() >= std::max<size_t>(3, sample.steps().size() / 8))
      usual.push_back(gather_evidence(sample.only(kind), table, passes, report));
  }
  report.findings = findings_in(evidence, report, usual);
  std::vector<const char*> files;
  for (const Ref<LeafNode>& leaf : history.suspect_leaves()) files.push_back(leaf->origin().file);
  for (const StepHistory::Label& label : history.labels()) files.push_back(label.origin.file);
  add_sources(report, files);
  return {std::move(report), std::move(evidence)};
}

}  // namespace tapewatch::detail
