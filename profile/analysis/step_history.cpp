// Takes the differences of the timer's counters at the end of each step.
#include "profile/analysis/step_history.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/memory/host_cache.h"
#include "profile/analysis/ceilings.h"

namespace tapewatch::detail {

StepHistory::StepHistory(const Timer& timer) {
  for (const Counters& counters : timer.all_counters()) start_.all_counters.push_back(counters.counts);
  start_.pass_ticks = timer.pass_ticks();
  step_start_ = start_;
}

bool StepHistory::wants_trace() const {
  const auto step = static_cast<uint64_t>(steps_seen_ + 1);
  return step <= 2 || (step % 3 == 0 && std::has_single_bit(step / 3));
}

bool StepHistory::starts_log() const {
  const auto step = static_cast<uint64_t>(steps_seen_ + 1);
  return step <= 2 || (step >= 4 * kWindow && std::has_single_bit(step));
}

std::optional<size_t> StepHistory::room_for_ops() const {
  if (!starts_log() && std::ssize(logged_steps_) == kWindow) return std::nullopt;
  // Once the log is full, it takes the visits of a few more steps, which may run the nodes of its last ops.
  const auto has_ops = [](const LoggedStep& step) { return !step.empty() && !step[0]->ops.empty(); };
  if (!starts_log() && logged_ops_ >= OpLog::kMostOps && logged_steps_.size() > 2 && !has_ops(logged_steps_.end()[-2]))
    return std::nullopt;
  size_t used = starts_log() ? 0 : logged_ops_;
  for (const auto& part : current_ops_) used += part->size();
  // Another profiler's steps can end many times within one of ours.
  if (current_ops_.size() >= OpLog::kMostOps / 32) return std::nullopt;
  return OpLog::kMostOps - std::min(used, OpLog::kMostOps);
}

void StepHistory::add_update(const TimerUpdate& update) {
  touched_.insert(touched_.end(), update.touched.begin(), update.touched.end());
  // Bounds the list, since another profiler's steps can end many times within one of ours.
  if (touched_.size() > 2 * step_start_.all_counters.size() + 1024) {
    all_are_touched_ = true;
    touched_.clear();
  }
  peak_host_bytes_ = std::max(peak_host_bytes_, update.peak_host_bytes);
  peak_device_bytes_ = std::max(peak_device_bytes_, update.peak_device_bytes);
  if (wants_trace()) current_trace_.add(update.trace);
  if (update.ops && room_for_ops()) current_ops_.push_back(update.ops);
}

// Does all the allocating for take_step(), so that after bad_alloc the step is not half taken, but joins the next.
void StepHistory::make_room(const Timer& timer, Step& step) {
  const std::deque<Counters>& all_counters = timer.all_counters();
  step_start_.all_counters.resize(all_counters.size());
  while (labels_.size() < all_counters.size()) {
    const Counters& counters = all_counters[labels_.size()];
    const Counters::Key& key = counters.key;
    labels_.push_back({key.origin, key.part, key.role, (key.pass != nullptr ? *key.pass : counters).index, {}, {}});
  }
  if (all_are_touched_) {
    touched_.resize(all_counters.size());
    std::iota(touched_.begin(), touched_.end(), 0);
    all_are_touched_ = false;
  }
  for (const uint32_t index : touched_) {
    if (labels_[index].shapes != all_counters[index].shapes) labels_[index].shapes = all_counters[index].shapes;
  }
  step.all_counters.reserve(std::min(touched_.size(), all_counters.size()));
}

void StepHistory::take_step(const Timer& timer, Step& step) {
  step.all_counters.clear();
  for (const uint32_t index : touched_) {
    const Counters& counters = timer.all_counters()[index];
    labels_[index].traits = counters.traits;
    Counts& before = step_start_.all_counters[index];
    if (before.values == counters.counts.values) continue;
    step.all_counters.emplace_back(index, counters.counts - before);
    before = counters.counts;
  }
  touched_.clear();
  step.pass_ticks = timer.pass_ticks() - std::exchange(step_start_.pass_ticks, timer.pass_ticks());
}

void StepHistory::end_step(Timer& timer) {
  suspect_leaves_ = timer.pass_watch().suspect_leaves();
  const bool window_grows = steps_seen_ > 0 && std::ssize(window_) < kWindow;
  Step added;
  Step& step = window_grows ? added : steps_seen_ == 0 ? first_ : window_[(steps_seen_ - 1) % kWindow];
  if (window_grows) window_.reserve(kWindow);
  make_room(timer, step);
  logged_steps_.reserve(kWindow);
  if (starts_log()) {
    logged_steps_.clear();
    logged_ops_ = 0;
  }
  if (!current_ops_.empty()) {
    for (const auto& part : current_ops_) logged_ops_ += part->size();
    logged_steps_.push_back(std::exchange(current_ops_, {}));
  }
  if (wants_trace()) {
    trace_.swap(current_trace_);
    current_trace_.clear();
    traced_step_ = steps_seen_ + 1;
  }
  ++steps_seen_;
  take_step(timer, step);
  step.peak_host_bytes = std::max<uint64_t>(std::exchange(peak_host_bytes_, 0), host_cache::statistics().in_use);
  step.peak_device_bytes = std::exchange(peak_device_bytes_, 0);
  step.pool_bytes = pool::reserved_bytes();
  // At most once in 2 ms, so that it takes under 1% of a run.
  const bool is_due = Clock::nanoseconds() - last_reference_ > 2'000'000;
  step.reference_us = is_due ? time_reference_work() : 0;
  if (is_due) last_reference_ = Clock::nanoseconds();
  if (window_grows) window_.push_back(std::move(added));
  device_ = timer.device();
  threads_ = host_backend().threads();
}

void StepHistory::drop_step(const Timer& timer) {
  Step dropped;
  make_room(timer, dropped);
  take_step(timer, dropped);
  current_trace_.clear();
  current_ops_.clear();
}

void StepHistory::reopen() {
  if (steps_seen_ == 0) return;
  window_.push_back(first_);
  for (const Step& step : window_) {
    peak_host_bytes_ = std::max(peak_host_bytes_, step.peak_host_bytes);
    peak_device_bytes_ = std::max(peak_device_bytes_, step.peak_device_bytes);
  }
  trace_.add(current_trace_);
  trace_.swap(current_trace_);
  step_start_ = start_;
  all_are_touched_ = true;
  window_.clear();
  steps_seen_ = 0;
}

std::vector<const StepHistory::Step*> StepHistory::reported_steps() const {
  if (steps_seen_ == 1) return {&first_};
  std::vector<const Step*> steps;
  for (int64_t later = steps_seen_ - 1 - std::ssize(window_); later < steps_seen_ - 1; ++later)
    steps.push_back(&window_[later % kWindow]);
  return steps;
}

}  // namespace tapewatch::detail
