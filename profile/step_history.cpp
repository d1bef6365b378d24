#include "profile/step_history.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "profile/statistics.h"

namespace tapewatch::detail {

StepHistory::Counts StepHistory::Counts::of(const TimerRow& row) {
  return {row.forward.ticks,
          row.backward.ticks,
          row.forward.runs,
          row.backward.runs,
          row.backward.flops,
          row.backward.bytes,
          row.forward.device_nanoseconds,
          row.backward.device_nanoseconds,
          row.backward.wait_ticks};
}

StepHistory::Counts StepHistory::Counts::operator-(const Counts& earlier) const {
  return {forward_ticks - earlier.forward_ticks,
          backward_ticks - earlier.backward_ticks,
          calls - earlier.calls,
          nodes - earlier.nodes,
          flops - earlier.flops,
          bytes - earlier.bytes,
          forward_nanoseconds - earlier.forward_nanoseconds,
          backward_nanoseconds - earlier.backward_nanoseconds,
          wait_ticks - earlier.wait_ticks};
}

void StepHistory::Reading::take(Timer& timer) {
  timer.read_device_time();
  rows.clear();
  for (const TimerRow& row : timer.rows()) rows.push_back(Counts::of(row));
  pass_ticks = timer.pass_ticks();
}

double StepHistory::Reading::total(Field field) const {
  uint64_t sum = 0;
  for (const Counts& counts : rows) sum += counts.*field;
  return static_cast<double>(sum);
}

StepHistory::StepHistory(Timer& timer) {
  start_.take(timer);
  step_start_ = start_;
}

void StepHistory::end_step(Timer& timer) {
  timer.read_device_time();
  if (steps_seen_ > 0 && std::ssize(window_) < kWindow) window_.emplace_back();
  Reading& step = steps_seen_ == 0 ? first_ : window_[(steps_seen_ - 1) % kWindow];
  ++steps_seen_;
  step.rows.resize(timer.rows().size());
  step_start_.rows.resize(timer.rows().size());
  size_t index = 0;
  for (const TimerRow& row : timer.rows()) {
    const Counts now = Counts::of(row);
    step.rows[index] = now - std::exchange(step_start_.rows[index], now);
    if (index == labels_.size()) labels_.push_back({row.origin, row.part, nullptr, nullptr, {}});
    Label& label = labels_[index++];
    label.algorithm = row.backward.algorithm != nullptr ? row.backward.algorithm : row.forward.algorithm;
    label.forward_algorithm = row.forward.algorithm;
    if (label.shapes != row.shapes) label.shapes = row.shapes;
  }
  step.pass_ticks = timer.pass_ticks() - std::exchange(step_start_.pass_ticks, timer.pass_ticks());
  device_ = timer.device();
  threads_ = host_backend().threads();
}

void StepHistory::drop_step(Timer& timer) { step_start_.take(timer); }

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

// Forward decides only where there was no backward.
bool StepHistory::Sample::ran_on_device() const {
  return std::ranges::any_of(steps, [](const Reading* step) {
    return step->total(step->pass_ticks > 0 ? &Counts::backward_nanoseconds : &Counts::forward_nanoseconds) > 0;
  });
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
      // Set-up makes no kind: an optimizer's kernels load in step 2, which the median should leave out.
      ran[row] = counts.calls + counts.nodes > 0 && labels_[row].origin.op != kSetupOp;
    }
    kinds[ran].push_back(step);
  }
  for (auto& [ran, steps] : kinds) result.kinds.push_back(std::move(steps));
  return result;
}

// `own` and `forward` are the timer's rows that give this one its backward and its forward figures.
Report::Row StepHistory::summarise(const Sample& sample, const std::vector<size_t>& own,
                                   const std::vector<size_t>& forward, TimeSource source, double ms_per_tick) const {
  const auto samples = [&](const std::vector<size_t>& indices, Field field, double scale = 1) {
    std::vector<double> values;
    for (const Reading* step : sample.steps) {
      uint64_t total = 0;
      for (const size_t index : indices) total += step->row(index).*field;
      values.push_back(scale * static_cast<double>(total));
    }
    return values;
  };
  const auto count = [&](const std::vector<size_t>& indices, Field field) {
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
  if (!forward.empty() && labels_[forward[0]].forward_algorithm != nullptr)
    row.forward_algorithm = labels_[forward[0]].forward_algorithm;
  row.nodes = count(own, &Counts::nodes);
  row.calls = count(forward, &Counts::calls);
  if (row.calls == 0) row.calls = row.nodes;
  row.host_forward_ms = sample.typical(samples(forward, &Counts::forward_ticks, ms_per_tick));
  row.host_backward_ms = sample.typical(samples(own, &Counts::backward_ticks, ms_per_tick));
  row.wait_ms = sample.typical(samples(own, &Counts::wait_ticks, ms_per_tick));
  row.forward_ms = sample.typical(samples(forward, source.forward, source.ms_per_unit));
  row.step_backward_ms = samples(own, source.backward, source.ms_per_unit);
  row.backward_ms = sample.typical(row.step_backward_ms);
  row.flops = sample.typical(samples(own, &Counts::flops));
  row.bytes = sample.typical(samples(own, &Counts::bytes));
  const auto first_ms = [&](size_t index, Field field) {
    return source.ms_per_unit * static_cast<double>(first_.row(index).*field);
  };
  for (const size_t index : forward) row.first_forward_ms += first_ms(index, source.forward);
  for (const size_t index : own) row.first_backward_ms += first_ms(index, source.backward);
  return row;
}

Report StepHistory::totals(const Sample& sample, TimeSource source, double ms_per_tick) const {
  const auto samples = [&](const auto& of_step) {
    std::vector<double> values;
    for (const Reading* step : sample.steps) values.push_back(of_step(*step));
    return values;
  };
  const auto typical = [&](Field field) {
    return sample.typical(samples([&](const Reading& step) { return step.total(field); }));
  };
  const bool on_device = sample.ran_on_device();
  const auto host_ms = [&](const Reading& step) { return ms_per_tick * static_cast<double>(step.pass_ticks); };
  const auto backward_ms = [&](const Reading& step) {
    return on_device ? source.ms_per_unit * step.total(source.backward) : host_ms(step);
  };
  Report report;
  if (on_device) {
    report.device = device_->device().str();
    report.hardware = device_->hardware();
  }
  report.threads = threads_;
  report.steps = std::ssize(sample.steps);
  report.steps_seen = steps_seen_;
  report.step_kinds = std::ssize(sample.kinds);
  report.step_backward_ms = samples(backward_ms);
  report.forward_ms = source.ms_per_unit * typical(source.forward);
  report.backward_ms = sample.typical(report.step_backward_ms);
  report.host_forward_ms = ms_per_tick * typical(&Counts::forward_ticks);
  report.host_backward_ms = sample.typical(samples(host_ms));
  report.wait_ms = ms_per_tick * typical(&Counts::wait_ticks);
  report.first_forward_ms = source.ms_per_unit * first_.total(source.forward);
  report.first_backward_ms = backward_ms(first_);
  for (size_t i = 0; i < labels_.size(); ++i) {
    if (labels_[i].origin.op != kSetupOp) continue;
    const Counts counts = first_.row(i);
    report.first_setup_ms += ms_per_tick * static_cast<double>(counts.forward_ticks + counts.backward_ticks);
  }
  return report;
}

Report StepHistory::report(double ms_per_tick) const {
  if (steps_seen_ == 0) return {};
  const Sample reported = sample();
  const TimeSource source = reported.ran_on_device()
                                ? TimeSource{&Counts::forward_nanoseconds, &Counts::backward_nanoseconds, 1e-6}
                                : TimeSource{&Counts::forward_ticks, &Counts::backward_ticks, ms_per_tick};
  Report report = totals(reported, source, ms_per_tick);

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
      Report::Row row = summarise(reported, part->second, whole, source, ms_per_tick);
      const bool ran_backward =
          row.host_backward_ms > 0 || std::ranges::any_of(row.step_backward_ms, [](double time) { return time > 0; });
      if (!ran_backward && (has_row || !part->first.empty() || row.forward_ms == 0)) continue;
      report.rows.push_back(std::move(row));
      has_row = true;
    }
  }
  std::ranges::stable_sort(report.rows, std::greater(), [](const Report::Row& row) {
    return std::pair(std::max(row.backward_ms, row.host_backward_ms), row.forward_ms);
  });
  return report;
}

}  // namespace tapewatch::detail
