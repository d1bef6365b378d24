// The profiler, which times each backward node to show which line of forward code makes backward slow.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "tapewatch/call_site.h"
#include "tapewatch/report.h"

namespace tapewatch {

namespace detail {
struct ProfilerAccess;
}

// While a Scope lives, the ops that this thread calls are reported under its name, in forward and in backward. Scopes
// nest as "outer/inner".
class Scope {
 public:
  explicit Scope(std::string_view name);
  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 private:
  uint32_t outer_;
};

// While a Profiler lives, it times the ops and backward passes of the thread that constructed it.
class Profiler {
 public:
  Profiler();
  // Also saves the report to `path` on destruction, as Report::save does. Throws at once if the file cannot be written.
  explicit Profiler(const Path& path, TAPEWATCH_SITE);
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  // Ends a step. In a program that never calls this, each outermost backward() does.
  void step(TAPEWATCH_SITE);
  // The first report also measures the machine's peak FLOP rate and bandwidth, which takes a moment.
  Report report() const;

 private:
  friend struct detail::ProfilerAccess;
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tapewatch
