// How a back end tells the timer about launches, waits and one-time work. See Note [Device time].
#pragma once

#include "core/frame.h"

namespace tapewatch::detail {

class Accelerator;

class DeviceWatcher {
 public:
  // See the functions and guards below, which call these.
  virtual void on_work(Accelerator& device) = 0;
  virtual void on_users_work(Accelerator& device) = 0;
  virtual void begin_wait() noexcept = 0;
  virtual void end_wait() noexcept = 0;
  // end_overhead() closes the latest of these three. The pairs may nest.
  virtual void begin_setup() = 0;
  virtual void begin_allocating(size_t fresh_bytes) noexcept = 0;
  virtual void begin_checking(CallSite enabled_at) = 0;
  virtual void end_overhead() noexcept = 0;

 protected:
  ~DeviceWatcher() = default;
};

inline bool is_timed() { return thread_state.watcher != nullptr; }

// Call this before the library queues work on `device`.
inline void announce_work(Accelerator& device) {
  if (is_timed()) thread_state.watcher->on_work(device);
}

// Says that the user's code may queue work on `device` at any time until its call ends. `device` may be null.
inline void announce_users_work(Accelerator* device) {
  if (is_timed() && device != nullptr) thread_state.watcher->on_users_work(*device);
}

// A guard that calls kBegin and kEnd on this thread's watcher, if it has one.
template <auto kBegin, auto kEnd>
class Watched {
 public:
  template <class... Arguments>
  explicit Watched(Arguments... arguments) {
    if (watcher_ != nullptr) (watcher_->*kBegin)(arguments...);
  }
  ~Watched() {
    if (watcher_ != nullptr) (watcher_->*kEnd)();
  }
  Watched(const Watched&) = delete;
  Watched& operator=(const Watched&) = delete;

 private:
  DeviceWatcher* watcher_ = thread_state.watcher;
};

// The host waits for a device. The wait is not charged to any row as work.
using Waiting = Watched<&DeviceWatcher::begin_wait, &DeviceWatcher::end_wait>;
// Work that is done once, such as loading code or choosing an algorithm. It gets a row of its own.
using SettingUp = Watched<&DeviceWatcher::begin_setup, &DeviceWatcher::end_overhead>;
// The system maps or unmaps memory that the cache could not serve or keep. That gets a row too.
using Allocating = Watched<&DeviceWatcher::begin_allocating, &DeviceWatcher::end_overhead>;
// Anomaly mode reads a tensor. That gets a row at the line which switched the mode on.
using Checking = Watched<&DeviceWatcher::begin_checking, &DeviceWatcher::end_overhead>;

}  // namespace tapewatch::detail
