// A device's handle on cuBLAS, with the functions that we call.
#pragma once

#include <cublas_v2.h>

#include <array>
#include <set>

#include "cuda/cuda_backend.h"
#include "cuda/shared_library.h"

namespace tapewatch::detail::gpu {

struct Blas {
  TW_IMPORT(cublas_library, cublasCreate_v2);
  TW_IMPORT(cublas_library, cublasSetStream_v2);
  TW_IMPORT(cublas_library, cublasGetStatusString);
  TW_IMPORT(cublas_library, cublasGemmEx_64);
  TW_IMPORT(cublas_library, cublasGemmStridedBatchedEx_64);
  TW_IMPORT(cublas_library, cublasSgetrfBatched);
  TW_IMPORT(cublas_library, cublasDgetrfBatched);
  TW_IMPORT(cublas_library, cublasSgetrsBatched);
  TW_IMPORT(cublas_library, cublasDgetrsBatched);

  static constexpr int64_t kLargestBatch = 65535;  // larger ones fail in some versions

  explicit Blas(CudaBackend& backend);
  // Ask for it anew for each call, as for Submission::stream().
  cublasHandle_t handle(const Submission& work);
  void check(cublasStatus_t status, const char* action) const;

  // cuBLAS chooses and loads a kernel inside its first call for a problem. So while the timer runs, a new problem is
  // rehearsed as set-up.
  using Problem = std::array<int64_t, 8>;
  bool needs_rehearsal(const Problem& problem);

 private:
  cublasHandle_t handle_ = nullptr;
  cudaStream_t stream_ = nullptr;
  std::set<Problem> known_problems_;
};

}  // namespace tapewatch::detail::gpu
