#pragma once

#include "profile/analysis/analysis.h"
#include "tapewatch/profiler.h"

namespace tapewatch::detail {

struct ProfilerAccess {
  static Analysis analysis_of(const Profiler& profiler);  // for tests
  // Has it measure a device's ceilings after the first step there.
  static void prepare_for_report_at_exit(Profiler& profiler);
};

// If TAPEWATCH_PROFILE asks for it, profiles the calling thread until it ends, and then prints or saves the report.
void profile_thread_if_asked();

}  // namespace tapewatch::detail
