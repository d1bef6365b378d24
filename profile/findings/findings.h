// What stands out in a report, and what to do about it. docs/findings.md states the rules.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "profile/findings/evidence.h"

namespace tapewatch::detail {

std::vector<Report::Finding> findings_in(const Evidence& evidence, const Report& report);
// From the evidence of several kinds of step. Stakes are weighted by how often each occurs.
std::vector<Report::Finding> findings_in(const std::vector<Evidence>& kinds, const Report& report);

// As Report::mute, for a caller that has no line of the user's.
void mute(Report& report, std::string_view place);

// What the rules share. They run in a fixed order, and time that one has claimed is not there for the later ones.
class RuleContext {
 public:
  using Work = Evidence::Work;
  // A part of what is left of a piece of work.
  struct Claim {
    const Work* work;
    double fraction = 1;
  };
  using Claims = std::vector<Claim>;

  RuleContext(const Evidence& given, const Report& totals)
      : evidence(given), report(totals), left_(given.work.size(), 1), rest_ms_(given.backward_ms) {}

  double left_of(const Work& work) const { return left_[&work - evidence.work.data()]; }
  // The unclaimed time of these.
  Series ms_of(const Claims& claims) const;
  double backward_ms() const;
  // Whether in most steps `ms` is at least that share of backward, as it will be after the earlier warnings' fixes. So
  // one run shows what would otherwise stand out only in the next.
  bool is_mostly_over(const Series& ms, double share, double least_ms = 0) const;

  // Adds the warning and claims its time if it passes the gate: if `saving` is worth the user's while.
  bool warn(const char* kind, const Place& place, std::string message, std::string fix, const Series& saving,
            const Claims& claims);
  Report::Finding& add(const char* kind, Report::Finding::Severity severity, const Place& place, std::string message,
                       std::string fix, double stake_ms);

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
void find_tiny_ops(RuleContext& context);
void find_slow_kernels(RuleContext& context);
void find_lopsided_functions(RuleContext& context);
void find_gradient_sums(RuleContext& context);
void find_syncs(RuleContext& context);
// notes.cpp
void find_warm_up(RuleContext& context);
void find_queued_forward(RuleContext& context);
void find_forward_bound(RuleContext& context);
void find_graph_growth(RuleContext& context);

}  // namespace tapewatch::detail
