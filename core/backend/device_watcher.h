// How a back end tells the timer what the host is doing for it. See Note [Device time].
#pragma once

#include "core/frame.h"

namespace tapewatch::detail {

class Accelerator;

class DeviceWatcher {
 public:
  virtual void on_work(Accelerator& device) = 0;
  virtual void on_users_work(Accelerator& device) = 0;
  virtual void begin_wait() noexcept = 0;
  virtual void end_wait() noexcept = 0;
  // The last ends either of the others. They may nest.
  virtual void begin_setup() = 0;
  virtual void begin_allocating(size_t fresh_bytes) noexcept = 0;
  virtual void end_overhead() noexcept = 0;

 protected:
  ~DeviceWatcher() = default;
};

inline bool is_timed() { return thread_state.watcher != nullptr; }

// Before the library queues work.
inline void announce_work(Accelerator& device) {
  if (is_timed()) thread_state.watcher->on_work(device);
}

// From now until its call ends, the user's code may queue work at any time. `device` may be null.
inline void announce_users_work(Accelerator* device) {
  if (is_timed() && device != nullptr) thread_state.watcher->on_users_work(*device);
}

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

// The host waits for a device, which is nobody's cost.
using Waiting = Watched<&DeviceWatcher::begin_wait, &DeviceWatcher::end_wait>;
// Work that is done once, such as loading code or choosing an algorithm. It gets a row of its own.
using SettingUp = Watched<&DeviceWatcher::begin_setup, &DeviceWatcher::end_overhead>;
// The system maps or unmaps memory that the cache could not serve or keep. That gets a row too.
using Allocating = Watched<&DeviceWatcher::begin_allocating, &DeviceWatcher::end_overhead>;

}  // namespace tapewatch::detail
