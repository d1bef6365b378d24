#include "tests/support/evidence.h"

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "profile/findings/findings.h"

namespace tapewatch::detail {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Place, file, line)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Evidence::Work, kind, row, pass, place, scope, name, shapes, algorithm, order,
                                   is_unread, cost_model, ms, nodes, chained_nodes, flops, bytes, roof_ms, memory_ms,
                                   forward_call_ms, fan_in, fault_ms)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Evidence::Passes, call, place, passes, repeats, queued_ms, recorded_nodes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Evidence::Leaf, place, shape, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Evidence::Growth, first_nodes, nodes, old_nodes, old_ms, place)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Evidence, backward_ms, is_warm, node_us, timer_us, work, passes, unread_leaves,
                                   growth)

}  // namespace tapewatch::detail

namespace testing {
namespace {

// Without folders, and to a nanosecond.
void shorten(nlohmann::json& value) {
  if (value.contains("file")) value["file"] = std::filesystem::path(value["file"].get<std::string>()).filename();
  if (value.is_number_float()) value = std::round(1e6 * value.get<double>()) / 1e6;
  if (!value.is_structured()) return;
  for (nlohmann::json& member : value) shorten(member);
}

}  // namespace

Analysis with_times(const std::function<void()>& step, const std::function<double(const Work&)>& node_ms, int steps) {
  tapewatch::Profiler profiler;
  for (int count = 0; count < steps; ++count) {
    step();
    profiler.step();
  }
  Analysis analysis = tapewatch::detail::ProfilerAccess::analysis_of(profiler);
  analysis.report = {};
  Evidence& evidence = analysis.evidence;
  evidence.node_us = 0.1;
  evidence.timer_us = 0;
  evidence.backward_ms.assign(evidence.backward_ms.size(), 0);
  for (Work& work : evidence.work) {
    const bool takes_time = work.kind == Work::Kind::Node || work.kind == Work::Kind::Sums;
    work.memory_ms = work.bytes / 1e8;
    work.roof_ms = std::max(work.flops / 1e8, work.memory_ms);
    work.forward_call_ms = work.fault_ms = 0;
    work.ms.assign(work.ms.size(), takes_time ? work.nodes * node_ms(work) : 0);
    for (double& total : evidence.backward_ms) total += work.ms[0];
  }
  return analysis;
}

std::optional<Finding> found_in(const Analysis& analysis, const std::string& kind) {
  tapewatch::Report judged;
  judged.findings = findings_in(analysis.evidence, analysis.report);
  const Finding* finding = judged.finding(kind);
  return finding != nullptr ? std::optional(*finding) : std::nullopt;
}

std::string json_of(const Evidence& evidence) {
  nlohmann::json value = evidence;
  shorten(value);
  return value.dump() + "\n";
}

Evidence evidence_from(const std::string& json) { return nlohmann::json::parse(json).get<Evidence>(); }

}  // namespace testing
