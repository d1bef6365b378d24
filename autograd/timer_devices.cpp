// The timer's part in Note [Device time].
#include "autograd/timer.h"

namespace tapewatch::detail {
namespace {

// Such as "conv3d weight backward model.cpp:25 encoder".
std::string range_name_of(const Tally& tally) {
  const TimerRow& row = *tally.row;
  // The engine queues nothing but sums, which it hands to their row afterwards.
  std::string name = row.origin.op == std::string_view("engine") ? "grad_sum" : row.origin.op;
  if (row.part != nullptr) name += fmt::format(" {}", row.part);
  name += fmt::format(" {} {}", &tally == &row.forward ? "forward" : "backward", to_text(row.origin.site()));
  if (row.origin.scope != 0) name += " " + scope_path(row.origin.scope);
  return printable(name);
}

}  // namespace

void Timer::on_work(Accelerator& device) {
  if (running_ == &idle_ || (timeline_.is_open() && timeline_.device() == &device)) return;
  if (timeline_.is_open()) timeline_.close(running_->device_nanoseconds);
  if (pass_ && device_idle_ == nullptr) {
    device_idle_ = &row(Origin("idle", pass_->site(), pass_->scope)).backward;
    ++device_idle_->runs;
  }
  if (running_->range_name.empty()) running_->range_name = range_name_of(*running_);
  timeline_.open(device, pass_ ? &device_idle_->device_nanoseconds : nullptr, running_->range_name.c_str());
}

void Timer::on_users_work(Accelerator& device) {
  running_->users_device = &device;
  on_work(device);
}

// A wait or set-up has closed the span, and the user's next launch will not be announced.
void Timer::resume_users_work() {
  if (running_->users_device != nullptr) on_work(*running_->users_device);
}

void Timer::begin_wait() noexcept { switch_to(running_); }

void Timer::end_wait() noexcept {
  Tally waiting;
  Tally* const waiter = std::exchange(running_, &waiting);
  switch_to(waiter);
  waiter->wait_ticks += waiting.ticks;
  wait_ticks_ += waiting.ticks;
  resume_users_work();
}

void Timer::begin_setup() {
  if (setup_depth_ == 0 && running_ != &idle_) {
    const Origin& origin = running_->row->origin;
    TimerRow& setup = row(Origin(kSetupOp, origin.site(), origin.scope));
    Tally& tally = pass_ ? setup.backward : setup.forward;
    ++tally.runs;
    before_setup_ = switch_to(&tally);
  }
  ++setup_depth_;
}

void Timer::end_setup() noexcept {
  if (--setup_depth_ > 0 || before_setup_ == nullptr) return;
  switch_to(std::exchange(before_setup_, nullptr));
  resume_users_work();
}

}  // namespace tapewatch::detail
