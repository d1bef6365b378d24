// Note [Device time]
// A device runs behind the host, so its time is read from marks in its queue. A span opens when a tally first queues
// work, and closes when the timer switches or the host starts to wait. Both marks are behind all earlier work, so a
// span holds only its own, and what other threads queue meanwhile. Inside a backward pass the gaps between spans are
// the device's idle time, and spans that follow closely share a mark. Marks are read when a step ends, so no node waits
// for the device.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>

#include "core/accelerator.h"

namespace tapewatch::detail {

class DeviceTimeline {
 public:
  DeviceTimeline() = default;
  ~DeviceTimeline();
  DeviceTimeline(const DeviceTimeline&) = delete;
  DeviceTimeline& operator=(const DeviceTimeline&) = delete;

  // Of the latest span; null before the first.
  Accelerator* device() const { return device_; }
  bool is_open() const { return open_; }

  // Totals are in nanoseconds, and grow when the marks are read. `gap` gets the time since the last mark, if not null.
  void open(Accelerator& device, uint64_t* gap, const char* name);
  void close(uint64_t& total) noexcept;
  // Outside a span: a mark on the latest device, which the next span does not share.
  void divide(uint64_t* gap) noexcept;
  // Waits for the device.
  void read_all() noexcept { read_until(1); }

 private:
  struct Entry {
    Accelerator* device;
    Accelerator::Mark mark;
    uint64_t* total;  // for the interval that ends here; may be null
  };
  void add_mark(uint64_t* total) noexcept;
  void read_until(size_t entries_left) noexcept;

  std::deque<Entry> entries_;
  Accelerator* device_ = nullptr;
  bool open_ = false;
  std::chrono::steady_clock::time_point closed_at_;
};

}  // namespace tapewatch::detail
