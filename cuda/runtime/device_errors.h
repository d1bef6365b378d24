// Errors that only a kernel can detect, such as an index out of range. The kernel skips the bad access and writes a
// record to pinned memory, and the host throws at its next synchronisation. Only the first error until then is kept.
#pragma once

#include <cstdint>

#include "cuda/runtime/runtime.h"

namespace tapewatch::detail::gpu {

// The op that launched a kernel. The strings are in host memory and are never freed; kernels only copy the pointers.
struct DeviceErrorOrigin {
  const char *op, *file;
  int line;
  bool in_backward;
};

struct DeviceError {
  DeviceErrorOrigin origin;
  const char* cause;  // a format string for `first` and `second`
  int64_t first, second;
  int raised;
};

// A kernel's argument, for report() in cuda/runtime/kernel.cuh.
struct DeviceErrorReporter {
  int* claimed;        // set by the first thread to report; in device memory, where atomics always work
  DeviceError* error;  // in pinned memory, which the host reads without a copy
  DeviceErrorOrigin origin;
};

// Owns a device's error record. The device must be current for both methods.
class DeviceErrorLog {
 public:
  // Returns a reporter that attributes errors to the current op.
  DeviceErrorReporter reporter(cudaStream_t stream);
  void throw_if_raised(cudaStream_t stream);

 private:
  int* claimed_ = nullptr;
  DeviceError* error_ = nullptr;
};

}  // namespace tapewatch::detail::gpu
