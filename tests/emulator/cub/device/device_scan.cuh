// Stands in for CUB's header of this name, which a host compiler cannot read. cub.cpp has the definitions.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#define CUB_VERSION 300001  // NOLINT(modernize-macro-to-enum): sort.cu tests it with #if

namespace tapewatch_cub::cub {

struct DeviceScan {
  static cudaError_t ExclusiveSum(void* temporary, size_t& bytes, const int64_t* in, int64_t* out, int64_t count,
                                  cudaStream_t stream);
};

}  // namespace tapewatch_cub::cub
