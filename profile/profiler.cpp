#include "tapewatch/profiler.h"

#include "autograd/op_call.h"
#include "profile/step_history.h"

namespace tapewatch {

using namespace detail;

class Profiler::Impl final : StepListener {
 public:
  Impl() : timer_(Timer::attach(*this)), history_(*timer_) {}
  ~Impl() { timer_->detach(*this); }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  void step() {
    if (!timer_->runs_on_this_thread()) fail("call it on the thread that made the Profiler");
    if (tape.origin != nullptr) fail("cannot end a step inside an op or a backward pass");
    const std::lock_guard lock(timer_->mutex());
    if (!std::exchange(stepped_by_hand_, true)) history_.reopen();
    history_.end_step(*timer_);
  }

  Report report() const {
    std::unique_lock lock(timer_->mutex());
    StepHistory history = history_;
    lock.unlock();
    // A program that only calls grad(), or only runs forward, has ended no step.
    if (history.steps_seen() == 0 && timer_->runs_on_this_thread() && !timer_->rows().empty())
      history.end_step(*timer_);
    const double ms_per_tick = timer_->clock().milliseconds_per_tick();
    Report report = history.report(ms_per_tick);
    if (timer_->runs_on_this_thread())
      report.unfinished_backward_ms = ms_per_tick * static_cast<double>(history.unfinished_pass_ticks(*timer_));
    return report;
  }

 private:
  void on_backward_end(bool completed) override {
    if (stepped_by_hand_) return;
    completed ? history_.end_step(*timer_) : history_.drop_step(*timer_);
  }

  std::shared_ptr<Timer> timer_;
  StepHistory history_;
  bool stepped_by_hand_ = false;
};

Profiler::Profiler() : impl_(std::make_unique<Impl>()) {}
Profiler::~Profiler() = default;

void Profiler::step(CallSite site) {
  const Frame frame("Profiler::step", site);
  impl_->step();
}

Report Profiler::report() const { return impl_->report(); }

}  // namespace tapewatch
