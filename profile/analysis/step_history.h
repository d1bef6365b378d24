// What a Profiler remembers of the steps: the first, a window of the latest, and the raw events of one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "autograd/timer/timer.h"

namespace tapewatch::detail {

class StepHistory {
 public:
  static constexpr int64_t kWindow = 64;

  // A tally's description, as of the last step.
  struct Label {
    Origin origin;
    const char* part;
    Counters::Role role;
    size_t pass;  // the index of that tally; its own in forward
    Counters::Traits traits;
    std::string shapes;
  };
  // Only the tallies that grew, so that a scope which is named anew in each step costs little.
  struct Step {
    std::vector<std::pair<uint32_t, Counts>> all_counters;
    uint64_t pass_ticks = 0;
    uint64_t peak_host_bytes = 0, peak_device_bytes = 0;
  };

  // The timer must have settled before each call that takes it. The first step starts now.
  explicit StepHistory(const Timer& timer);
  void add_update(const TimerUpdate& update);
  void end_step(Timer& timer);
  // Starts the current step anew.
  void drop_step(const Timer& timer);
  // Joins all steps so far to the current one.
  void reopen();

  // Steps 1, 2, 3, 6, 12 and so on are traced, and the latest is kept. So tracing soon costs nothing.
  bool wants_trace() const;

  int64_t steps_seen() const { return steps_seen_; }
  uint64_t unfinished_pass_ticks(const Timer& timer) const { return timer.pass_ticks() - step_start_.pass_ticks; }
  const Step& first() const { return first_; }
  // Oldest first. The first step only if there is no other.
  std::vector<const Step*> reported_steps() const;
  const std::vector<Label>& labels() const { return labels_; }
  const TraceLog& trace() const { return trace_; }
  int64_t traced_step() const { return traced_step_; }
  const std::vector<Ref<LeafNode>>& suspect_leaves() const { return suspect_leaves_; }
  Accelerator* device() const { return device_; }
  int threads() const { return threads_; }

 private:
  struct Reading {
    std::vector<Counts> all_counters;  // those that came later count as zero
    uint64_t pass_ticks = 0;
  };
  void make_room(const Timer& timer, Step& step);
  void take_step(const Timer& timer, Step& step);

  Reading start_, step_start_;
  std::vector<uint32_t> touched_;
  bool all_are_touched_ = false;
  Step first_;
  std::vector<Step> window_;  // step n, from 2 on, is at (n - 2) % kWindow
  std::vector<Label> labels_;
  int64_t steps_seen_ = 0, traced_step_ = 0;
  uint64_t peak_host_bytes_ = 0, peak_device_bytes_ = 0;  // in the current step
  TraceLog trace_, current_trace_;
  std::vector<Ref<LeafNode>> suspect_leaves_;
  Accelerator* device_ = nullptr;
  int threads_ = 1;
};

}  // namespace tapewatch::detail
