// The one place that puts the library's parts together. They are referred to by name, because a static link would drop
// an object that only registered itself.
#include "autograd/timer/timer.h"
#include "core/backend/accelerator.h"
#include "cpu/cpu_backend.h"
#include "profile/profiler.h"

namespace tapewatch::detail {

// Never destroyed, because static tensors are freed after any destructor of ours.
Backend& host_backend() {
  static auto* const backend = new cpu::CpuBackend;
  return *backend;
}

namespace {
[[maybe_unused]] const Backend& backend_at_load = host_backend();  // see core/locks.cpp
}

Backend& backend_for(Device device) { return device.is_cpu() ? host_backend() : accelerator(device.index()); }

void on_thread_start() { profile_thread_if_asked(); }

}  // namespace tapewatch::detail
