// The timer's table of counters, its steps and passes, and the timing of forward ops. See Note [Timer].
#include "autograd/timer/timer.h"

#include <algorithm>
#include <bit>

#include "autograd/op_call.h"

namespace tapewatch::detail {
namespace {

constinit thread_local bool thread_has_started = false;
constinit thread_local bool thread_has_ended = false;

void set_timer(Timer* timer) {
  tape.timer = timer;
  thread_state.watcher = timer;
  tape.may_be_timed = timer != nullptr;
}

// The thread keeps its timer alive, because calls in progress point into it when a Profiler dies.
struct ThreadTimer {
  std::shared_ptr<Timer> timer;

  ThreadTimer() = default;
  ~ThreadTimer() {
    thread_has_ended = true;
    if (timer) timer->end_thread();
    set_timer(nullptr);
  }
  ThreadTimer(const ThreadTimer&) = delete;
  ThreadTimer& operator=(const ThreadTimer&) = delete;
};

void stop_timing() {
  set_timer(nullptr);
  tape.may_be_timed = !thread_has_started;
}

// A hash of the operands' dtypes and shapes. Never 0, which means that none is known yet.
uint64_t hash_of(std::span<const Tensor* const> operands) {
  constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
  uint64_t hash = 0;
  for (const Tensor* operand : operands) {
    if (operand == nullptr || !operand->defined()) continue;
    hash = (hash + 1 + static_cast<uint64_t>(impl(*operand).dtype)) * kOdd;
    for (const int64_t size : impl(*operand).sizes()) hash = (std::rotl(hash, 23) + static_cast<uint64_t>(size)) * kOdd;
  }
  return hash | uint64_t{1} << 63;
}

void describe(Counters& counters, std::span<const Tensor* const> operands) {
  std::string text;
  std::optional<ScalarType> widest;
  for (const Tensor* operand : operands) {
    if (operand == nullptr || !operand->defined()) continue;
    text += (text.empty() ? "" : " ") + to_text(operand->sizes());
    // As in type promotion, a tensor without dims does not widen the others.
    if (!widest || operand->dim() > 0) widest = promote(widest.value_or(kBool), operand->dtype());
  }
  counters.shapes = std::move(text);
  counters.traits.dtype = widest;
}

}  // namespace

Timer* current_timer() {
  if (!thread_has_started) [[unlikely]] {
    thread_has_started = true;
    on_thread_start();
    tape.may_be_timed = tape.timer != nullptr;
  }
  return tape.timer;
}

void leave_thread_untimed() { thread_has_started = true; }

UntimedScope::UntimedScope(Timer* timer) : tape_((current_timer(), tape), {}), thread_state_(thread_state, {}) {
  set_timer(timer);
}

std::shared_ptr<Timer> Timer::of_this_thread() {
  if (detail::thread_has_ended)  // in a static destructor
    return tape.timer != nullptr ? tape.timer->shared_from_this() : std::make_shared<Timer>();
  thread_local ThreadTimer own;
  const bool in_use = tape.timer != nullptr || thread_state.frame != nullptr;
  if (!own.timer || !in_use) own.timer = std::make_shared<Timer>();
  return own.timer;
}

void Timer::attach(StepListener& listener) {
  listeners_.push_back(&listener);
  set_timer(this);
}

void Timer::detach(StepListener& listener) {
  const std::lock_guard lock(mutex_);
  std::erase(listeners_, &listener);
  if (listeners_.empty() && runs_on_this_thread()) stop_timing();
}

bool Timer::runs_on_this_thread() const { return tape.timer == this; }

void Timer::flush() {
  timeline_.read_all();
  if_memory_allows([&] { collect_ops(); });
  if (runs_on_this_thread()) end_logged_op();
  std::shared_ptr<const OpLog> ops;
  if (logs_visits_) ops = std::make_shared<const OpLog>(std::exchange(log_, {}));
  const TimerUpdate update{touched_, trace_, ops, std::exchange(thread_state.peak_host_bytes, 0),
                           std::exchange(thread_state.peak_device_bytes, 0)};
  for (StepListener* listener : listeners_) listener->on_flush(update);
  trace_.clear();
  if (pass_ != nullptr) return;  // the pass keeps pointers to counters, and will not touch() them again
  for (const uint32_t index : touched_) all_counters_[index].is_touched = false;
  touched_.clear();
}

void Timer::begin_step() {
  is_tracing_ = std::ranges::any_of(listeners_, &StepListener::wants_trace);
  timeline_.trace_into(is_tracing_ ? &trace_ : nullptr);
  next_record_ = Node::coming_sequence();
  std::optional<size_t> room;
  for (const StepListener* listener : listeners_) room = std::max(room, listener->room_for_ops());
  logs_visits_ = room.has_value();
  log_room_ = room.value_or(0);
  pass_watch_.begin_step();
}

void Timer::name_pass() {
  if (is_helper_) stop_helping();
  const Frame& call = *users_frame();
  Counters& pass = counters({Origin(call.op(), call.site(), tape.scope), nullptr, nullptr, Counters::Role::Pass});
  Origin line = pass.key.origin;
  line.scope = 0;
  pass_watch_.begin_pass(pass, counters({line, nullptr, nullptr, Counters::Role::Pass}));
  ++pass.counts[Count::Calls];
  pass_ = &pass;
}

void Timer::begin_pass() noexcept {
  pass_start_ = last_switch_;
  waits_before_pass_ = wait_ticks_;
  timeline_.add_boundary(nullptr, &pass_->counts[Count::QueuedNanoseconds]);
}

void Timer::end_pass(uint64_t core_nanoseconds) {
  pass_->counts[Count::CoreNanoseconds] += core_nanoseconds;
  pass_ticks_ += last_switch_ - pass_start_ - (wait_ticks_ - waits_before_pass_);
  if (device_idle_ != nullptr) timeline_.add_boundary(&device_idle_->counts[Count::DeviceNanoseconds], nullptr);
  trace({TraceEvent::Kind::Pass, false, pass_->index, pass_start_, last_switch_});
  device_idle_ = nullptr;
  pass_ = nullptr;
}

void Timer::end_backward(bool completed) noexcept {
  ++backward_count_;
  const std::lock_guard lock(mutex_);
  for (StepListener* listener : listeners_) if_memory_allows([&] { listener->on_backward_end(completed); });
  if (listeners_.empty() && runs_on_this_thread()) stop_timing();
}

void Timer::trace_interval(uint64_t passed) noexcept {
  const uint64_t first_record = std::exchange(next_record_, Node::coming_sequence());
  if (!running_->is_traced) return;
  trace({trace_kind_of(*running_), false, running_->index, last_switch_ - passed, last_switch_, running_->latest_node,
         first_record, next_record_});
}

void Timer::trace(const TraceEvent& event) noexcept {
  if (is_tracing_) trace_.add(event);
}

Counters& Timer::add_counters(const Counters::Key& key) {
  if (4 * all_counters_.size() >= index_.size()) {
    index_ = std::vector<Counters*>(4 * index_.size());
    for (Counters& known : all_counters_) enter_in_index(known);
  }
  Counters& added = all_counters_.emplace_back();
  added.key = key;
  added.index = static_cast<uint32_t>(all_counters_.size() - 1);
  added.is_traced = key.origin.op != kEngineOp;
  enter_in_index(added);
  return added;
}

void Timer::enter_in_index(Counters& counters) {
  size_t slot = hash(counters.key);
  while (index_[slot & (index_.size() - 1)] != nullptr) ++slot;
  index_[slot & (index_.size() - 1)] = &counters;
}

Counters& Timer::forward_counters(Origin& origin, std::span<const Tensor* const> operands) {
  const uint64_t shapes = hash_of(operands);
  Counters& first = counters({origin, nullptr, nullptr, Counters::Role::Forward});
  if (first.shapes_hash == shapes) [[likely]]
    return first;
  if (first.shapes_hash == 0) {
    describe(first, operands);
    first.shapes_hash = shapes;
    return first;
  }
  std::vector<uint64_t>& known = first.other_shapes;
  origin.shapes = static_cast<uint8_t>(1 + (std::ranges::find(known, shapes) - known.begin()));
  if (origin.shapes > known.size() && origin.shapes < kOtherShapes) known.push_back(shapes);
  Counters& other = counters({origin, nullptr, nullptr, Counters::Role::Forward});
  // The counters for kOtherShapes show one example. To save time, it is renewed only after backward() 1, 2, 4, ...
  const uint64_t era = origin.shapes == kOtherShapes ? std::bit_width(backward_count_) : 0;
  if (std::exchange(other.shapes_era, era) != era) describe(other, operands);
  return other;
}

[[gnu::flatten]] bool OpCall::start_timing(std::span<const Tensor* const> operands) {
  Timer* timer = current_timer();
  if (timer == nullptr) return false;
  Counters& counters = timer->forward_counters(origin_, operands);
  ++counters.counts[Count::Calls];
  if (timer->pass_watch().has_tainted()) propagate_taint(origin_.op, operands);
  timer_ = timer;
  interrupted_ = timer->switch_to(&counters);
  return timer->begin_logged_op(counters);
}

void OpCall::name_operands(std::span<const Tensor> operands) {
  if (timer_ == nullptr) return;
  std::vector<const Tensor*> listed;
  for (const Tensor& operand : operands) listed.push_back(&operand);
  origin_.shapes = 0;
  Counters& counters = timer_->forward_counters(origin_, listed);
  --timer_->running().counts[Count::Calls];
  ++counters.counts[Count::Calls];
  propagate_taint(origin_.op, listed);
  timer_->recharge(&counters);
  if (OpLog::Op* logged = timer_->logged_op()) {
    logged->counters = counters.index;
    logged->is_custom = true;
  }
  timer_->log_operands({operands.data(), operands.size()});
}

void Timer::end_op(Counters* interrupted) noexcept {
  Counters* const ended = switch_to(interrupted);
  thread_state.storage_flags = 0;
  if (thread_state.op_id != 0) [[unlikely]]
    end_logged_op();
  if (is_helper_ && if_memory_allows([&] { held_back_.push_back(ended); })) [[unlikely]]
    hand_over_ops(false);
}

[[gnu::flatten]] void OpCall::stop_timing() noexcept { timer_->end_op(interrupted_); }

void note_algorithm(const char* name) {
  if (tape.timer != nullptr) tape.timer->running().traits.algorithm = name;
}

void note_cost_model(CostModel model) {
  if (tape.timer == nullptr) return;
  CostModel& known = tape.timer->running().traits.cost_model;
  known = std::max(known, model);
}

}  // namespace tapewatch::detail
