// Note [Device time]
// A device runs behind the host, so its time is read from marks in its queue. A span opens when a tally first queues
// work, and closes when the timer switches or the host starts to wait. Both marks are behind all earlier work, so a
// span holds only its own, and what other threads queue meanwhile. Inside a backward pass the gaps between spans are
// the device's idle time, and spans that follow closely share a mark. Marks are read when a step ends, so no node waits
// for the device. How far the device is behind follows from mark to mark: by its own time between them, less the
// host's.
// A driver queues about 1,000 calls, and then blocks inside each launch, where the wait would pass for the host's work.
// So the timer keeps the queue shorter than that, with waits of its own.
#pragma once

#include <cstdint>
#include <deque>

#include "autograd/timer/counters.h"
#include "autograd/timer/trace_log.h"
#include "core/backend/accelerator.h"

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
  void close(Counters& counters) noexcept;
  // Outside a span: a mark on the latest device, which the next span does not share. `lag`, if not null, gets how long
  // the device took to reach it.
  void add_boundary(uint64_t* gap, uint64_t* lag) noexcept;
  // The host has waited. `idle` gets the gap until the next span. False if an earlier wait has that already.
  bool note_wait(uint64_t& idle) noexcept;
  // Counts a call that is about to be queued. If true, the queue is long, and wait_for_room() must come first.
  bool needs_room(Accelerator& device) noexcept;
  void wait_for_room() const noexcept;
  // Waits for the device.
  void read_all() noexcept;
  // For the spans that are read from now on; may be null.
  void trace_into(TraceLog* log) { trace_ = log; }

 private:
  struct Entry {
    // For the interval that ends here; any may be null.
    uint64_t* total = nullptr;
    const Counters* span = nullptr;
    uint64_t *lag = nullptr, *idle_after_wait = nullptr;
    Accelerator* device = nullptr;
    Accelerator::Event event = nullptr;
    uint64_t host_time = 0;
    bool queue_was_empty = false;
  };
  struct BatchEnd {
    Accelerator* device = nullptr;
    Accelerator::Event event = nullptr;
  };
  void add_event(Entry entry) noexcept;
  void read_until(size_t entries_left) noexcept;

  std::deque<Entry> entries_;
  // The latest two of the marks that divide the queue into batches of calls.
  BatchEnd older_, newer_;
  int calls_in_batch_ = 0;
  Accelerator* device_ = nullptr;
  bool open_ = false, queue_is_empty_ = false;
  uint64_t closed_at_ = 0;
  uint64_t lag_ = 0;  // at the oldest entry
  uint64_t* idle_after_wait_ = nullptr;
  TraceLog* trace_ = nullptr;
};

}  // namespace tapewatch::detail
