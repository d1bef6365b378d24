// The build includes this before each .cu file, so that the TW_PORTABLE functions of core/ compile for the device too.
#pragma once

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
#error "tapewatch needs a GPU of compute capability 7.5 or later"
#endif

#define TW_PORTABLE __host__ __device__ __forceinline__

// fmt 9 turns constexpr off for nvcc, and then does not compile as C++20.
#define FMT_USE_CONSTEXPR 1
