// A stand-in for CUPTI's records of when each kernel began and ended.
#include "tests/emulator/machine.h"

#if __has_include(<cupti_activity.h>)
#include <cupti_activity.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace emulator {
namespace {

struct Tracing {
  bool is_enabled = false;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::vector<CUpti_ActivityKernel9> records;
};

Tracing& tracing() {
  static auto* const state = new Tracing;
  return *state;
}

}  // namespace

void note_kernel(uint64_t start, uint64_t end) {
  if (!tracing().is_enabled) return;
  CUpti_ActivityKernel9& record = tracing().records.emplace_back();
  record.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  record.start = start;
  record.end = end;
}

}  // namespace emulator

using namespace emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  tracing().request = request;
  tracing().complete = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  tracing().is_enabled = kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  return tracing().is_enabled ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_KIND;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind /*kind*/) {
  tracing().is_enabled = false;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t /*flags*/) {
  for (std::vector<CUpti_ActivityKernel9>& records = tracing().records; !records.empty();) {
    uint8_t* buffer = nullptr;
    size_t bytes = 0, most = 0;
    tracing().request(&buffer, &bytes, &most);
    const size_t count = std::min(records.size(), bytes / sizeof records[0]);
    if (count == 0) fault("the buffer for CUPTI is too small");
    std::memcpy(buffer, records.data(), count * sizeof records[0]);
    tracing().complete(nullptr, 0, buffer, bytes, count * sizeof records[0]);
    records.erase(records.begin(), records.begin() + static_cast<ptrdiff_t>(count));
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid_bytes, CUpti_Activity** record) {
  uint8_t* next = *record == nullptr ? buffer : reinterpret_cast<uint8_t*>(*record) + sizeof(CUpti_ActivityKernel9);
  if (next >= buffer + valid_bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#else
void emulator::note_kernel(uint64_t /*start*/, uint64_t /*end*/) {}
#endif
