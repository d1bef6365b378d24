#include <stdexcept>

#include "soft_clip.h"

template <class T>
__global__ void soft_clip_kernel(const T* x, const T* gradient, T* out, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) out[i] = soft_clip_at(x, gradient, i);
}

template <class T>
void soft_clip_on_cuda(const T* x, const T* gradient, T* out, int64_t count, int device, cudaStream_t stream) {
  cudaSetDevice(device);
  if (count > 0) soft_clip_kernel<<<(count + 255) / 256, 256, 0, stream>>>(x, gradient, out, count);
  if (const cudaError_t error = cudaGetLastError()) throw std::runtime_error(cudaGetErrorString(error));
}

template void soft_clip_on_cuda(const float*, const float*, float*, int64_t, int, cudaStream_t);
template void soft_clip_on_cuda(const double*, const double*, double*, int64_t, int, cudaStream_t);
