#include "cuda/runtime.h"

#include "core/frame.h"

namespace tapewatch::detail::gpu {
namespace {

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
    case cudaErrorMemoryAllocation: return ". Free some tensors, or stop other programs that use the device";
    default: return "";
  }
}

}  // namespace

void fail_in_cuda(cudaError_t status, const char* action) {
  cudaGetLastError();
  fail("CUDA failed to {}: {}{}", action, cudaGetErrorString(status), advice_on(status));
}

Event make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return Event(event);
}

void order_after(cudaStream_t waiting, cudaStream_t earlier, int earlier_index) {
  Event reached;
  {
    const CurrentDevice current(earlier_index);
    reached = make_event();
    check(cudaEventRecord(reached.get(), earlier), "record an event");
  }
  check(cudaStreamWaitEvent(waiting, reached.get(), 0), "make a stream wait");
}

}  // namespace tapewatch::detail::gpu
