// Note [Timer]
// At any moment one tally of a thread's timer is running, and switch_to() bills it what has passed since the last
// switch. No interval is counted twice or left out, so the rows are self times and add up to the wall time.
// Tallies only grow. Each Profiler listens for the ends of steps and takes differences, so several can share a timer.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "autograd/clock.h"
#include "autograd/device_timeline.h"
#include "autograd/origin.h"
#include "core/device_watcher.h"

namespace tapewatch::detail {

struct TimerRow;

struct Tally {
  uint64_t ticks = 0;  // of the host, without its waits for a device
  uint64_t runs = 0;
  uint64_t flops = 0;
  uint64_t bytes = 0;
  const char* algorithm = nullptr;
  uint64_t wait_ticks = 0;
  uint64_t device_nanoseconds = 0;  // up to the last read_device_time()
  const TimerRow* row = nullptr;
  Accelerator* users_device = nullptr;  // on which the user's code in this row may launch
  std::string range_name;               // made when it first queues work on a device
};

struct TimerRow {
  Origin origin;
  const char* part;  // null for the op as a whole
  Tally forward, backward;
  std::string shapes;
  uint64_t shapes_era = UINT64_MAX;
};

inline constexpr char kSetupOp[] = "setup";

class StepListener {
 public:
  // Called with the timer's mutex held, when an outermost backward() returns or throws.
  virtual void on_backward_end(bool completed) = 0;

 protected:
  ~StepListener() = default;
};

class Timer final : public std::enable_shared_from_this<Timer>, DeviceWatcher {
 public:
  // Starts this thread's timer if need be.
  static std::shared_ptr<Timer> attach(StepListener& listener);
  // On any thread.
  void detach(StepListener& listener);
  bool runs_on_this_thread() const;
  std::mutex& mutex() { return mutex_; }

  TimerRow& row(const Origin& origin, const char* part = nullptr) {
    for (size_t slot = hash(origin, part);; ++slot) {
      TimerRow* found = index_[slot & (index_.size() - 1)];
      if (found == nullptr) [[unlikely]]
        return add_row(origin, part);
      if (found->origin == origin && found->part == part) return *found;
    }
  }

  // Returns the tally that was running.
  Tally* switch_to(Tally* next) {
    if (timeline_.is_open()) [[unlikely]]
      timeline_.close(running_->device_nanoseconds);
    const uint64_t now = clock_.ticks();
    // Counters of two cores can differ a little, and a thread may move between them.
    const uint64_t passed = now > last_switch_ ? now - last_switch_ : 0;
    last_switch_ += passed;
    running_->ticks += passed;
    running_->flops += thread_state.flops - std::exchange(last_flops_, thread_state.flops);
    running_->bytes += thread_state.bytes - std::exchange(last_bytes_, thread_state.bytes);
    return std::exchange(running_, next);
  }
  // Hands the running interval to another tally, without reading the clock.
  void rebill(Tally* tally) { running_ = tally; }
  Tally& running() { return *running_; }

  // Right after the switches at the start and at the end of an outermost pass.
  void begin_pass(const Origin& origin);
  void end_pass();
  void end_backward(bool completed);
  // Moves on ever more seldom: after backward() 1, 2, 4 and so on. Rows note their shapes once in each era, so that
  // those of a warm-up do not stay.
  uint64_t era() const { return era_; }

  const std::deque<TimerRow>& rows() const { return rows_; }
  // Wall time of the outermost passes, without waits for a device.
  uint64_t pass_ticks() const { return pass_ticks_; }
  // Waits for the work that has been queued, and adds its time to the tallies.
  void read_device_time() { timeline_.read_all(); }
  // The one that was last given work, or null.
  const Accelerator* device() const { return timeline_.device(); }
  const Clock& clock() const { return clock_; }

 private:
  static size_t hash(const Origin& origin, const char* part) {
    const uint64_t names = reinterpret_cast<uintptr_t>(origin.op) + (reinterpret_cast<uintptr_t>(part) << 8);
    const uint64_t place = uint64_t{static_cast<uint32_t>(origin.line)} << 16 | uint64_t{origin.scope} << 36;
    return (names + place + origin.order) * 0x9E3779B97F4A7C15 >> 40;
  }
  void on_work(Accelerator& device) override;
  void on_users_work(Accelerator& device) override;
  void begin_wait() noexcept override;
  void end_wait() noexcept override;
  void begin_setup() override;
  void end_setup() noexcept override;

  void resume_users_work();

  TimerRow& add_row(const Origin& origin, const char* part);
  void enter_in_index(TimerRow& row);

  Clock clock_;
  Tally idle_;
  Tally* running_ = &idle_;
  uint64_t last_switch_ = 0, last_flops_ = 0, last_bytes_ = 0;
  uint64_t pass_ticks_ = 0, backward_count_ = 0, era_ = 0;
  uint64_t pass_start_ = 0, wait_ticks_ = 0;
  std::optional<Origin> pass_;
  Tally* device_idle_ = nullptr;  // once this pass has queued work
  Tally* before_setup_ = nullptr;
  int setup_depth_ = 0;
  DeviceTimeline timeline_;
  std::deque<TimerRow> rows_;
  std::vector<TimerRow*> index_ = std::vector<TimerRow*>(64);
  std::mutex mutex_;
  std::vector<StepListener*> listeners_;
};

// Null while no Profiler listens on this thread.
Timer* current_timer();

// Called before each thread's first op. Defined where the library's parts are put together.
void on_thread_start();

}  // namespace tapewatch::detail
