// The one place that puts the library's parts together. They are referred to by name, because a static link would drop
// an object that only registered itself.
#include <array>
#include <atomic>
#include <mutex>

#include "autograd/timer.h"
#include "cpu/cpu_backend.h"
#include "profile/environment.h"

namespace tapewatch {
namespace {

constexpr int kMostDevices = 64;
constinit std::array<detail::Backend*, kMostDevices> devices{};
constinit std::atomic<int> devices_added{0};

}  // namespace

int cuda::device_count() { return devices_added.load(std::memory_order_acquire); }

namespace detail {

// Never destroyed, because static tensors are freed after any destructor of ours.
Backend& host_backend() {
  static auto* const backend = new cpu::CpuBackend;
  return *backend;
}

Backend& backend_for(Device device) {
  if (device.is_cpu()) return host_backend();
  const int count = cuda::device_count();
  if (count == 0) fail("there is no device {}: this build of tapewatch has no CUDA back end; use the CPU", device);
  if (device.index() < 0 || device.index() >= count)
    fail("there is no device {}; the last is cuda:{}", device, count - 1);
  return *devices[device.index()];
}

void add_device_backend(Backend& backend) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  devices.at(cuda::device_count()) = &backend;
  devices_added.fetch_add(1, std::memory_order_release);
}

void on_thread_start() { profile_thread_if_asked(); }

}  // namespace detail
}  // namespace tapewatch
