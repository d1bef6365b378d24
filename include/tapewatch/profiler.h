// The per-node timer: which line of forward code makes backward slow.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tapewatch/call_site.h"
#include "tapewatch/io.h"

namespace tapewatch {

// Names the ops that this thread calls while it lives, in forward and in backward. Scopes nest as "outer/inner".
class Scope {
 public:
  explicit Scope(std::string_view name);
  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 private:
  uint32_t outer_;
};

// Figures are per step: medians over the latest steps, without the first unless it is the only one. Where steps differ
// in which rows run, they are the medians of each kind of step, weighted by how often it occurs.
// If backward ran on a CUDA device, forward_ms and backward_ms are the device's time, and the host_ figures stand
// beside them. On the CPU the two are the same. No figure but wait_ms includes time that the host spent waiting for a
// device.
struct Report {
  // A grad function at a source line in a scope. The ops "grad_sum" and "engine" are the pass's own work. On a
  // device, "idle" is the time in which it had nothing to do, and "setup" is loading code and choosing algorithms.
  struct Row {
    std::string op;
    std::string part;  // which gradient, for ops that time theirs apart
    std::string file;
    int line = 0;
    std::string scope;
    int order = 1;          // 2 for the backward of a backward, and so on
    std::string shapes;     // of the operands, at one of the calls
    std::string algorithm;  // of the latest call, for ops that have a choice
    int64_t calls = 0;      // of the op in forward; of the grad function where the row has no forward
    int64_t nodes = 0;      // run in backward
    double forward_ms = 0;  // of the whole op, so its parts repeat it
    double backward_ms = 0;
    double flops = 0;  // of backward
    double bytes = 0;
    std::vector<double> step_backward_ms;  // the samples behind backward_ms, oldest first
    std::string forward_algorithm;
    double host_forward_ms = 0;
    double host_backward_ms = 0;
    double wait_ms = 0;  // in backward
    double first_forward_ms = 0;
    double first_backward_ms = 0;
  };

  std::string device = "cpu";
  int threads = 1;
  int64_t steps = 0;       // that the medians are taken over
  int64_t steps_seen = 0;  // in all
  int64_t step_kinds = 0;  // among `steps`
  double forward_ms = 0;   // in ops outside backward passes
  double backward_ms = 0;  // wall time of the backward passes
  double first_forward_ms = 0;
  double first_backward_ms = 0;
  double unfinished_backward_ms = 0;     // since the last step ended, and in no other figure
  std::vector<double> step_backward_ms;  // in each step, the rows add up to this
  std::vector<Row> rows;                 // slowest backward first
  std::string hardware;                  // the device's name; empty for the CPU
  double host_forward_ms = 0;
  double host_backward_ms = 0;
  double wait_ms = 0;         // in backward
  double first_setup_ms = 0;  // of the host, in the first step

  // The table, with the rows past `max_rows` summed into one.
  std::string text(size_t max_rows = 20) const;
  std::string json() const;
  // Writes a .json or .txt file, whole or not at all.
  void save(const Path& path, TAPEWATCH_SITE) const;
};

std::ostream& operator<<(std::ostream& out, const Report& report);

// Times the ops and backward passes of the thread that made it, for as long as it lives.
class Profiler {
 public:
  Profiler();
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  // Ends a step. In a program that never calls this, each outermost backward() does.
  void step(TAPEWATCH_SITE);
  Report report() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tapewatch
