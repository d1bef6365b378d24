// Pooled events for the timer, and NVTX ranges for Nsight. See Note [Device time].
#include <nvtx3/nvToolsExt.h>

#include "core/backend/device_watcher.h"
#include "cuda/cuda_backend.h"

namespace tapewatch::detail::gpu {
namespace {

// If memory has run out, it destroys the event and returns false.
bool keep(std::vector<cudaEvent_t>& spares, cudaEvent_t event) noexcept {
  try {
    spares.push_back(event);
    return true;
  } catch (const std::bad_alloc&) {
    DestroyEvent()(event);
    return false;
  }
}

}  // namespace

Accelerator::Event CudaBackend::record_event() noexcept {
  const std::lock_guard lock(events_mutex_);
  const CurrentDevice current(index());
  if (spare_events_.empty()) {
    cudaEvent_t made = nullptr;
    if (!succeeds(cudaEventCreateWithFlags(&made, cudaEventDefault)) || !keep(spare_events_, made)) return nullptr;
  }
  cudaEvent_t event = spare_events_.back();
  if (!succeeds(cudaEventRecord(event, stream_))) return nullptr;
  spare_events_.pop_back();
  return event;
}

bool CudaBackend::has_reached(Event event) noexcept {
  return event == nullptr || succeeds(cudaEventQuery(static_cast<cudaEvent_t>(event)));
}

void CudaBackend::wait_for(Event event) noexcept { succeeds(cudaEventSynchronize(static_cast<cudaEvent_t>(event))); }

double CudaBackend::milliseconds_between(Event from, Event to) noexcept {
  auto *const start = static_cast<cudaEvent_t>(from), *const end = static_cast<cudaEvent_t>(to);
  float elapsed = 0;
  const bool measured = start != nullptr && end != nullptr && succeeds(cudaEventSynchronize(end)) &&
                        succeeds(cudaEventElapsedTime(&elapsed, start, end));
  return measured && elapsed > 0 ? elapsed : 0;
}

void CudaBackend::release(Event event) noexcept {
  const std::lock_guard lock(events_mutex_);
  auto* const spare = static_cast<cudaEvent_t>(event);
  if (spare != nullptr) keep(spare_events_, spare);
}

void CudaBackend::begin_range(const char* name) noexcept { nvtxRangePushA(name); }
void CudaBackend::end_range() noexcept { nvtxRangePop(); }

}  // namespace tapewatch::detail::gpu
