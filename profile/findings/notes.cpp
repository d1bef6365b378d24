// The rules that explain a figure in the report. Recurring set-up and a growing graph are warnings; the rest are notes.
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>

#include "core/text.h"
#include "profile/analysis/rows.h"
#include "profile/analysis/statistics.h"
#include "profile/export/wording.h"
#include "profile/findings/findings.h"

namespace tapewatch::detail {
namespace {

using Row = Report::Row;
using Severity = Report::Finding::Severity;

// Calls `visit(row, is_first)` on each row. An op's parts repeat its forward time, so only the first counts.
template <class Visit>
void for_each_row(const Report& report, const Visit& visit) {
  std::set<CallId> calls;
  for (const Row& row : report.rows) visit(row, calls.insert(call_id(row)).second);
}

bool warn_of_recurring_setup(RuleContext& context) {
  const Report& report = context.report;
  const Row* worst = nullptr;
  double ms = 0;
  for (const Row& row : report.rows) {
    // These are medians, so a time above 0 means that at least half of the steps have set-up.
    const double own = row.op == kSetupOp ? row.host_forward_ms + row.host_backward_ms : 0;
    ms += own;
    if (own > 0 && (worst == nullptr || own > worst->host_forward_ms + worst->host_backward_ms)) worst = &row;
  }
  if (worst == nullptr || report.steps < 3 || ms < std::max(0.1 * context.backward_ms(), 1.0)) return false;
  context
      .add("warm-up", Severity::Warning, {worst->file, worst->line},
           {fmt::format("Set-up recurs, at {} ms a step: each new shape is planned anew.", figure(ms)),
            "pad the inputs to a few sizes."},
           ms)
      .rows = {static_cast<size_t>(worst - report.rows.data())};
  return true;
}

}  // namespace

void find_warm_up(RuleContext& context) {
  constexpr double kLeastRatio = 10, kLeastMs = 5;
  if (!context.evidence.is_warm || warn_of_recurring_setup(context)) return;
  struct Times {
    double first = 0, later = 0;
  };
  std::map<Place, Times> lines;
  for_each_row(context.report, [&](const Row& row, bool is_first) {
    if (row.op == kSetupOp) return;
    Times& times = lines[{row.file, row.line}];
    times.first += row.first_backward_ms + (is_first ? row.first_forward_ms : 0);
    times.later += row.backward_ms + (is_first ? row.forward_ms : 0);
  });
  for (const Evidence::Setup& setup : context.evidence.first_setups) lines[setup.place].first += setup.ms;
  std::erase_if(lines, [](const std::pair<const Place, Times>& line) {
    const auto [first, later] = line.second;
    return later == 0 || first < kLeastRatio * later || first - later < kLeastMs;
  });
  if (lines.empty()) return;
  const auto& [place, times] = *std::ranges::max_element(lines, {}, [](const auto& line) { return line.second.first; });
  context.add("warm-up", Severity::Note, place,
              {fmt::format("This line took {} ms in the first step, then {} ms. The table leaves that step out.",
                           figure(times.first), figure(times.later)),
               "run one step before you time it yourself."},
              times.first - times.later);
}

void find_queued_forward(RuleContext& context) {
  constexpr double kLeastShare = 0.2;
  for (const Evidence::Passes& passes : context.evidence.passes) {
    const double queued = median(passes.queued_ms);
    if (!context.evidence.on_device || queued < 1 || queued < kLeastShare * (queued + context.backward_ms())) continue;
    context.add("queued-forward", Severity::Note, passes.place,
                {fmt::format("{} ms of earlier work was still queued when {}() began. A stopwatch around that call "
                             "would count it as backward.",
                             figure(queued), printable(passes.call)),
                 "read the table's bwd ms, or call cuda::synchronize() before you start the stopwatch."},
                queued);
  }
}

void find_forward_bound(RuleContext& context) {
  constexpr double kLeastRatio = 3, kLeastMs = 10;
  std::map<Place, double> lines;
  double forward_ms = 0;
  // Only calls with a node count, so a frozen backbone and a validation batch do not.
  for_each_row(context.report, [&](const Row& row, bool is_first) {
    if (!is_first || is_overhead(row) || row.calls == 0) return;
    double ms = 0;
    for (const Row& shape_row : row.by_shape.empty() ? std::span(&row, 1) : std::span(row.by_shape))
      ms += shape_row.forward_ms *
            std::min(static_cast<double>(shape_row.nodes) / std::max(static_cast<double>(shape_row.calls), 1.0), 1.0);
    lines[{row.file, row.line}] += ms;
    forward_ms += ms;
  });
  const double backward_ms = context.report.backward_ms;
  if (forward_ms < std::max(kLeastRatio * backward_ms, kLeastMs)) return;
  const auto& [place, ms] = *std::ranges::max_element(lines, {}, [](const auto& line) { return line.second; });
  context.add("forward-bound", Severity::Note, place,
              {fmt::format("Backward is fine: forward takes {:.1f}x as long, and this line is {} of it.",
                           forward_ms / backward_ms, percent(ms / forward_ms)),
               "look at this line's forward."},
              ms);
}

void find_fused_kernels(RuleContext& context) {
  const Evidence::Work* slowest = nullptr;
  double fused_ms = 0, all_ms = 0;
  for (const auto* all : {&context.evidence.work, &context.evidence.forward}) {
    for (const Evidence::Work& work : *all) {
      all_ms += work.typical_ms;
      fused_ms += work.is_fused ? work.typical_ms : 0;
      if (work.is_fused && (slowest == nullptr || work.typical_ms > slowest->typical_ms)) slowest = &work;
    }
  }
  if (slowest == nullptr || fused_ms <= 0) return;
  context.add("fused", Severity::Note, slowest->place,
              {fmt::format("The step is replayed, and fused kernels take {} of it. The rows marked \"fused\" share "
                           "those kernels' time in proportion to their times without Replay.",
                           percent(fused_ms / all_ms)),
               "for each line's own time, call the function directly."},
              0);
}

void find_graph_growth(RuleContext& context) {
  constexpr size_t kRises = 5;
  constexpr double kLeastGrowth = 1.5;
  const auto& [first_nodes, nodes, old_nodes, old_ms, place] = context.evidence.growth;
  if (!context.evidence.is_warm || nodes.size() < kRises) return;
  // Whether each of the last kRises steps has more than the one before. `first` is the value for step 1.
  const auto rises = [](Series values, double first) {
    values.insert(values.begin(), first);
    return std::adjacent_find(values.end() - kRises - 1, values.end(), std::greater_equal()) == values.end();
  };
  if (!rises(nodes, first_nodes) || !rises(old_nodes, 0) || nodes.back() < kLeastGrowth * first_nodes) return;
  // A count that falls again is that of several passes over one sequence, where detach() would change the gradients.
  if (!std::ranges::is_sorted(old_nodes)) return;
  context.add(
      "graph-growth", Severity::Warning, place,
      {fmt::format("Backward has grown from {} nodes to {}, of which {} are from earlier steps. It reaches them "
                   "through this line's result.",
                   counted(first_nodes), counted(nodes.back()), counted(old_nodes.back())),
       "detach() what you carry from one step to the next.", "state = state.detach();"},
      old_ms.back());
}

}  // namespace tapewatch::detail
