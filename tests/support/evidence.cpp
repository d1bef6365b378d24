// Replaces the measured times in a profiler's evidence with modelled ones.
#include "tests/support/evidence.h"

#include "profile/findings/findings.h"

namespace testing {

Analysis with_times(const std::function<void()>& step, const std::function<double(const Work&)>& node_ms, int steps,
                    Model model) {
  tapewatch::Profiler profiler;
  for (int count = 0; count < steps; ++count) {
    step();
    if (model.ends_steps) profiler.step();
  }
  Analysis analysis = tapewatch::detail::ProfilerAccess::analysis_of(profiler);
  analysis.report = {};
  Evidence& evidence = analysis.evidence;
  evidence.node_us = 0.1;
  evidence.timer_us = 0;
  evidence.backward_ms.assign(evidence.backward_ms.size(), 0);
  evidence.waiting_ms = evidence.backward_ms;
  for (std::vector<Work>* all : {&evidence.work, &evidence.forward}) {
    for (Work& work : *all) {
      const bool is_backward = all == &evidence.work;
      const bool takes_time =
          work.kind == Work::Kind::Node || work.kind == Work::Kind::Sums || work.kind == Work::Kind::Anomaly;
      work.memory_ms = work.bytes / model.bytes_per_ms;
      work.roof_ms = std::max(work.flops / model.flops_per_ms, work.memory_ms);
      work.forward_call_ms = work.fault_ms = 0;
      work.typical_ms = takes_time && (is_backward || model.times_forward) ? work.nodes * node_ms(work) : 0;
      work.ms.assign(work.ms.size(), work.typical_ms);
      for (double& total : evidence.backward_ms) total += is_backward ? work.typical_ms : 0;
    }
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
