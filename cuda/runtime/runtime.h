// Wrappers for the CUDA runtime: error checks, the current device, and events.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

namespace tapewatch::detail::gpu {

// `action` completes "CUDA failed to".
[[noreturn]] void fail_in_cuda(cudaError_t status, const char* action);

inline void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) [[unlikely]]
    fail_in_cuda(status, action);
}

// Also clears the runtime's last error, which the user's own cudaGetLastError() would otherwise find.
inline bool succeeds(cudaError_t status) noexcept {
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess;
}

// Static tensors may be freed after the CUDA runtime has shut down, when it must not be called. Call watch_for_exit()
// after the runtime has started; its atexit handler then runs first, and makes process_is_exiting() true.
void watch_for_exit();
bool process_is_exiting() noexcept;

// Makes a device current while it lives, and then restores the previous one. It ignores errors.
class CurrentDevice {
 public:
  explicit CurrentDevice(int index) noexcept {
    switched_ = succeeds(cudaGetDevice(&previous_)) && previous_ != index && succeeds(cudaSetDevice(index));
  }
  ~CurrentDevice() {
    if (switched_) succeeds(cudaSetDevice(previous_));
  }
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;

 private:
  int previous_ = 0;
  bool switched_;
};

struct DestroyEvent {
  void operator()(cudaEvent_t event) const noexcept { succeeds(cudaEventDestroy(event)); }
};
using UniqueEvent = std::unique_ptr<CUevent_st, DestroyEvent>;

// Creates an event on the current device.
UniqueEvent make_event(unsigned flags = cudaEventDisableTiming);

// Makes the stream `waiting` wait for all work queued so far on `earlier`, a stream of the device `earlier_index`.
void order_after(cudaStream_t waiting, cudaStream_t earlier, int earlier_index);

}  // namespace tapewatch::detail::gpu
