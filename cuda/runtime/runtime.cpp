// Messages for the CUDA runtime's errors, exit detection, and events.
#include "cuda/runtime/runtime.h"

#include <atomic>
#include <cstdlib>

#include "core/frame.h"

namespace tapewatch::detail::gpu {
namespace {

constinit std::atomic<bool> is_exiting{false};

const char* advice_on(cudaError_t status) {
  switch (status) {
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return ". This build has no code for the device; build again with -DCMAKE_CUDA_ARCHITECTURES=native";
    case cudaErrorIllegalAddress:
    case cudaErrorMisalignedAddress:
    case cudaErrorLaunchFailure:
    case cudaErrorAssert:
      return ". An earlier kernel has crashed, and the device is unusable until the program ends; run it under "
             "compute-sanitizer to find the kernel";
    case cudaErrorLaunchTimeout:
      return ". A card that drives a display stops long kernels, and is unusable until the program ends; use smaller "
             "tensors or another card";
    case cudaErrorInitializationError: return ". A child of fork() cannot use CUDA if its parent has";
    case cudaErrorDevicesUnavailable: return ". Another process holds it; see its compute mode in nvidia-smi";
    case cudaErrorMemoryAllocation: return ". Free some tensors, or stop other programs that use the device";
    default: return "";
  }
}

}  // namespace

void fail_in_cuda(cudaError_t status, const char* action) {
  cudaGetLastError();
  fail("CUDA failed to {}: {}{}", action, cudaGetErrorString(status), advice_on(status));
}

void watch_for_exit() {
  [[maybe_unused]] static const int kRegistered = std::atexit([] { is_exiting = true; });
}

bool process_is_exiting() noexcept { return is_exiting.load(std::memory_order_relaxed); }

UniqueEvent make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return UniqueEvent(event);
}

void order_after(cudaStream_t waiting, cudaStream_t earlier, int earlier_index) {
  UniqueEvent reached;
  {
    const CurrentDevice current(earlier_index);
    reached = make_event();
    check(cudaEventRecord(reached.get(), earlier), "record an event");
  }
  check(cudaStreamWaitEvent(waiting, reached.get(), 0), "make a stream wait");
}

}  // namespace tapewatch::detail::gpu
