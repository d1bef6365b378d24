// Notices that other programs took the cores, and then replaces the times, so that no line is blamed for that.
#include <fmt/format.h>

#include "profile/analysis/statistics.h"
#include "profile/export/wording.h"
#include "profile/findings/findings.h"

namespace tapewatch::detail {

// A warning on times needs four steps of five, so fewer disturbed steps than this cannot cause one.
std::optional<Report::Finding> busy_note(const Evidence& evidence, const Report& report) {
  constexpr double kLeastShare = 0.1, kLeastMs = 0.05, kLeastSteps = 0.4;
  const Series& waiting = evidence.waiting_ms;
  double steps = 0;
  for (size_t step = 0; step < waiting.size(); ++step)
    steps += waiting[step] >= std::max(kLeastShare * evidence.backward_ms[step], kLeastMs) ? 1 : 0;
  const bool is_often = steps > 0 && steps >= kLeastSteps * static_cast<double>(waiting.size());
  // Short steps are seldom interrupted, but then for long.
  const bool is_long = steps >= 3 && mean(waiting) >= 2 * kLeastShare * mean(evidence.backward_ms);
  if (!is_often && !is_long) return std::nullopt;
  const Advice advice{
      fmt::format(
          "The machine was busy: backward waited for a core for {} of its time. The table's times include that. "
          "Other findings rest on counted work, and their times are estimates.",
          percent(mean(waiting) / mean(evidence.backward_ms))),
      report.threads > 1
          ? "for exact times, profile on a quiet machine, or with no more threads than there are free cores."
          : "for exact times, profile on a quiet machine."};
  return new_finding(evidence, "busy", Report::Finding::Severity::Note, Place(), advice, mean(waiting));
}

// Half of the roofline, and twice the fixed cost of the simplest node, are usual for healthy code.
void estimate_times(Evidence& evidence) {
  using Work = Evidence::Work;
  evidence.timer_us = 0;
  std::ranges::fill(evidence.backward_ms, 0);
  for (std::vector<Work>* all : {&evidence.work, &evidence.forward}) {
    for (Work& work : *all) {
      const bool is_counted =
          work.kind == Work::Kind::Node || work.kind == Work::Kind::Sums || work.kind == Work::Kind::Anomaly;
      work.typical_ms = is_counted ? 2 * work.roof_ms + 2e-3 * evidence.node_us * work.nodes : 0;
      work.forward_call_ms = work.fault_ms = 0;
      std::ranges::fill(work.ms, work.typical_ms);
      for (double& total : evidence.backward_ms) total += all == &evidence.work ? work.typical_ms : 0;
    }
  }
}

}  // namespace tapewatch::detail
