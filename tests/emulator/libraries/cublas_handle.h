// The handle that the stand-ins for cuBLAS share.
#pragma once

#include <cublas_v2.h>

#include "tests/emulator/machine.h"

struct cublasContext {
  int device;
  cudaStream_t stream;
};

namespace emulator {

// Returns the handle's stream, after the checks of device and batch size that all calls share.
inline cudaStream_t stream_of(cublasHandle_t handle, int64_t batch) {
  const auto lock = lock_machine();
  if (handle->device != current_device() || handle->device != device_of(handle->stream))
    fault("cuBLAS is called on another device than that of its handle");
  if (batch < 1 || batch > 65535) fault("some versions of cuBLAS get a batch of this size wrong");
  return handle->stream;
}

}  // namespace emulator
