// Runs the rules, ranks their findings, and mutes them.
#include "profile/findings/findings.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/frame.h"
#include "profile/analysis/rows.h"
#include "profile/analysis/statistics.h"

namespace tapewatch {
namespace detail {
namespace {

using Finding = Report::Finding;

constexpr double kLeastShare = 0.1, kLeastMs = 1, kMostSteps = 0.8;
constexpr size_t kLeastWarmSteps = 3;

struct Rule {
  std::string_view kind;
  void (*find)(RuleContext&);
};

constexpr std::array<Rule, 11> kRules = {{{"grad-loop", find_grad_loops},
                                          {"unused-grad", find_unused_gradients},
                                          {"tiny-ops", find_tiny_ops},
                                          {"slow-kernel", find_slow_kernels},
                                          {"lopsided", find_lopsided_functions},
                                          {"grad-sums", find_gradient_sums},
                                          {"syncs", find_syncs},
                                          {"warm-up", find_warm_up},
                                          {"queued-forward", find_queued_forward},
                                          {"forward-bound", find_forward_bound},
                                          {"graph-growth", find_graph_growth}}};

std::vector<Finding> ranked(std::vector<Finding> findings) {
  std::ranges::stable_sort(findings, {}, [](const Finding& finding) {
    // A growing graph is a mistake, and the cause of much that the other rules see.
    return std::tuple(finding.severity, finding.kind != "graph-growth", -finding.stake_ms);
  });
  return findings;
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

bool RuleContext::warn(const char* kind, const Place& place, std::string message, std::string fix, const Series& saving,
                       const Claims& claims) {
  if (!is_mostly_over(saving, kLeastShare, kLeastMs)) return false;
  Finding& added = add(kind, Finding::Severity::Warning, place, std::move(message), std::move(fix), median(saving));
  for (size_t step = 0; step < saving.size(); ++step) rest_ms_[step] -= claims.empty() ? 0 : saving[step];
  // A row is marked if the finding is about most of it.
  std::map<size_t, double> claimed, whole;
  for (const Work& work : evidence.work) whole[work.row] += mean(work.ms);
  for (const auto& [work, fraction] : claims) {
    claimed[work->row] += mean(work->ms) * left_of(*work) * fraction;
    left_[work - evidence.work.data()] *= 1 - fraction;
  }
  for (const auto& [row, ms] : claimed) {
    if (ms > 0 && ms >= whole[row] / 2) added.rows.push_back(row);
  }
  return true;
}

Finding& RuleContext::add(const char* kind, Finding::Severity severity, const Place& place, std::string message,
                          std::string fix, double stake_ms) {
  const bool is_provisional = severity == Finding::Severity::Warning && evidence.backward_ms.size() < kLeastWarmSteps;
  findings.push_back(
      {kind, severity, place.file, place.line, std::move(message), std::move(fix), stake_ms, is_provisional, {}});
  return findings.back();
}

std::vector<Finding> findings_in(const Evidence& evidence, const Report& report) {
  if (mean(evidence.backward_ms) == 0) return {};
  RuleContext context(evidence, report);
  for (const Rule& rule : kRules) rule.find(context);
  return ranked(std::move(context.findings));
}

std::vector<Finding> findings_in(const std::vector<Evidence>& kinds, const Report& report) {
  std::vector<Finding> all;
  for (const Evidence& evidence : kinds) {
    const double weight = static_cast<double>(evidence.backward_ms.size()) / static_cast<double>(report.steps);
    for (Finding& found : findings_in(evidence, report)) {
      // These two kinds come from the report's own figures, which are weighted already.
      const bool is_weighted = found.kind == "warm-up" || found.kind == "forward-bound";
      if (!is_weighted) found.stake_ms *= weight;
      const auto known = std::ranges::find_if(all, [&](const Finding& other) {
        return other.kind == found.kind && other.file == found.file && other.line == found.line;
      });
      const bool is_minor = !is_weighted && found.kind != "graph-growth" &&
                            weight * median(evidence.backward_ms) < kLeastShare * report.backward_ms;
      if (known != all.end() && !is_weighted) known->stake_ms += found.stake_ms;
      if (known == all.end() && !is_minor) all.push_back(std::move(found));
    }
  }
  return ranked(std::move(all));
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
  if (std::ranges::count(kRules, kind, &Rule::kind) > 0) return nullptr;
  std::string kinds;
  for (const Rule& rule : kRules) kinds += fmt::format("{}{}", kinds.empty() ? "" : ", ", rule.kind);
  fail("there is no kind \"{}\"; there are {}", printable(kind), kinds);
}

Report& Report::mute(std::string_view place, CallSite site) {
  const Frame frame("mute", site);
  detail::mute(*this, place);
  return *this;
}

}  // namespace tapewatch
