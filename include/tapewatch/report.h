// What a Profiler has measured, and what stands out in it.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tapewatch/call_site.h"
#include "tapewatch/io.h"

namespace tapewatch {

enum class GroupBy : uint8_t { Line, Op, Scope, Shape };

// Rows that match every member that is set. A file matches by the end of its path, and a scope includes the inner ones.
struct RowFilter {
  std::optional<std::string> op{}, part{}, file{};
  std::optional<int> line{};
  std::optional<std::string> scope{};
  std::optional<int> order{};
};

// Figures are per step: medians over the latest steps, without the first unless it is the only one. Where steps differ
// in which rows run, they are the medians of each kind of step, weighted by how often it occurs.
// If backward ran on a CUDA device, forward_ms and backward_ms are the device's time, and the host_ figures stand
// beside them. On the CPU the two are the same. No figure but wait_ms includes time that the host spent waiting for a
// device.
struct Report {
  // A grad function at a source line in a scope. The ops "grad_sum", "engine" and "allocator" are the pass's own work.
  // On a device, "idle" is the time in which it had nothing to do, and "setup" is loading code and choosing algorithms.
  struct Row {
    std::string op;
    std::string part;  // which gradient, for ops that time theirs apart
    std::string file;
    int line = 0;
    std::string scope;
    int order = 1;          // 2 for the backward of a backward, and so on
    std::string shapes;     // of the operands, at the calls that took longest
    std::string algorithm;  // at those calls, for ops that have a choice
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
    double roof_ms = 0;           // the least that `flops` and `bytes` can take on this machine
    double saved_bytes = 0;       // kept alive for backward; of an op with parts, on the slowest
    std::vector<Row> by_shape{};  // its shares, if the calls had several shapes

    // roof_ms / backward_ms, or 0 where either is unknown.
    double roof_share() const;
    // Faster than the machine can be, so a count or a ceiling is wrong.
    bool is_above_roofline() const;
  };

  // The outermost passes from one line.
  struct Pass {
    std::string call;  // "backward", "grad", "jacobian", ...
    std::string file;
    int line = 0;
    int64_t passes = 0;
    int64_t nodes = 0;
    double backward_ms = 0;
  };

  struct Finding {
    enum class Severity : uint8_t { Warning, Note };
    std::string kind;  // "tiny-ops", ...
    Severity severity = Severity::Warning;
    std::string file;
    int line = 0;
    std::string message;  // the evidence
    std::string fix;
    double stake_ms = 0;       // per step; for a warning, the most that the fix can save
    bool provisional = false;  // from fewer than three warm steps
    std::vector<size_t> rows;  // that it is about
  };

  // Measured on the report's device and threads. Rates are per second, and 0 if they could not be measured.
  struct Ceilings {
    struct Bandwidth {
      double bytes = 0;  // that one call reads and writes; caches make small calls faster
      double rate = 0;
    };
    double float_flops = 0, double_flops = 0;
    std::vector<Bandwidth> bandwidths;  // by growing size
    double node_us = 0;                 // the backward of a one-element op
    double timer_us = 0;                // what timing adds to that
  };

  // An interval of one step.
  struct Event {
    enum class Kind : uint8_t { Forward, Backward, Pass, Wait };
    Kind kind = Kind::Forward;
    bool on_device = false;
    int64_t index = -1;  // into `passes` for a pass, else into `rows`; -1 for a wait outside any row
    double start_ms = 0, duration_ms = 0;
    int64_t cause = -1;  // of a node: the event that recorded it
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

  std::vector<Finding> findings{};          // warnings first, by their stake
  std::vector<Pass> passes{};               // slowest first
  std::vector<double> order_backward_ms{};  // the ops' own time at order 1, 2 and so on
  double saved_bytes = 0;
  double peak_bytes = 0;  // in use on the device at any moment of those steps
  Ceilings ceilings{};
  std::vector<Event> events{};  // by their start
  int64_t traced_step = 0;      // that the events are of
  bool trace_is_cut = false;
  std::map<std::string, std::map<int, std::string>> sources{};  // by file and line: the rows' statements
  std::optional<GroupBy> grouped_by{};
  std::vector<int64_t> kind_of_step{};  // beside step_backward_ms, from 0

  // The sum of the matching rows, with each op's forward time counted once. Throws if there are none, so that a
  // misspelt name cannot pass a budget.
  Row total(const RowFilter& filter, TAPEWATCH_SITE) const;
  // The same report with its rows summed. Members in which a group's rows differ are left empty, or list the names.
  Report grouped(GroupBy key, TAPEWATCH_SITE) const;

  std::vector<Finding> warnings() const;
  // The first of that kind, or null. Throws for a kind that does not exist.
  const Finding* finding(std::string_view kind, TAPEWATCH_SITE) const;
  // Drops the findings at "model.cpp:25", or in all of "model.cpp".
  Report& mute(std::string_view place, TAPEWATCH_SITE);

  // The table, with the rows past `max_rows` summed into one, and the first three findings; SIZE_MAX shows all of both.
  std::string text(size_t max_rows = 20) const;
  std::string json() const;
  // For Perfetto and chrome://tracing.
  std::string chrome_trace() const;
  // One page that needs no other file.
  std::string html() const;
  // Writes a .json, .trace.json, .html or .txt file, whole or not at all.
  void save(const Path& path, TAPEWATCH_SITE) const;
  // Reads a .json file.
  static Report load(const Path& path, TAPEWATCH_SITE);
};

std::ostream& operator<<(std::ostream& out, const Report& report);
std::ostream& operator<<(std::ostream& out, const Report::Finding& finding);

}  // namespace tapewatch
