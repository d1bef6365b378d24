// What the library and the tests need of a Profiler beyond its public interface.
#pragma once

#include "profile/analysis/analysis.h"
#include "tapewatch/profiler.h"

namespace tapewatch::detail {

struct ProfilerAccess {
  static Analysis analysis_of(const Profiler& profiler);  // for tests
  // For a process that is about to die. The profiled thread blocks at the end of its step, and never goes on.
  static Report last_report_of(const Profiler& profiler);
  static Timer& timer_of(const Profiler& profiler);
  // Makes the profiler measure a device's ceilings after its first step there, since CUDA cannot be used at exit.
  static void prepare_for_report_at_exit(Profiler& profiler);
};

// If TAPEWATCH_PROFILE asks for it, profiles the calling thread until it ends, and then prints or saves the report.
void profile_thread_if_asked();

}  // namespace tapewatch::detail
