#include "cuda/gemm/blas.h"

namespace tapewatch::detail::gpu {

Blas& StreamGuard::blas() const {
  if (backend_.blas_ == nullptr) {
    const DeviceSetup setup(*this);
    backend_.blas_ = new Blas(backend_);
  }
  return *backend_.blas_;
}

Blas::Blas(CudaBackend& backend) {
  if (cublasCreate_v2(&handle_) == CUBLAS_STATUS_SUCCESS) return;
  backend.empty_cache();  // it allocates beside our pool
  check(cublasCreate_v2(&handle_), "start");
}

cublasHandle_t Blas::handle(const StreamGuard& work) {
  if (cudaStream_t stream = work.stream(); stream != stream_) {
    check(cublasSetStream_v2(handle_, stream), "change its stream");
    stream_ = stream;
  }
  return handle_;
}

void Blas::check(cublasStatus_t status, const char* action) const {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("cuBLAS failed to {}: {}", action, cublasGetStatusString(status));
}

}  // namespace tapewatch::detail::gpu
