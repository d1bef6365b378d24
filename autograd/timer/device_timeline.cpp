// Records and reads the events that time a device. See Note [Device time].
#include "autograd/timer/device_timeline.h"

#include <cmath>
#include <utility>

#include "autograd/timer/clock.h"

namespace tapewatch::detail {
namespace {

// About what two events cost the host. A shorter gap is not worth measuring.
constexpr uint64_t kShortGap = 5000;  // ns
// More than a driver queues, so the device has reached the oldest events by the time that they must be read.
constexpr size_t kMostEntries = 8192;
// Launches and events in a batch. Two batches fit in the driver's queue even if a library's call is several kernels,
// and one keeps the device busy while the host wakes up.
constexpr int kBatchSize = 192;

}  // namespace

DeviceTimeline::~DeviceTimeline() {
  for (const Entry& entry : entries_) entry.device->release(entry.event);
  for (const BatchEnd& batch_end : {older_, newer_}) {
    if (batch_end.device != nullptr) batch_end.device->release(batch_end.event);
  }
}

void DeviceTimeline::open(Accelerator& device, uint64_t* gap, const char* name) {
  const bool reuses_event = gap != nullptr && &device == device_ && Clock::nanoseconds() - closed_at_ < kShortGap;
  device_ = &device;
  if (!reuses_event) add_event({.total = gap});
  idle_after_wait_ = nullptr;
  device.begin_range(name);
  open_ = true;
}

void DeviceTimeline::close(Counters& counters) noexcept {
  open_ = false;
  device_->end_range();
  add_event({.total = &counters.counts[Count::DeviceNanoseconds], .span = &counters});
  closed_at_ = Clock::nanoseconds();
}

void DeviceTimeline::add_boundary(uint64_t* gap, uint64_t* lag) noexcept {
  if (device_ != nullptr) add_event({.total = gap, .lag = lag});
  closed_at_ = 0;
}

bool DeviceTimeline::note_wait(uint64_t& idle) noexcept {
  if (device_ == nullptr || idle_after_wait_ != nullptr) return false;
  idle_after_wait_ = &idle;
  return true;
}

bool DeviceTimeline::needs_room(Accelerator& device) noexcept {
  if (++calls_in_batch_ < kBatchSize) return false;
  calls_in_batch_ = 0;
  if (older_.device != nullptr) older_.device->release(older_.event);
  older_ = std::exchange(newer_, {&device, device.record_event()});
  return older_.device != nullptr && !older_.device->has_reached(older_.event);
}

void DeviceTimeline::wait_for_room() const noexcept { older_.device->wait_for(older_.event); }

void DeviceTimeline::add_event(Entry entry) noexcept {
  ++calls_in_batch_;
  if (entries_.size() >= kMostEntries) read_until(kMostEntries - 1);
  entry.idle_after_wait = idle_after_wait_;
  entry.device = device_;
  entry.event = device_->record_event();
  entry.host_time = Clock::nanoseconds();
  entry.queue_was_empty = std::exchange(queue_is_empty_, false);
  if (!if_memory_allows([&] { entries_.push_back(entry); })) device_->release(entry.event);
}

void DeviceTimeline::read_all() noexcept {
  read_until(1);
  queue_is_empty_ = !open_;
}

void DeviceTimeline::read_until(size_t entries_left) noexcept {
  for (; entries_.size() > entries_left; entries_.pop_front()) {
    const Entry &from = entries_[0], &to = entries_[1];
    const auto passed = static_cast<uint64_t>(
        from.device == to.device ? std::llround(1e6 * to.device->milliseconds_between(from.event, to.event)) : 0);
    const uint64_t begin = from.host_time + lag_, end = begin + passed;
    lag_ = to.queue_was_empty || end < to.host_time ? 0 : end - to.host_time;
    if (to.total != nullptr) *to.total += passed;
    if (to.idle_after_wait != nullptr) *to.idle_after_wait += passed;
    if (to.lag != nullptr) *to.lag += lag_;
    if (to.span != nullptr && trace_ != nullptr)
      trace_->add({trace_kind_of(*to.span), true, to.span->index, begin, end});
    from.device->release(from.event);
  }
}

}  // namespace tapewatch::detail
