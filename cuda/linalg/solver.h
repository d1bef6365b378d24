// A device's cuSOLVER handle. cuSOLVER is column-major, so it sees each of our matrices as its transpose.
#pragma once

#include <cusolverDn.h>

#include "cuda/cuda_backend.h"
#include "cuda/runtime/shared_library.h"

namespace tapewatch::detail::gpu {

// The `trans` argument of getrs. It is inverted, because getrf has factored the transposes.
inline cublasOperation_t operation_for(const SolveCall& call) { return call.is_transposed ? CUBLAS_OP_N : CUBLAS_OP_T; }

void check_cusolver(cusolverStatus_t status, const char* action);

class Solver {
 public:
  explicit Solver(CudaBackend& backend);

  // These two factor one matrix at a time. `zero_pivots` and `minors` get LAPACK's info for each matrix.
  void solve_each(const StreamGuard& guard, const SolveCall& call, int* zero_pivots);
  void cholesky_each(const StreamGuard& guard, ScalarType dtype, int64_t batch, int64_t n, void* matrices, int* minors);
  // The batched routine overwrites the upper triangles too.
  void cholesky_batched(const StreamGuard& guard, int64_t batch, int64_t n, float** matrices, int* minors);
  void cholesky_batched(const StreamGuard& guard, int64_t batch, int64_t n, double** matrices, int* minors);
  void factorise(const StreamGuard& guard, const FactoriseCall& call);

 private:
  // Binds the handle to the current stream. Call this for each cuSOLVER call, as with StreamGuard::stream().
  cusolverDnHandle_t handle(const StreamGuard& guard);
  void qr(const StreamGuard& guard, const FactoriseCall& call);
  void eigh(const StreamGuard& guard, const FactoriseCall& call);
  void svd(const StreamGuard& guard, const FactoriseCall& call);

  TW_IMPORT(cusolver_library, cusolverDnCreate);
  TW_IMPORT(cusolver_library, cusolverDnCreateParams);
  TW_IMPORT(cusolver_library, cusolverDnSetStream);
  TW_IMPORT(cusolver_library, cusolverDnSgetrf_bufferSize);
  TW_IMPORT(cusolver_library, cusolverDnDgetrf_bufferSize);
  TW_IMPORT(cusolver_library, cusolverDnSgetrf);
  TW_IMPORT(cusolver_library, cusolverDnDgetrf);
  TW_IMPORT(cusolver_library, cusolverDnSgetrs);
  TW_IMPORT(cusolver_library, cusolverDnDgetrs);
  TW_IMPORT(cusolver_library, cusolverDnXpotrf_bufferSize);
  TW_IMPORT(cusolver_library, cusolverDnXpotrf);
  TW_IMPORT(cusolver_library, cusolverDnSpotrfBatched);
  TW_IMPORT(cusolver_library, cusolverDnDpotrfBatched);
  TW_IMPORT(cusolver_library, cusolverDnCreateSyevjInfo);
  TW_IMPORT(cusolver_library, cusolverDnCreateGesvdjInfo);
  TW_IMPORT(cusolver_library, cusolverDnDgeqrf_bufferSize);
  TW_IMPORT(cusolver_library, cusolverDnDgeqrf);
  TW_IMPORT(cusolver_library, cusolverDnDorgqr_bufferSize);
  TW_IMPORT(cusolver_library, cusolverDnDorgqr);
  TW_IMPORT(cusolver_library, cusolverDnDsyevd_bufferSize);
  TW_IMPORT(cusolver_library, cusolverDnDsyevd);
  TW_IMPORT(cusolver_library, cusolverDnDsyevjBatched_bufferSize);
  TW_IMPORT(cusolver_library, cusolverDnDsyevjBatched);
  TW_IMPORT(cusolver_library, cusolverDnDgesvdj_bufferSize);
  TW_IMPORT(cusolver_library, cusolverDnDgesvdj);
  TW_IMPORT(cusolver_library, cusolverDnDgesvdjBatched_bufferSize);
  TW_IMPORT(cusolver_library, cusolverDnDgesvdjBatched);

  cusolverDnHandle_t handle_ = nullptr;
  cusolverDnParams_t defaults_ = nullptr;
  syevjInfo_t eigh_defaults_ = nullptr;
  gesvdjInfo_t svd_defaults_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

}  // namespace tapewatch::detail::gpu
