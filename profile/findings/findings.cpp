// Runs the rules, ranks their findings, and mutes them.
#include "profile/findings/findings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <span>

#include "core/frame.h"
#include "profile/analysis/rows.h"
#include "profile/analysis/statistics.h"
#include "profile/findings/graph_rules.h"

namespace tapewatch {
namespace detail {
namespace {

using Finding = Report::Finding;

constexpr double kWarningShare = 0.1, kWarningMs = 1, kMostSteps = 0.8;
constexpr size_t kLeastWarmSteps = 3;

constexpr std::string_view kKinds[] = {
    "grad-loop",       "unused-grad",    "anomaly-mode",  "kept-graphs",  "needless-graph", "repeated-passes",
    "stray-broadcast", "broadcast",      "unused-result", "dense-grad",   "recomputed",     "regrowth",
    "copies",          "product-order",  "inverse",       "wide-window",  "float64",        "tiny-ops",
    "layout",          "slow-kernel",    "lopsided",      "grad-sums",    "syncs",          "busy",
    "warm-up",         "queued-forward", "forward-bound", "graph-growth", "fused"};

// The rules for a cause come before those that would see its symptoms.
constexpr std::array kFirstRules = {find_grad_loops, find_unused_gradients, find_graph_growth};
constexpr std::array kGraphRules = {
    find_anomaly_mode,          find_needless_graphs,  find_kept_graphs,    find_repeated_passes, find_stray_broadcasts,
    find_unused_results,        find_dense_gradients,  find_recomputation,  find_regrowth,        find_buffer_copies,
    find_polynomial_broadcasts, find_one_hot_products, find_product_orders, find_inverses,        find_copies,
    find_wide_windows,          find_promotions,       find_tiny_ops,       find_strided_operands};
constexpr std::array kLastRules = {find_slow_kernels, find_lopsided_functions, find_gradient_sums, find_syncs,
                                   find_warm_up,      find_queued_forward,     find_forward_bound, find_fused_kernels};

std::vector<Finding> ranked(std::vector<Finding> findings) {
  // A rule may lower the severity of a finding that it has made.
  for (Finding& finding : findings) finding.provisional &= finding.severity == Finding::Severity::Warning;
  std::ranges::stable_sort(findings, {}, [](const Finding& finding) {
    // These are mistakes whatever time they take, or the cause of much that the other rules see.
    const bool is_first = finding.kind == "graph-growth" || finding.kind == "stray-broadcast" ||
                          finding.kind == "busy" || finding.stake_bytes > 0;
    return std::tuple(finding.severity, !is_first, -finding.stake_ms);
  });
  return findings;
}

// Moves the findings of one kind of step into `all`.
void merge(RuleContext& context, std::vector<Finding>& all, bool is_only_kind) {
  const Report& report = context.report;
  const double weight =
      is_only_kind ? 1 : static_cast<double>(context.evidence.backward_ms.size()) / static_cast<double>(report.steps);
  for (Finding& found : std::exchange(context.findings, {})) {
    // These two kinds come from the report's own figures, which are weighted already.
    const bool is_weighted = found.kind == "warm-up" || found.kind == "forward-bound";
    if (!is_weighted) found.stake_ms *= weight;
    const auto known = is_only_kind ? all.end() : std::ranges::find_if(all, [&](const Finding& other) {
      return other.kind == found.kind && other.file == found.file && other.line == found.line;
    });
    const bool is_minor = !is_only_kind && !is_weighted && found.kind != "graph-growth" &&
                          weight * context.backward_ms() < kWarningShare * report.backward_ms;
    if (known != all.end() && !is_weighted) known->stake_ms += found.stake_ms;
    if (known == all.end() && !is_minor) all.push_back(std::move(found));
  }
}

std::vector<Finding> run_rules(const Evidence& whole, const Report& report, std::span<const Evidence> kinds) {
  std::vector<RuleContext> contexts;
  for (const Evidence& evidence : kinds) {
    if (mean(evidence.backward_ms) > 0) contexts.emplace_back(evidence, report);
  }
  std::vector<Finding> all;
  const auto run = [&](const auto& rules) {
    for (RuleContext& context : contexts) {
      for (const auto rule : rules) rule(context);
      merge(context, all, kinds.data() == &whole);
    }
  };
  run(kFirstRules);
  if (whole.graph) {
    GraphContext context(whole, contexts, all);
    for (const auto rule : kGraphRules) rule(context);
    context.pass_on_claims(contexts);
  }
  run(kLastRules);
  // That note calls backward fine, and adds nothing to a warning.
  if (std::ranges::count(all, Finding::Severity::Warning, &Finding::severity) > 0)
    std::erase_if(all, [](const Finding& found) { return found.kind == "forward-bound"; });
  return all;
}

}  // namespace

Series RuleContext::ms_of(const Claims& claims) const {
  Series total(evidence.backward_ms.size());
  for (const auto& [work, fraction] : claims) {
    for (size_t step = 0; step < total.size(); ++step) total[step] += work->ms[step] * left_of(*work) * fraction;
  }
  return total;
}

double RuleContext::backward_ms() const { return median(evidence.backward_ms); }

bool RuleContext::is_mostly_over(const Series& ms, double share, double least_ms) const {
  double steps = 0;
  for (size_t step = 0; step < ms.size(); ++step)
    steps += ms[step] > 0 && ms[step] >= std::max(share * rest_ms_[step], least_ms) ? 1 : 0;
  return steps > 0 && steps / static_cast<double>(ms.size()) >= kMostSteps;
}

bool RuleContext::warn(const char* kind, const Place& place, const Advice& advice, const Series& saving,
                       const Claims& claims) {
  if (!is_mostly_over(saving, kWarningShare, kWarningMs)) return false;
  Finding& added = add(kind, Finding::Severity::Warning, place, advice, median(saving));
  for (size_t step = 0; step < saving.size(); ++step) rest_ms_[step] -= claims.empty() ? 0 : saving[step];
  // A row is marked if the finding is about most of it.
  std::map<size_t, double> claimed, whole;
  for (const Work& work : evidence.work) whole[work.row] += mean(work.ms);
  for (const auto& [work, fraction] : claims) {
    claimed[work->row] += mean(work->ms) * left_of(*work) * fraction;
    claim(*work, fraction);
  }
  for (const auto& [row, ms] : claimed) {
    if (ms > 0 && ms >= whole[row] / 2) added.rows.push_back(row);
  }
  return true;
}

Finding& RuleContext::add(const char* kind, Finding::Severity severity, const Place& place, const Advice& advice,
                          double stake_ms) {
  return findings.emplace_back(new_finding(evidence, kind, severity, place, advice, stake_ms));
}

Finding new_finding(const Evidence& evidence, const char* kind, Finding::Severity severity, const Place& place,
                    const Advice& advice, double stake_ms) {
  const bool is_provisional = evidence.backward_ms.size() < kLeastWarmSteps;
  return {kind,       severity, place.file,     place.line, advice.message,
          advice.fix, stake_ms, is_provisional, {},         advice.code};
}

std::vector<Finding> findings_in(const Evidence& evidence, const Report& report, const std::vector<Evidence>& kinds) {
  std::optional<Finding> busy = busy_note(evidence, report);
  if (!busy) return ranked(run_rules(evidence, report, kinds.empty() ? std::span(&evidence, 1) : kinds));
  Evidence estimated = evidence;
  estimate_times(estimated);
  std::vector<Finding> findings = run_rules(estimated, report, {&estimated, 1});
  // These two read the report's measured times.
  std::erase_if(findings,
                [](const Finding& found) { return found.kind == "warm-up" || found.kind == "forward-bound"; });
  findings.push_back(std::move(*busy));
  return ranked(std::move(findings));
}

void mute(Report& report, std::string_view place) {
  const size_t colon = place.rfind(':');
  const std::string_view file = place.substr(0, colon);
  int line = 0;
  bool is_valid = !file.empty();
  if (colon != std::string_view::npos) {
    const auto [end, error] = std::from_chars(place.data() + colon + 1, place.data() + place.size(), line);
    is_valid = is_valid && error == std::errc() && end == place.data() + place.size() && line > 0;
  }
  if (!is_valid) fail("a place is FILE or FILE:LINE, got \"{}\"", printable(place));
  std::erase_if(report.findings, [&](const Finding& finding) {
    return is_same_file(finding.file, file) && (line == 0 || line == finding.line);
  });
}

}  // namespace detail

using namespace detail;

std::vector<Finding> Report::warnings() const {
  std::vector<Finding> result = findings;
  std::erase_if(result, [](const Finding& found) { return found.severity != Finding::Severity::Warning; });
  return result;
}

const Finding* Report::finding(std::string_view kind, CallSite site) const {
  const Frame frame("finding", site);
  const auto found = std::ranges::find(findings, kind, &Finding::kind);
  if (found != findings.end()) return &*found;
  if (std::ranges::count(kKinds, kind) > 0) return nullptr;
  fail("there is no kind \"{}\"; there are {}", printable(kind), fmt::to_string(fmt::join(kKinds, ", ")));
}

Report& Report::mute(std::string_view place, CallSite site) {
  const Frame frame("mute", site);
  detail::mute(*this, place);
  return *this;
}

}  // namespace tapewatch
