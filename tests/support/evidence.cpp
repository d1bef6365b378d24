// Replaces the measured times in a profiler's evidence with modelled ones.
#include "tests/support/evidence.h"

#include "profile/findings/findings.h"

namespace testing {

Analysis with_times(const std::function<void()>& step, const std::function<double(const Work&)>& node_ms, int steps,
                    Rates rates) {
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
    work.memory_ms = work.bytes / rates.bytes_per_ms;
    work.roof_ms = std::max(work.flops / rates.flops_per_ms, work.memory_ms);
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

}  // namespace testing
