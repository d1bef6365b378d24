// Matrix products of reals, on cuBLAS.
#include <cublas_v2.h>

#include <algorithm>
#include <array>
#include <set>

#include "cuda/kernels.h"
#include "cuda/shared_library.h"

namespace tapewatch::detail::gpu {

struct Blas {
  TW_IMPORT(cublas_library, cublasCreate_v2);
  TW_IMPORT(cublas_library, cublasSetStream_v2);
  TW_IMPORT(cublas_library, cublasGetStatusString);
  TW_IMPORT(cublas_library, cublasGemmEx_64);
  TW_IMPORT(cublas_library, cublasGemmStridedBatchedEx_64);

  explicit Blas(CudaBackend& backend) {
    if (cublasCreate_v2(&handle) == CUBLAS_STATUS_SUCCESS) return;
    backend.empty_cache();  // it allocates beside our pool
    check(cublasCreate_v2(&handle), "start");
  }

  void check(cublasStatus_t status, const char* action) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    gpu::check(cudaGetLastError(), "run cuBLAS");
    fail("cuBLAS failed to {}: {}", action, cublasGetStatusString(status));
  }

  cublasHandle_t handle = nullptr;
  cudaStream_t stream = nullptr;
  std::set<std::array<int64_t, 8>> warm_problems;
};

namespace {

// cuBLAS counts by columns, so it takes each of our matrices for its transpose, and computes out' = b' a'.
struct Factor {
  Factor(const MatrixBatch& matrices, int64_t columns)
      : operation(matrices.column_stride == 1 && matrices.row_stride >= columns ? CUBLAS_OP_N : CUBLAS_OP_T),
        leading(operation == CUBLAS_OP_N ? matrices.row_stride : matrices.column_stride) {}
  cublasOperation_t operation;
  int64_t leading;
};

template <class T>
void multiply(const Submission& work, Blas& blas, const ProductCall& call, bool tf32) {
  if (call.bias != nullptr) {
    const std::array<int64_t, 2> sizes = {call.batch * call.m, call.n}, down_the_rows = {0, 1};
    const MapLayout layout{sizes, nullptr, {down_the_rows.data()}};
    work.backend().map(
        {kMapKernel<functors::Identity>, call.dtype, sizes[0] * sizes[1], call.out, {call.bias}, 0, &layout});
  }
  if (cudaStream_t stream = work.stream(); stream != blas.stream) {
    blas.check(blas.cublasSetStream_v2(blas.handle, stream), "change its stream");
    blas.stream = stream;
  }
  const cudaDataType type = sizeof(T) == 4 ? CUDA_R_32F : CUDA_R_64F;
  const cublasComputeType_t precision = sizeof(T) == 8 ? CUBLAS_COMPUTE_64F
                                        : tf32         ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                       : CUBLAS_COMPUTE_32F;
  const T one = 1, of_old = call.bias != nullptr ? 1 : 0;
  const Factor a(call.a, call.k), b(call.b, call.n);
  constexpr int64_t kLargestBatch = 65535;  // larger ones fail in some versions
  for (int64_t first = 0; first < call.batch; first += kLargestBatch) {
    const int64_t count = std::min(kLargestBatch, call.batch - first);
    const T* left = static_cast<const T*>(call.a.data) + first * call.a.batch_stride;
    const T* right = static_cast<const T*>(call.b.data) + first * call.b.batch_stride;
    T* out = static_cast<T*>(call.out) + first * call.m * call.n;
    blas.check(count == 1 ? blas.cublasGemmEx_64(blas.handle, b.operation, a.operation, call.n, call.m, call.k, &one,
                                                 right, type, b.leading, left, type, a.leading, &of_old, out, type,
                                                 call.n, precision, CUBLAS_GEMM_DEFAULT)
                          : blas.cublasGemmStridedBatchedEx_64(
                                blas.handle, b.operation, a.operation, call.n, call.m, call.k, &one, right, type,
                                b.leading, call.b.batch_stride, left, type, a.leading, call.a.batch_stride, &of_old,
                                out, type, call.n, call.m * call.n, count, precision, CUBLAS_GEMM_DEFAULT),
               "multiply matrices");
  }
}

bool is_new(Blas& blas, const ProductCall& call, bool tf32) {
  constexpr size_t kMostRemembered = 4096;
  if (blas.warm_problems.size() >= kMostRemembered) blas.warm_problems.clear();
  return blas.warm_problems
      .insert({size_of(call.dtype), tf32 ? 1 : 0, call.batch, call.m, call.n, call.k, call.a.column_stride,
               call.b.column_stride})
      .second;
}

}  // namespace

const char* CudaBackend::product(const ProductCall& call) {
  const Submission work(*this);
  if (!is_floating(call.dtype)) {
    multiply_integers(work, call);
    return "loops";
  }
  if (blas_ == nullptr) {
    const DeviceSetup setup(work);
    blas_ = new Blas(*this);
  }
  const bool tf32 = call.dtype == kFloat32 && cuda::settings().allow_tf32;
  const auto run = [&] { visit_floating(call.dtype, [&]<class T>(T) { multiply<T>(work, *blas_, call, tf32); }); };
  // cuBLAS chooses and loads a kernel inside its first call for a shape. A rehearsal keeps that off the node's row.
  if (is_new(*blas_, call, tf32) && is_timed()) {
    const DeviceSetup setup(work);
    run();
  }
  run();
  return tf32 ? "cublas-tf32" : "cublas";
}

}  // namespace tapewatch::detail::gpu
