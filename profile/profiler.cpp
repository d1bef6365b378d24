// Profiler: listens to its thread's timer, and keeps the history of its steps.
#include "profile/profiler.h"

#include <unistd.h>

#include "profile/analysis/ceilings.h"
#include "profile/export/formats.h"
#include "profile/publishing.h"

namespace tapewatch {

using namespace detail;

class Profiler::Impl final : StepListener {
 public:
  Impl() : timer_(Timer::of_this_thread()) {
    const std::lock_guard lock(timer_->mutex());
    timer_->flush();
    history_.emplace(*timer_);
    timer_->attach(*this);
    timer_->begin_step();
  }
  ~Impl() { timer_->detach(*this); }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  void step() {
    if (!timer_->runs_on_this_thread()) fail("call it on the thread that made the Profiler");
    if (tape.origin != nullptr) fail("cannot end a step inside an op or a backward pass");
    const std::lock_guard lock(timer_->mutex());
    if (!std::exchange(stepped_by_hand_, true)) history_->reopen();
    end_step(true);
  }

  // With `stops_thread`, the profiled thread can never end another step.
  Analysis analysis(bool stops_thread = false) const {
    std::unique_lock lock(timer_->mutex());
    // A program that only calls grad(), or only runs forward, has ended no step.
    const bool ends_one = history_->steps_seen() == 0 &&
                          (timer_->runs_on_this_thread() || timer_->thread_has_ended()) &&
                          !timer_->all_counters().empty();
    if (ends_one) timer_->flush();
    StepHistory history = *history_;
    stops_thread ? static_cast<void>(lock.release()) : lock.unlock();
    if (ends_one) history.end_step(*timer_);
    Analysis result = analyse(history, timer_->clock());
    if (timer_->runs_on_this_thread()) {
      result.report.unfinished_backward_ms =
          timer_->clock().milliseconds_per_tick() * static_cast<double>(history.unfinished_pass_ticks(*timer_));
    }
    return result;
  }

  Timer& timer() const { return *timer_; }

  std::string path;  // where the destructor saves the report, or empty
  pid_t process = getpid();
  bool reports_at_exit = false;

 private:
  void end_step(bool completed) {
    timer_->flush();
    completed ? history_->end_step(*timer_) : history_->drop_step(*timer_);
    if (reports_at_exit && timer_->device() != measured_) measure(*timer_->device());
    timer_->begin_step();
  }
  void measure(Accelerator& device) {
    constexpr double kBeyondCaches = 256 << 20;
    measured_ = &device;
    const UntimedScope between_steps;
    ceilings_of(device, kBeyondCaches);
  }
  void on_backward_end(bool completed) override {
    if (!stepped_by_hand_) end_step(completed);
  }
  void on_flush(const TimerUpdate& update) override { history_->add_update(update); }
  bool wants_trace() const override { return history_->wants_trace(); }
  std::optional<size_t> room_for_ops() const override { return history_->room_for_ops(); }

  std::shared_ptr<Timer> timer_;
  std::optional<StepHistory> history_;
  bool stepped_by_hand_ = false;
  const Accelerator* measured_ = nullptr;
};

Profiler::Profiler() : impl_(std::make_unique<Impl>()) {}

Profiler::Profiler(const Path& path, CallSite site) {
  const Frame frame("Profiler", site);
  const std::string absolute = checked_report_path(path.string());
  impl_ = std::make_unique<Impl>();
  impl_->path = absolute;
}

Profiler::~Profiler() {
  if (impl_->path.empty() || is_idle_child(impl_->process)) return;
  try_or_print("Profiler", [&] { save_or_print(report(), "Profiler", impl_->path, impl_->process); });
}

void Profiler::step(CallSite site) {
  const Frame frame("Profiler::step", site);
  impl_->step();
}

Report Profiler::report() const { return impl_->analysis().report; }

Analysis detail::ProfilerAccess::analysis_of(const Profiler& profiler) { return profiler.impl_->analysis(); }

Report detail::ProfilerAccess::last_report_of(const Profiler& profiler) {
  return profiler.impl_->analysis(true).report;
}

Timer& detail::ProfilerAccess::timer_of(const Profiler& profiler) { return profiler.impl_->timer(); }

void detail::ProfilerAccess::prepare_for_report_at_exit(Profiler& profiler) { profiler.impl_->reports_at_exit = true; }

}  // namespace tapewatch
