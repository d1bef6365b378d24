// User-written kernels that do not depend on tapewatch: y = x / sqrt(1 + x^2), and its gradient.
#pragma once

#include <cmath>
#include <cstdint>

#ifndef __CUDACC__
#define __host__
#define __device__
#endif

// Element i of the output if `gradient` is null, and otherwise of the input's gradient.
template <class T>
__host__ __device__ T soft_clip_at(const T* x, const T* gradient, int64_t i) {
  const T scale = 1 / std::sqrt(1 + x[i] * x[i]);
  return gradient == nullptr ? x[i] * scale : gradient[i] * scale * scale * scale;
}

template <class T>
void soft_clip_on_cpu(const T* x, const T* gradient, T* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) out[i] = soft_clip_at(x, gradient, i);
}

// Instantiated for float and double in soft_clip.cu.
template <class T>
void soft_clip_on_cuda(const T* x, const T* gradient, T* out, int64_t count, int device, struct CUstream_st* stream);
