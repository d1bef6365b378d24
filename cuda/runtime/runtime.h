// Calling the CUDA runtime: its errors, the current device, and handles that free themselves.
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

// The runtime remembers a failure, where the user's own cudaGetLastError() would find it. This clears it.
inline bool succeeds(cudaError_t status) noexcept {
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess;
}

// The runtime must not be called once it has been unloaded, but static tensors are freed as late as that.
// watch_for_exit() is called after the runtime has started, so that has_ended() turns true before it goes.
void watch_for_exit();
bool process_is_exiting() noexcept;

// Makes a device current, and then puts back the user's choice.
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

// On the current device.
UniqueEvent make_event(unsigned flags = cudaEventDisableTiming);

// Work that is queued on `waiting` from now on starts after all that is now on `earlier`, which is on the device
// `earlier_index`.
void order_after(cudaStream_t waiting, cudaStream_t earlier, int earlier_index);

}  // namespace tapewatch::detail::gpu
