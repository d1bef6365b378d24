// Sorts steps into kinds, and reads series and medians from them.
#include "profile/analysis/sample.h"

#include <cmath>
#include <map>
#include <tuple>

#include "profile/analysis/rows.h"

namespace tapewatch::detail {

Sample::Sample(const StepHistory& history, double ms_per_tick)
    : history_(history), ms_per_tick_(ms_per_tick), steps_(history.reported_steps()) {
  for (size_t column = 0; column <= steps_.size(); ++column) {
    for (const auto& [counters, counts] : (column == 0 ? history.first() : *steps_[column - 1]).all_counters)
      counts_.try_emplace(counters, 1 + steps_.size()).first->second[column] = &counts;
  }
  for (const auto& [counters, columns] : counts_) all_.push_back(counters);
  std::ranges::sort(all_);
  for (const size_t counters : all_) {
    const Counters::Role role = label(counters).role;
    if (role != Counters::Role::Pass) (role == Counters::Role::Forward ? forward_ : backward_).push_back(counters);
  }
  // A step ran on a device if its backward did. Forward decides only in a step without backward.
  const Series in_forward = series(forward_, Count::DeviceNanoseconds),
               in_backward = series(backward_, Count::DeviceNanoseconds);
  for (size_t step = 0; step < steps_.size(); ++step)
    on_device_ = on_device_ || (steps_[step]->pass_ticks > 0 ? in_backward : in_forward)[step] > 0;
  sort_into_kinds();
}

void Sample::sort_into_kinds() {
  std::map<std::tuple<const char*, const char*, int, int, int, const char*, bool>, CountersSet> rows;
  for (const size_t counters : all_) {
    const auto& [origin, part, role, pass, traits, shapes] = label(counters);
    // These rows do not define a kind, as they come and go. For example an optimizer's kernels load only in step 2,
    // and a helper thread's ops may be counted a step late.
    if (traits.is_from_helper || origin.op == kSetupOp || origin.op == kAllocatorOp || origin.op == kSumsOp ||
        Counters::is_sum(role))
      continue;
    rows[{origin.op, origin.file, origin.line, origin.scope, origin.order, part, role == Counters::Role::Forward}]
        .push_back(counters);
  }
  std::vector<std::vector<bool>> ran(steps_.size());
  for (const auto& [row, set] : rows) {
    const Series calls = series(set, Count::Calls);
    for (size_t step = 0; step < steps_.size(); ++step) ran[step].push_back(calls[step] > 0);
  }
  std::map<std::vector<bool>, std::vector<size_t>> kinds;
  for (size_t step = 0; step < steps_.size(); ++step) kinds[ran[step]].push_back(step);
  for (auto& [rows_run, steps] : kinds) kinds_.push_back(std::move(steps));
}

Sample Sample::only(const std::vector<size_t>& kind) const {
  Sample part = *this;
  part.steps_.clear();
  part.kinds_ = {{}};
  for (const size_t step : kind) {
    part.kinds_[0].push_back(part.steps_.size());
    part.steps_.push_back(steps_[step]);
  }
  for (auto& [counters, columns] : part.counts_) {
    for (size_t step = 0; step < kind.size(); ++step) columns[1 + step] = columns[1 + kind[step]];
  }
  return part;
}

CountersSet Sample::nodes_in(CountersSet set) const {
  std::erase_if(set, [&](size_t counters) {
    return Counters::is_sum(label(counters).role) || is_overhead(label(counters).origin.op);
  });
  return set;
}

Series Sample::series(const CountersSet& set, Count count, double scale) const {
  Series values(steps_.size());
  for (const size_t counters : set) {
    const std::vector<const Counts*>& columns = counts_.at(counters);
    for (size_t step = 0; step < values.size(); ++step) {
      if (const Counts* counts = columns[1 + step]) values[step] += static_cast<double>((*counts)[count]);
    }
  }
  for (double& value : values) value *= scale;
  return values;
}

Series Sample::host_backward_ms() const {
  Series values;
  for (const StepHistory::Step* step : steps_) values.push_back(ms_per_tick_ * static_cast<double>(step->pass_ticks));
  return values;
}

double Sample::first(const CountersSet& set, Count count) const {
  double total = 0;
  for (const size_t counters : set) {
    if (const Counts* counts = counts_.at(counters)[0]) total += static_cast<double>((*counts)[count]);
  }
  return total;
}

double Sample::typical(const Series& values) const {
  double total = 0;
  for (const std::vector<size_t>& kind : kinds_) {
    Series alike(kind.size());
    std::ranges::transform(kind, alike.begin(), [&](size_t step) { return values[step]; });
    total += median(alike) * (static_cast<double>(kind.size()) / static_cast<double>(steps_.size()));
  }
  return total;
}

// The error of a median shrinks with the root of the number of steps. And another window may have one step more or
// less of the kind with the largest counts.
double Sample::noise_of(const Series& counts) const {
  const double usual = typical(counts);
  if (usual == 0) return 0;
  double error = 0, least = HUGE_VAL, most = 0, steps_of_most = 0;
  for (const std::vector<size_t>& kind : kinds_) {
    Series alike(kind.size());
    std::ranges::transform(kind, alike.begin(), [&](size_t step) { return counts[step]; });
    const auto size = static_cast<double>(kind.size());
    const auto [low, high] = std::ranges::minmax(alike);
    error += std::min(high - low, 1.5 * (high - low) / std::sqrt(size)) * size / static_cast<double>(steps_.size());
    least = std::min(least, median(alike));
    if (median(alike) > most) steps_of_most = 0;
    most = std::max(most, median(alike));
    if (median(alike) == most) steps_of_most += size;
  }
  return error / usual + (1 - least / most) / steps_of_most;
}

int64_t Sample::typical_count(const CountersSet& set, Count count) const {
  const double value = typical(set, count);
  return std::max<int64_t>(std::llround(value), value > 0 ? 1 : 0);
}

}  // namespace tapewatch::detail
