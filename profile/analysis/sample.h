// The reported steps of a history, and the statistics of sets of counters over those steps.
#pragma once

#include <unordered_map>
#include <vector>

#include "profile/analysis/statistics.h"
#include "profile/analysis/step_history.h"
#include "profile/findings/evidence.h"

namespace tapewatch::detail {

// Indices into Timer::all_counters().
using CountersSet = std::vector<size_t>;

class Sample {
 public:
  Sample(const StepHistory& history, double ms_per_tick);
  // The sample of only these steps, which are one entry of kinds().
  Sample only(const std::vector<size_t>& kind) const;

  const StepHistory& history() const { return history_; }
  const StepHistory::Label& label(size_t counters) const { return history_.labels()[counters]; }
  const std::vector<const StepHistory::Step*>& steps() const { return steps_; }
  const std::vector<std::vector<size_t>>& kinds() const { return kinds_; }
  bool on_device() const { return on_device_; }
  Count time_count() const { return on_device_ ? Count::DeviceNanoseconds : Count::Ticks; }
  double ms_per_tick() const { return ms_per_tick_; }
  // The counters that grew in the reported steps or in the first.
  const CountersSet& all() const { return all_; }
  const CountersSet& forward() const { return forward_; }
  const CountersSet& backward() const { return backward_; }
  // Those of `set` that belong to grad functions, without gradient sums and the engine's own work.
  CountersSet nodes_in(CountersSet set) const;

  Series series(const CountersSet& set, Count count, double scale = 1) const;
  double mean_of(const CountersSet& set, Count count) const { return mean(series(set, count)); }
  // Time per step: the device's if backward ran there, else the host's.
  Series ms(const CountersSet& set) const { return series(set, time_count(), ms_per_unit()); }
  Series host_ms(const CountersSet& set, Count count = Count::Ticks) const { return series(set, count, ms_per_tick_); }
  // The passes' wall time, or on a device the sum of their rows.
  Series backward_ms() const { return on_device_ ? ms(backward_) : host_backward_ms(); }
  Series host_backward_ms() const;
  double first(const CountersSet& set, Count count) const;
  double first_ms(const CountersSet& set) const { return ms_per_unit() * first(set, time_count()); }

  // Steps in which the same rows ran are of one kind. This is the median within each kind, weighted by how often that
  // kind occurs, so that a line which runs only in some steps is not lost.
  double typical(const Series& values) const;
  double typical(const CountersSet& set, Count count) const { return typical(series(set, count)); }
  // How far typical() of these counts may be off in another run, as a fraction. 0 if all steps count the same.
  double noise_of(const Series& counts) const;
  // typical(), rounded, but at least 1 unless it is 0.
  int64_t typical_count(const CountersSet& set, Count count) const;

 private:
  double ms_per_unit() const { return on_device_ ? 1e-6 : ms_per_tick_; }
  void sort_into_kinds();

  const StepHistory& history_;
  double ms_per_tick_;
  std::vector<const StepHistory::Step*> steps_;
  std::vector<std::vector<size_t>> kinds_;
  // For each index in all_: its counts in the first step, and then in each reported one. Null where they did not grow.
  std::unordered_map<size_t, std::vector<const Counts*>> counts_;
  CountersSet all_, forward_, backward_;
  bool on_device_ = false;
};

}  // namespace tapewatch::detail
