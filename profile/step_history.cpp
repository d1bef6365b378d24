#include "profile/step_history.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "profile/statistics.h"

namespace tapewatch::detail {

StepHistory::Counts StepHistory::Counts::of(const TimerRow& row) {
  return {row.forward.ticks, row.backward.ticks, row.forward.runs,
          row.backward.runs, row.backward.flops, row.backward.bytes};
}

StepHistory::Counts StepHistory::Counts::operator-(const Counts& earlier) const {
  return {forward_ticks - earlier.forward_ticks,
          backward_ticks - earlier.backward_ticks,
          calls - earlier.calls,
          nodes - earlier.nodes,
          flops - earlier.flops,
          bytes - earlier.bytes};
}

void StepHistory::Reading::take(const Timer& timer) {
  rows.clear();
  for (const TimerRow& row : timer.rows()) rows.push_back(Counts::of(row));
  pass_ticks = timer.pass_ticks();
}

uint64_t StepHistory::Reading::forward_ticks() const {
  uint64_t ticks = 0;
  for (const Counts& counts : rows) ticks += counts.forward_ticks;
  return ticks;
}

StepHistory::StepHistory(const Timer& timer) {
  start_.take(timer);
  step_start_ = start_;
}

void StepHistory::end_step(const Timer& timer) {
  if (steps_seen_ > 0 && std::ssize(window_) < kWindow) window_.emplace_back();
  Reading& step = steps_seen_ == 0 ? first_ : window_[(steps_seen_ - 1) % kWindow];
  ++steps_seen_;
  step.rows.resize(timer.rows().size());
  step_start_.rows.resize(timer.rows().size());
  size_t index = 0;
  for (const TimerRow& row : timer.rows()) {
    const Counts now = Counts::of(row);
    step.rows[index] = now - std::exchange(step_start_.rows[index], now);
    if (index == labels_.size()) labels_.push_back({row.origin, row.part, nullptr, {}});
    Label& label = labels_[index++];
    label.algorithm = row.backward.algorithm != nullptr ? row.backward.algorithm : row.forward.algorithm;
    if (label.shapes != row.shapes) label.shapes = row.shapes;
  }
  step.pass_ticks = timer.pass_ticks() - std::exchange(step_start_.pass_ticks, timer.pass_ticks());
  backend_ = &timer.backend();
  threads_ = backend_->threads();
}

void StepHistory::drop_step(const Timer& timer) { step_start_.take(timer); }

void StepHistory::reopen() {
  step_start_ = start_;
  window_.clear();
  steps_seen_ = 0;
}

double StepHistory::Sample::typical(const std::vector<double>& values) const {
  double total = 0;
  for (const std::vector<size_t>& kind : kinds) {
    std::vector<double> alike(kind.size());
    std::ranges::transform(kind, alike.begin(), [&](size_t step) { return values[step]; });
    total += median(alike) * (static_cast<double>(kind.size()) / static_cast<double>(steps.size()));
  }
  return total;
}

StepHistory::Sample StepHistory::sample() const {
  Sample result;
  if (steps_seen_ == 1) result.steps.push_back(&first_);
  for (int64_t later = steps_seen_ - 1 - std::ssize(window_); later < steps_seen_ - 1; ++later) {
    result.steps.push_back(&window_[later % kWindow]);
  }
  std::map<std::vector<bool>, std::vector<size_t>> kinds;
  for (size_t step = 0; step < result.steps.size(); ++step) {
    std::vector<bool> ran(labels_.size());
    for (size_t row = 0; row < ran.size(); ++row) {
      const Counts counts = result.steps[step]->row(row);
      ran[row] = counts.calls + counts.nodes > 0;
    }
    kinds[ran].push_back(step);
  }
  for (auto& [ran, steps] : kinds) result.kinds.push_back(std::move(steps));
  return result;
}

// `own` and `forward` are the timer's rows that give this one its backward and its forward figures.
Report::Row StepHistory::summarise(const Sample& sample, const std::vector<size_t>& own,
                                   const std::vector<size_t>& forward, double ms_per_tick) const {
  const auto samples = [&](const std::vector<size_t>& indices, uint64_t Counts::*field, double scale = 1) {
    std::vector<double> values;
    for (const Reading* step : sample.steps) {
      uint64_t total = 0;
      for (const size_t index : indices) total += step->row(index).*field;
      values.push_back(scale * static_cast<double>(total));
    }
    return values;
  };
  const auto count = [&](const std::vector<size_t>& indices, uint64_t Counts::*field) {
    const double typical = sample.typical(samples(indices, field));
    return std::max<int64_t>(std::llround(typical), typical > 0 ? 1 : 0);
  };
  const Label& label = labels_[own[0]];
  Report::Row row;
  row.op = label.origin.op;
  row.part = label.part != nullptr ? label.part : "";
  row.file = label.origin.file;
  row.line = label.origin.line;
  row.scope = scope_path(label.origin.scope);
  row.order = label.origin.order;
  row.shapes = forward.empty() ? "" : labels_[forward[0]].shapes;
  row.algorithm = label.algorithm != nullptr ? label.algorithm : "";
  row.nodes = count(own, &Counts::nodes);
  row.calls = count(forward, &Counts::calls);
  if (row.calls == 0) row.calls = row.nodes;
  row.forward_ms = sample.typical(samples(forward, &Counts::forward_ticks, ms_per_tick));
  row.step_backward_ms = samples(own, &Counts::backward_ticks, ms_per_tick);
  row.backward_ms = sample.typical(row.step_backward_ms);
  row.flops = sample.typical(samples(own, &Counts::flops));
  row.bytes = sample.typical(samples(own, &Counts::bytes));
  return row;
}

Report StepHistory::report(double ms_per_tick) const {
  Report report;
  if (steps_seen_ == 0) return report;
  const auto ms = [&](uint64_t ticks) { return ms_per_tick * static_cast<double>(ticks); };
  const Sample reported = sample();
  std::vector<double> forward_ms;
  for (const Reading* step : reported.steps) {
    forward_ms.push_back(ms(step->forward_ticks()));
    report.step_backward_ms.push_back(ms(step->pass_ticks));
  }
  report.device = backend_->device().str();
  report.threads = threads_;
  report.steps = std::ssize(forward_ms);
  report.steps_seen = steps_seen_;
  report.step_kinds = std::ssize(reported.kinds);
  report.forward_ms = reported.typical(forward_ms);
  report.backward_ms = reported.typical(report.step_backward_ms);
  report.first_forward_ms = ms(first_.forward_ticks());
  report.first_backward_ms = ms(first_.pass_ticks);

  // By text, because each source file that uses a header has its own copy of that header's name.
  using Call = std::tuple<std::string_view, int, std::string_view, uint16_t, uint16_t>;
  std::map<Call, std::map<std::string_view, std::vector<size_t>>> calls;
  for (size_t i = 0; i < labels_.size(); ++i) {
    const Origin& origin = labels_[i].origin;
    calls[{origin.file, origin.line, origin.op, origin.scope, origin.order}]
         [labels_[i].part != nullptr ? labels_[i].part : ""]
             .push_back(i);
  }
  for (auto& [call, parts] : calls) {
    const std::vector<size_t>& whole = parts[""];
    bool has_row = false;
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
      if (part->second.empty()) continue;
      Report::Row row = summarise(reported, part->second, whole, ms_per_tick);
      const bool ran_backward = std::ranges::any_of(row.step_backward_ms, [](double time) { return time > 0; });
      if (!ran_backward && (has_row || !part->first.empty() || row.forward_ms == 0)) continue;
      report.rows.push_back(std::move(row));
      has_row = true;
    }
  }
  std::ranges::stable_sort(report.rows, std::greater(),
                           [](const Report::Row& row) { return std::pair(row.backward_ms, row.forward_ms); });
  return report;
}

}  // namespace tapewatch::detail
