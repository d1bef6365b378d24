// Errors that only a kernel can see, such as an index out of range. The kernel leaves the memory alone and writes a
// note to the host, which throws it at its next wait. Until then, only the first is kept.
#pragma once

#include <cstdint>

#include "cuda/runtime/runtime.h"

namespace tapewatch::detail::gpu {

// The pointers are the host's, to text that lives as long as the process. Kernels only pass them on.
struct DeviceErrorOrigin {
  const char *op, *file;
  int line;
  bool in_backward;
};

struct DeviceError {
  DeviceErrorOrigin origin;
  const char* cause;  // a format for the two numbers
  int64_t first, second;
  int raised;
};

// A kernel's argument, for report() in cuda/runtime/kernel.cuh.
struct DeviceErrorReporter {
  int* claimed;        // in device memory, where atomics are sure to work
  DeviceError* error;  // in pinned memory, which the host reads without a copy
  DeviceErrorOrigin origin;
};

// The device must be current for both methods.
class DeviceErrorLog {
 public:
  // For the op in progress.
  DeviceErrorReporter reporter(cudaStream_t stream);
  void throw_if_raised(cudaStream_t stream);

 private:
  int* claimed_ = nullptr;
  DeviceError* error_ = nullptr;
};

}  // namespace tapewatch::detail::gpu
