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

  // The description of one Counters, as of the last step.
  struct Label {
    Origin origin;
    const char* part;
    Counters::Role role;
    size_t pass;  // the index of its pass's counters; in forward, its own index
    Counters::Traits traits;
    std::string shapes;
  };
  // The growth of the counters in one step. Unchanged ones are left out, so a new scope name in each step costs little.
  struct Step {
    std::vector<std::pair<uint32_t, Counts>> all_counters;
    uint64_t pass_ticks = 0;
    uint64_t peak_host_bytes = 0, peak_device_bytes = 0;
    uint64_t pool_bytes = 0;
    double reference_us = 0;  // 0 unless it was measured after this step
  };
  // The parts of one step's op log.
  using LoggedStep = std::vector<std::shared_ptr<const OpLog>>;

  // The first step starts now. Call Timer::flush() before this and before any method that takes the timer.
  explicit StepHistory(const Timer& timer);
  void add_update(const TimerUpdate& update);
  void end_step(Timer& timer);
  // Discards the counts of the current step, after a backward pass has thrown.
  void drop_step(const Timer& timer);
  // Merges all steps so far into the current one, for when the user first calls Profiler::step().
  void reopen();

  // Only steps 1, 2, 3, 6, 12 and so on are traced, so that tracing soon costs nothing. The latest trace is kept.
  bool wants_trace() const;
  // Ops are logged in step 1, and then for up to kWindow steps from step 2, 256, 512 and so on. The latest are kept.
  std::optional<size_t> room_for_ops() const;

  int64_t steps_seen() const { return steps_seen_; }
  uint64_t unfinished_pass_ticks(const Timer& timer) const { return timer.pass_ticks() - step_start_.pass_ticks; }
  const Step& first() const { return first_; }
  // The steps in the window, oldest first. Step 1 is reported only if there is no other.
  std::vector<const Step*> reported_steps() const;
  const std::vector<Label>& labels() const { return labels_; }
  const TraceLog& trace() const { return trace_; }
  const std::vector<LoggedStep>& logged_steps() const { return logged_steps_; }
  int64_t traced_step() const { return traced_step_; }
  const std::vector<Ref<LeafNode>>& suspect_leaves() const { return suspect_leaves_; }
  Accelerator* device() const { return device_; }
  int threads() const { return threads_; }

 private:
  struct Reading {
    std::vector<Counts> all_counters;  // counters added after the reading count as zero
    uint64_t pass_ticks = 0;
  };
  bool starts_log() const;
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
  std::vector<LoggedStep> logged_steps_;
  LoggedStep current_ops_;
  size_t logged_ops_ = 0;
  uint64_t last_reference_ = 0;
  std::vector<Ref<LeafNode>> suspect_leaves_;
  Accelerator* device_ = nullptr;
  int threads_ = 1;
};

}  // namespace tapewatch::detail
