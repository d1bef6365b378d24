// The input of the rules for findings: the report's figures in finer detail, and for each step.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "autograd/timer/counters.h"
#include "tapewatch/report.h"

namespace tapewatch::detail {

struct OpGraph;

// One value for each reported step.
using Series = std::vector<double>;

struct Place {
  auto operator<=>(const Place&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 misreads it
  std::string file;
  int line = 0;
};
inline Place place_at(const Origin& origin) { return {origin.file, origin.line}; }

struct Evidence {
  // The part of a row that has one shape and ran in the passes from one line. Counts are means per step.
  struct Work {
    enum class Kind : uint8_t { Node, Engine, Sums, Allocator, Idle, Setup, Anomaly };
    Kind kind = Kind::Node;
    size_t row = 0, pass = 0;
    size_t counters = 0;
    std::optional<size_t> call;  // the counters of the forward calls that it belongs to
    Place place;                 // for sums into one tensor, the line that made that tensor
    std::string name, shapes, algorithm;
    int order = 1;
    bool is_unread = false;
    bool is_replayed = false, is_fused = false;
    CostModel cost_model = CostModel::Counted;
    Series ms;
    double typical_ms = 0;
    double nodes = 0, flops = 0, bytes = 0;
    double roof_ms = 0, memory_ms = 0;  // the roofline bound, and the bound from its bytes alone
    double forward_call_ms = 0;
    int64_t fan_in = 0;
    double fault_ms = 0;  // estimated page faults on the allocator's new memory; part of other rows' time
  };
  struct Passes {
    std::string call;
    Place place;
    Series passes, repeats, queued_ms;
    double recorded_nodes = 0;
    double retained_bytes = 0;  // that the graphs still save after passes with retain_graph
  };
  struct Leaf {
    Place place;
    std::string shape;
    double bytes = 0;
  };
  struct Waits {
    std::string op;
    Place place;
    Series syncs, idle_ms;
  };
  struct Setup {
    Place place;
    double ms = 0;
  };
  // How many of each step's nodes were recorded in earlier steps. `place` is where most passes first reached one.
  struct Growth {
    double first_nodes = 0;
    Series nodes, old_nodes, old_ms;
    Place place;
  };

  Series backward_ms;
  bool is_warm = false;  // false if there is only the first step
  bool on_device = false;
  double node_us = 0, timer_us = 0;
  std::vector<Work> work;
  std::vector<Work> forward;  // here `nodes` counts the calls
  std::shared_ptr<const OpGraph> graph;
  Series peak_bytes, tape_bytes;
  Series waiting_ms;  // the time in backward for which the thread had no core
  std::vector<Passes> passes;
  std::vector<Leaf> unread_leaves;
  std::vector<Waits> waits;
  std::vector<Setup> first_setups;
  Growth growth;
};

}  // namespace tapewatch::detail
