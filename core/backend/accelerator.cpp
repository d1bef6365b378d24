// The public functions of tapewatch::cuda.
#include "core/backend/accelerator.h"

#include "core/backend/device_watcher.h"
#include "core/locks.h"

namespace tapewatch::cuda {

using namespace detail;

namespace {

Accelerator& device_at(int index) { return accelerator(Device(kCUDA, index).index()); }

// Never destroyed: a static destructor may still compute.
Settings& current_settings() {
  static auto* const settings = new Settings;
  return *settings;
}

}  // namespace

int device_count() { return accelerator_count(); }
bool is_available() { return device_count() > 0; }

std::string device_name(int index, CallSite site) {
  const Frame frame("cuda::device_name", site);
  return device_at(index).hardware();
}

void synchronize(int index, CallSite site) {
  const Frame frame("cuda::synchronize", site);
  device_at(index).synchronize();
}

Stream stream(int index, CallSite site) {
  const Frame frame("cuda::stream", site);
  Accelerator& device = device_at(index);
  announce_users_work(&device);
  return device.stream();
}

void set_stream(Stream replacement, int index, CallSite site) {
  const Frame frame("cuda::set_stream", site);
  device_at(index).set_stream(replacement);
}

MemoryStats memory_stats(int index, CallSite site) {
  const Frame frame("cuda::memory_stats", site);
  return device_at(index).memory_stats();
}

void reset_peak_memory(int index, CallSite site) {
  const Frame frame("cuda::reset_peak_memory", site);
  device_at(index).reset_peak_memory();
}

void empty_cache(int index, CallSite site) {
  const Frame frame("cuda::empty_cache", site);
  device_at(index).empty_cache();
}

Settings settings() {
  const std::lock_guard lock(mutex_of(Lock::Settings));
  return current_settings();
}

void set_settings(const Settings& settings, CallSite site) {
  const Frame frame("cuda::set_settings", site);
  if (settings.workspace_bytes < -1)
    fail("workspace_bytes must be a size, or -1 for an eighth of the device's memory, got {}",
         settings.workspace_bytes);
  for (const std::string& name : {settings.conv_forward, settings.conv_input_gradient, settings.conv_weight_gradient}) {
    if (name.empty() || name == "direct" || name == "depthwise" || name == "cudnn" || name.starts_with("cudnn:"))
      continue;
    fail(R"("{}" is not a convolution candidate; use "direct", "depthwise", "cudnn", or a plan such as "cudnn:23")",
         printable(name));
  }
  const std::lock_guard lock(mutex_of(Lock::Settings));
  current_settings() = settings;
}

}  // namespace tapewatch::cuda
