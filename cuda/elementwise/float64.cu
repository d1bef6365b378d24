// Instantiates the float64 elementwise kernels.
#include "cuda/elementwise/elementwise.cuh"

namespace tapewatch::detail::gpu {

ElementwiseLauncher float64_launcher(ElementwiseKernel kernel) {
  return find_launcher<double>(kernel, functors::All{});
}

}  // namespace tapewatch::detail::gpu
