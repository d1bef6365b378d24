// What stands out in a report, and what to do about it. docs/findings.md states the rules.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "profile/findings/evidence.h"

namespace tapewatch::detail {

// The rules on times judge each of `kinds` separately, if there are any, and weight their stakes by how often that kind
// of step occurs.
std::vector<Report::Finding> findings_in(const Evidence& evidence, const Report& report,
                                         const std::vector<Evidence>& kinds = {});

// As Report::mute, for a caller that has no line of the user's.
void mute(Report& report, std::string_view place);

struct Advice {
  std::string message, fix, code{};
};

// A warning is marked as provisional if the evidence has too few steps.
Report::Finding new_finding(const Evidence& evidence, const char* kind, Report::Finding::Severity severity,
                            const Place& place, const Advice& advice, double stake_ms);

// The state that the rules on times share. They run in a fixed order. A warning claims the time that it explains, and
// claimed time is not counted again by a later rule.
class RuleContext {
 public:
  using Work = Evidence::Work;
  // A fraction of the unclaimed time of one Work.
  struct Claim {
    const Work* work;
    double fraction = 1;
  };
  using Claims = std::vector<Claim>;

  RuleContext(const Evidence& given, const Report& totals)
      : evidence(given), report(totals), left_(given.work.size(), 1), rest_ms_(given.backward_ms) {}

  // The fraction of this work that is still unclaimed.
  double left_of(const Work& work) const { return left_[&work - evidence.work.data()]; }
  void claim(const Work& work, double fraction) { left_[&work - evidence.work.data()] *= 1 - fraction; }
  // The time that these claims would take, in each step.
  Series ms_of(const Claims& claims) const;
  double backward_ms() const;
  // Whether in most steps `ms` is at least `least_ms` and `share` of backward. The savings of earlier warnings are
  // first taken off backward, so that one run also shows what would stand out after their fixes.
  bool is_mostly_over(const Series& ms, double share, double least_ms = 0) const;

  // Adds the warning and claims its time, if `saving` is at least 1 ms and a tenth of backward. Returns whether it did.
  bool warn(const char* kind, const Place& place, const Advice& advice, const Series& saving, const Claims& claims);
  Report::Finding& add(const char* kind, Report::Finding::Severity severity, const Place& place, const Advice& advice,
                       double stake_ms);

  const Evidence& evidence;
  const Report& report;
  std::vector<Report::Finding> findings;

 private:
  std::vector<double> left_;
  Series rest_ms_;
};

// warnings.cpp
void find_grad_loops(RuleContext& context);
void find_unused_gradients(RuleContext& context);
void find_slow_kernels(RuleContext& context);
void find_lopsided_functions(RuleContext& context);
void find_gradient_sums(RuleContext& context);
void find_syncs(RuleContext& context);
// notes.cpp
void find_warm_up(RuleContext& context);
void find_queued_forward(RuleContext& context);
void find_forward_bound(RuleContext& context);
void find_fused_kernels(RuleContext& context);
void find_graph_growth(RuleContext& context);

// busy.cpp
// A note, if the thread waited for a core in so many steps that the times cannot be trusted.
std::optional<Report::Finding> busy_note(const Evidence& evidence, const Report& report);
// Replaces the measured times with estimates from the counted work.
void estimate_times(Evidence& evidence);

}  // namespace tapewatch::detail
