// The device's side of Note [Device time]: pooled events, and NVTX ranges for Nsight.
#include <nvtx3/nvToolsExt.h>

#include "core/best_effort.h"
#include "cuda/cuda_backend.h"

namespace tapewatch::detail::gpu {

Accelerator::Mark CudaBackend::mark() noexcept {
  const std::lock_guard lock(marks_mutex_);
  const CurrentDevice current(index());
  if (spare_marks_.empty()) {
    cudaEvent_t made = nullptr;
    if (!if_memory_allows([&] { spare_marks_.reserve(1); }) ||
        !succeeds(cudaEventCreateWithFlags(&made, cudaEventDefault)))
      return nullptr;
    spare_marks_.push_back(made);
  }
  cudaEvent_t event = spare_marks_.back();
  if (!succeeds(cudaEventRecord(event, stream_))) return nullptr;
  spare_marks_.pop_back();
  return event;
}

bool CudaBackend::has_reached(Mark mark) noexcept {
  return mark == nullptr || succeeds(cudaEventQuery(static_cast<cudaEvent_t>(mark)));
}

void CudaBackend::wait_for(Mark mark) noexcept { succeeds(cudaEventSynchronize(static_cast<cudaEvent_t>(mark))); }

double CudaBackend::milliseconds_between(Mark from, Mark to) noexcept {
  auto *const start = static_cast<cudaEvent_t>(from), *const end = static_cast<cudaEvent_t>(to);
  float elapsed = 0;
  const bool measured = start != nullptr && end != nullptr && succeeds(cudaEventSynchronize(end)) &&
                        succeeds(cudaEventElapsedTime(&elapsed, start, end));
  return measured && elapsed > 0 ? elapsed : 0;
}

void CudaBackend::release(Mark mark) noexcept {
  const std::lock_guard lock(marks_mutex_);
  auto* const event = static_cast<cudaEvent_t>(mark);
  if (event != nullptr && !if_memory_allows([&] { spare_marks_.push_back(event); })) DestroyEvent()(event);
}

void CudaBackend::begin_range(const char* name) noexcept { nvtxRangePushA(name); }
void CudaBackend::end_range() noexcept { nvtxRangePop(); }

}  // namespace tapewatch::detail::gpu
