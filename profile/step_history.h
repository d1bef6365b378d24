// What a Profiler remembers of the steps: the first one's totals, and a window of the latest in full.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "autograd/timer.h"
#include "tapewatch/profiler.h"

namespace tapewatch::detail {

class StepHistory {
 public:
  static constexpr int64_t kWindow = 64;

  // The first step starts now.
  explicit StepHistory(Timer& timer);

  // These wait for the work that is queued on a device.
  void end_step(Timer& timer);
  // Starts the current step anew.
  void drop_step(Timer& timer);
  // Joins all steps so far to the current one.
  void reopen();

  int64_t steps_seen() const { return steps_seen_; }
  uint64_t unfinished_pass_ticks(const Timer& timer) const { return timer.pass_ticks() - step_start_.pass_ticks; }
  Report report(double ms_per_tick) const;

 private:
  struct Counts {
    static Counts of(const TimerRow& row);
    Counts operator-(const Counts& earlier) const;
    uint64_t forward_ticks = 0, backward_ticks = 0, calls = 0, nodes = 0, flops = 0, bytes = 0;
    uint64_t forward_nanoseconds = 0, backward_nanoseconds = 0, wait_ticks = 0;  // the first two on a device
  };
  using Field = uint64_t Counts::*;
  // The host's clock or a device's.
  struct TimeSource {
    Field forward, backward;
    double ms_per_unit;
  };
  struct Label {
    Origin origin;
    const char* part;
    const char *algorithm, *forward_algorithm;
    std::string shapes;
  };
  // A reading of the timer, or the difference of two. Rows that came later are missing, and count as zero.
  struct Reading {
    void take(Timer& timer);
    Counts row(size_t index) const { return index < rows.size() ? rows[index] : Counts(); }
    double total(Field field) const;
    std::vector<Counts> rows;
    uint64_t pass_ticks = 0;
  };

  // The steps behind the figures. Those in which the same rows ran are of one kind. A figure is the median within each
  // kind, weighted by how often that kind occurs, so that a line which runs only in some steps is not lost.
  struct Sample {
    std::vector<const Reading*> steps;
    std::vector<std::vector<size_t>> kinds;
    double typical(const std::vector<double>& values) const;
    bool ran_on_device() const;
  };

  Sample sample() const;
  Report::Row summarise(const Sample& sample, const std::vector<size_t>& own, const std::vector<size_t>& forward,
                        TimeSource source, double ms_per_tick) const;
  Report totals(const Sample& sample, TimeSource source, double ms_per_tick) const;

  Reading start_, step_start_;
  Reading first_;
  std::vector<Reading> window_;  // step n, from 2 on, is at (n - 2) % kWindow
  std::vector<Label> labels_;
  int64_t steps_seen_ = 0;
  const Accelerator* device_ = nullptr;
  int threads_ = 1;
};

}  // namespace tapewatch::detail
