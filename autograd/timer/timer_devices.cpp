// The timer as a DeviceWatcher: spans, waits, set-up and allocations. See Note [Device time].
#include "autograd/timer/timer.h"

namespace tapewatch::detail {
namespace {

// The name of an NVTX range, such as "conv3d weight backward model.cpp:25 encoder".
std::string range_name_of(const Counters::Key& key) {
  // The only kernels that the engine launches are gradient sums, which are charged to their own row afterwards.
  std::string name = key.origin.op == kEngineOp || Counters::is_sum(key.role) ? kSumsOp : key.origin.op;
  if (key.part != nullptr && key.part != kSumsOp) name += fmt::format(" {}", key.part);
  name +=
      fmt::format(" {} {}", key.role == Counters::Role::Forward ? "forward" : "backward", to_text(key.origin.site()));
  if (key.origin.scope != 0) name += " " + scope_path(key.origin.scope);
  return printable(name);
}

}  // namespace

void Timer::on_work(Accelerator& device) {
  if (running_ == &idle_) return;
  if (timeline_.needs_room(device)) {
    begin_wait();
    timeline_.wait_for_room();
    charge_wait();  // the device has work left, so this is no synchronisation
  }
  if (timeline_.is_open() && timeline_.device() == &device) return;
  if (timeline_.is_open()) close_span();
  if (pass_ != nullptr && device_idle_ == nullptr) {
    device_idle_ = &backward_counters(Origin(kIdleOp, pass_->key.origin.site(), pass_->key.origin.scope));
    ++device_idle_->counts[Count::Calls];
  }
  if (running_->range_name.empty()) running_->range_name = range_name_of(running_->key);
  timeline_.open(device, pass_ != nullptr ? &device_idle_->counts[Count::DeviceNanoseconds] : nullptr,
                 running_->range_name.c_str());
}

void Timer::close_span() noexcept { timeline_.close(*running_); }

void Timer::on_users_work(Accelerator& device) {
  running_->users_device = &device;
  on_work(device);
}

// Reopens the span after a wait or set-up, because the user's own kernels are launched without notice.
void Timer::resume_users_work() noexcept {
  if (running_->users_device != nullptr) if_memory_allows([&] { on_work(*running_->users_device); });
}

void Timer::begin_wait() noexcept { switch_to(running_); }

void Timer::end_wait() noexcept {
  Counters& waiter = charge_wait();
  if (&waiter != &idle_ && timeline_.note_wait(waiter.counts[Count::IdleNanoseconds])) ++waiter.counts[Count::Syncs];
  resume_users_work();
}

Counters& Timer::charge_wait() noexcept {
  Counters waiting;
  Counters* waiter = std::exchange(running_, &waiting);
  switch_to(waiter);
  const uint64_t ticks = waiting.counts[Count::Ticks];
  wait_ticks_ += ticks;
  // item() and synchronize() are not timed as ops, so their waits get counters for the user's line here.
  if (const Frame* call = users_frame(); waiter == &idle_ && call != nullptr) {
    if_memory_allows([&] {
      waiter = &counters({Origin(call->op(), call->site(), tape.scope), nullptr, nullptr, Counters::Role::Forward});
    });
  }
  waiter->counts[Count::WaitTicks] += ticks;
  if (waiter != &idle_) trace({TraceEvent::Kind::Wait, false, waiter->index, last_switch_ - ticks, last_switch_});
  return *waiter;
}

void Timer::begin_setup() {
  Origin cause = running_->key.origin;
  cause.op = kSetupOp;
  cause.order = 1;
  cause.shapes = 0;
  begin_overhead(cause);
}

void Timer::begin_checking(CallSite enabled_at) { begin_overhead(Origin(kAnomalyOp, enabled_at, 0)); }

void Timer::begin_allocating(size_t fresh_bytes) noexcept {
  const auto begin = [&] {
    begin_overhead(Origin(kAllocatorOp, pass_->key.origin.site(), pass_->key.origin.scope));
    if (overhead_depth_ == 1) running_->counts[Count::Bytes] += fresh_bytes;
  };
  // In forward, an op's time includes its allocations. So it does during a span, because closing that would make the
  // row's later kernels follow a false gap.
  if (pass_ == nullptr || timeline_.is_open() || !if_memory_allows(begin)) ++overhead_depth_;
}

void Timer::begin_overhead(const Origin& origin) {
  if (overhead_depth_ == 0 && running_ != &idle_) {
    Counters& overhead =
        counters({origin, nullptr, pass_, pass_ != nullptr ? Counters::Role::Backward : Counters::Role::Forward});
    ++overhead.counts[Count::Calls];
    before_overhead_ = switch_to(&overhead);
  }
  ++overhead_depth_;
}

void Timer::end_overhead() noexcept {
  if (--overhead_depth_ > 0 || before_overhead_ == nullptr) return;
  switch_to(std::exchange(before_overhead_, nullptr));
  resume_users_work();
}

}  // namespace tapewatch::detail
