// Reference times from CUDA events and CUPTI, which are independent of our timer.
#ifdef TAPEWATCH_CUPTI_FILE
#include <cupti_activity.h>
#endif

#include <mutex>

#include "cuda/runtime/runtime.h"
#include "cuda/runtime/shared_library.h"
#include "profile/analysis/statistics.h"
#include "tests/cuda/cuda_test.h"

namespace testing {

namespace gpu = tw::detail::gpu;

double empty_event_pair_ms() {
  const gpu::UniqueEvent start = gpu::make_event(cudaEventDefault), end = gpu::make_event(cudaEventDefault);
  Values times;
  for (int pair = 0; pair < 9; ++pair) {
    spin(tw::cuda::stream(), 1);
    for (cudaEvent_t event : {start.get(), end.get()})
      REQUIRE(cudaEventRecord(event, tw::cuda::stream()) == cudaSuccess);
    tw::cuda::synchronize();
    float elapsed = 0;
    REQUIRE(cudaEventElapsedTime(&elapsed, start.get(), end.get()) == cudaSuccess);
    times.push_back(elapsed);
  }
  return tw::detail::median(times);
}

#ifdef TAPEWATCH_CUPTI_FILE
namespace {

const gpu::SharedLibrary& cupti_library() {
  static const gpu::SharedLibrary library(TAPEWATCH_CUPTI_FILE, "libcupti.so");
  return library;
}

// CUPTI may deliver its records on a thread of its own.
std::mutex traced_mutex;
Values traced_durations;

void lend_buffer(uint8_t** buffer, size_t* bytes, size_t* max_records) {
  *bytes = size_t{1} << 20;
  *buffer = new uint8_t[*bytes];
  *max_records = 0;
}

void read_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*bytes*/, size_t valid_bytes) {
  TW_IMPORT(cupti_library, cuptiActivityGetNextRecord);
  const std::lock_guard lock(traced_mutex);
  for (CUpti_Activity* record = nullptr; cuptiActivityGetNextRecord(buffer, valid_bytes, &record) == CUPTI_SUCCESS;) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    // Later versions of the record only add fields at its end.
    const auto* kernel = reinterpret_cast<const CUpti_ActivityKernel9*>(record);
    if (kernel->end > kernel->start)
      traced_durations.push_back(1e-6 * static_cast<double>(kernel->end - kernel->start));
  }
  delete[] buffer;
}

}  // namespace

std::optional<double> traced_spin_ms(double milliseconds) try {
  TW_IMPORT(cupti_library, cuptiActivityRegisterCallbacks);
  TW_IMPORT(cupti_library, cuptiActivityEnable);
  TW_IMPORT(cupti_library, cuptiActivityDisable);
  TW_IMPORT(cupti_library, cuptiActivityFlushAll);
  tw::cuda::synchronize();
  if (cuptiActivityRegisterCallbacks(lend_buffer, read_buffer) != CUPTI_SUCCESS ||
      cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) != CUPTI_SUCCESS) {
    return {};
  }
  for (int launch = 0; launch < 5; ++launch) spin(tw::cuda::stream(), milliseconds);
  tw::cuda::synchronize();
  cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  const std::lock_guard lock(traced_mutex);
  const Values durations = std::exchange(traced_durations, {});
  return durations.empty() ? std::nullopt : std::optional(tw::detail::median(durations));
} catch (const tw::Error& error) {
  WARN(error.what());
  return {};
}
#else
std::optional<double> traced_spin_ms(double /*milliseconds*/) { return {}; }
#endif

}  // namespace testing
