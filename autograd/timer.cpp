#include "autograd/timer.h"

#include <algorithm>
#include <bit>

#include "autograd/op_call.h"

namespace tapewatch::detail {
namespace {

constinit thread_local bool thread_has_started = false;
constinit thread_local bool thread_has_ended = false;

// The thread keeps its timer alive, because calls in progress point into it when a Profiler dies.
struct ThreadTimer {
  std::shared_ptr<Timer> timer;

  ThreadTimer() = default;
  ~ThreadTimer() {
    thread_has_ended = true;
    tape.timer = nullptr;
    thread_state.watcher = nullptr;
    tape.may_be_timed = false;
  }
  ThreadTimer(const ThreadTimer&) = delete;
  ThreadTimer& operator=(const ThreadTimer&) = delete;
};

void stop_timing() {
  tape.timer = nullptr;
  thread_state.watcher = nullptr;
  tape.may_be_timed = !thread_has_started;
}

}  // namespace

constinit thread_local TapeState tape;

Timer* current_timer() {
  if (!thread_has_started) [[unlikely]] {
    thread_has_started = true;
    on_thread_start();
    tape.may_be_timed = tape.timer != nullptr;
  }
  return tape.timer;
}

std::shared_ptr<Timer> Timer::attach(StepListener& listener) {
  std::shared_ptr<Timer> timer;
  if (thread_has_ended) {  // in a static destructor
    timer = tape.timer != nullptr ? tape.timer->shared_from_this() : std::make_shared<Timer>();
  } else {
    thread_local ThreadTimer own;
    const bool in_use = tape.timer != nullptr || thread_state.frame != nullptr;
    if (!own.timer || !in_use) own.timer = std::make_shared<Timer>();
    timer = own.timer;
  }
  const std::lock_guard lock(timer->mutex_);
  timer->listeners_.push_back(&listener);
  tape.timer = timer.get();
  thread_state.watcher = timer.get();
  tape.may_be_timed = true;
  return timer;
}

void Timer::detach(StepListener& listener) {
  const std::lock_guard lock(mutex_);
  std::erase(listeners_, &listener);
  if (listeners_.empty() && runs_on_this_thread()) stop_timing();
}

bool Timer::runs_on_this_thread() const { return tape.timer == this; }

void Timer::begin_pass(const Origin& origin) {
  pass_ = origin;
  pass_start_ = last_switch_ - wait_ticks_;
  timeline_.divide(nullptr);
}

void Timer::end_pass() {
  pass_ticks_ += last_switch_ - wait_ticks_ - pass_start_;
  if (device_idle_ != nullptr) timeline_.divide(&device_idle_->device_nanoseconds);
  device_idle_ = nullptr;
  pass_.reset();
}

void Timer::end_backward(bool completed) {
  era_ = std::bit_width(++backward_count_);
  const std::lock_guard lock(mutex_);
  for (StepListener* listener : listeners_) listener->on_backward_end(completed);
  if (listeners_.empty() && runs_on_this_thread()) stop_timing();
}

TimerRow& Timer::add_row(const Origin& origin, const char* part) {
  if (4 * rows_.size() >= index_.size()) {
    index_ = std::vector<TimerRow*>(4 * index_.size());
    for (TimerRow& known : rows_) enter_in_index(known);
  }
  TimerRow& row = rows_.emplace_back(TimerRow{origin, part, {}, {}, {}});
  row.forward.row = row.backward.row = &row;
  enter_in_index(row);
  return row;
}

void Timer::enter_in_index(TimerRow& row) {
  size_t slot = hash(row.origin, row.part);
  while (index_[slot & (index_.size() - 1)] != nullptr) ++slot;
  index_[slot & (index_.size() - 1)] = &row;
}

void OpCall::start_timing(std::initializer_list<const Tensor*> operands) {
  Timer* timer = current_timer();
  if (timer == nullptr) return;
  TimerRow& row = timer->row(origin_);
  ++row.forward.runs;
  if (std::exchange(row.shapes_era, timer->era()) != timer->era()) {
    row.shapes.clear();
    for (const Tensor* operand : operands) {
      if (operand == nullptr || !operand->defined()) continue;
      row.shapes += (row.shapes.empty() ? "" : " ") + to_text(operand->sizes());
    }
  }
  timer_ = timer;
  interrupted_ = timer->switch_to(&row.forward);
}

void OpCall::stop_timing() noexcept { timer_->switch_to(interrupted_); }

void note_algorithm(const char* name) {
  if (tape.timer != nullptr) tape.timer->running().algorithm = name;
}

}  // namespace tapewatch::detail
