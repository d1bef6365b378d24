#include "autograd/device_timeline.h"

#include <cmath>

namespace tapewatch::detail {
namespace {

// About what two marks cost the host. A shorter gap is not worth measuring apart.
constexpr std::chrono::microseconds kShortGap{5};
// More than a driver queues, so the oldest marks have been reached when room is needed.
constexpr size_t kMostEntries = 8192;

}  // namespace

DeviceTimeline::~DeviceTimeline() {
  for (const Entry& entry : entries_) entry.device->release(entry.mark);
}

void DeviceTimeline::open(Accelerator& device, uint64_t* gap, const char* name) {
  const bool shares_mark =
      gap != nullptr && &device == device_ && std::chrono::steady_clock::now() - closed_at_ < kShortGap;
  device_ = &device;
  if (!shares_mark) add_mark(gap);
  device.begin_range(name);
  open_ = true;
}

void DeviceTimeline::close(uint64_t& total) noexcept {
  open_ = false;
  device_->end_range();
  add_mark(&total);
  closed_at_ = std::chrono::steady_clock::now();
}

void DeviceTimeline::divide(uint64_t* gap) noexcept {
  if (device_ != nullptr) add_mark(gap);
  closed_at_ = {};
}

void DeviceTimeline::add_mark(uint64_t* total) noexcept {
  if (entries_.size() >= kMostEntries) read_until(kMostEntries - 1);
  entries_.push_back({device_, device_->mark(), total});
}

void DeviceTimeline::read_until(size_t entries_left) noexcept {
  for (; entries_.size() > entries_left; entries_.pop_front()) {
    const Entry &from = entries_[0], &to = entries_[1];
    if (to.total != nullptr && from.device == to.device)
      *to.total += std::llround(1e6 * to.device->milliseconds_between(from.mark, to.mark));
    from.device->release(from.mark);
  }
}

}  // namespace tapewatch::detail
