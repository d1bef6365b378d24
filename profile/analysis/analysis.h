// From a history of steps to the report.
#pragma once

#include <vector>

#include "profile/analysis/step_history.h"
#include "profile/findings/evidence.h"
#include "tapewatch/profiler.h"

namespace tapewatch::detail {

struct Analysis {
  Report report;
  Evidence evidence;
};

Analysis analyse(const StepHistory& history, const Clock& clock);

struct ProfilerAccess {
  static Analysis analysis_of(const Profiler& profiler);  // for tests
  // Has it measure a device's ceilings after the first step there.
  static void prepare_for_report_at_exit(Profiler& profiler);
};

}  // namespace tapewatch::detail
