// Stands in for CUB's header of this name, which a host compiler cannot read. cub.cpp has the definitions.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace tapewatch_cub::cub {

template <class T>
struct DoubleBuffer {
  DoubleBuffer(T* current, T* alternate) : d_buffers{current, alternate} {}
  T* Current() const { return d_buffers[selector]; }
  T* Alternate() const { return d_buffers[selector ^ 1]; }

  T* d_buffers[2];
  int selector = 0;
};

struct DeviceRadixSort {
  static cudaError_t SortPairs(void* temporary, size_t& bytes, DoubleBuffer<uint64_t>& keys,
                               DoubleBuffer<int64_t>& values, int64_t count, int begin_bit, int end_bit,
                               cudaStream_t stream);
};

}  // namespace tapewatch_cub::cub
