#include "cuda/runtime/kernel.cuh"

namespace tapewatch::detail::gpu {

cudaLaunchConfig_t prepare_launch(const StreamGuard& work, const void* entry, int64_t blocks, int threads) {
  if (blocks > INT32_MAX) fail("the tensors are too large for one kernel, at {} blocks of threads", blocks);
  if (work.meets_first(entry)) {
    // The driver loads a kernel's code when it is first asked about it.
    const DeviceSetup setup(work);
    cudaFuncAttributes attributes{};
    if (!succeeds(cudaFuncGetAttributes(&attributes, entry))) {
      work.backend().empty_cache();  // the code needs room beside our pool
      check(cudaFuncGetAttributes(&attributes, entry), "load a kernel");
    }
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(threads);
  config.stream = work.stream();
  return config;
}

}  // namespace tapewatch::detail::gpu
