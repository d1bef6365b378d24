#include "cuda/elementwise/elementwise.cuh"

namespace tapewatch::detail::gpu {

ElementwiseLauncher float64_launcher(ElementwiseKernel kernel) {
  return find_launcher<double>(kernel, functors::All{});
}

}  // namespace tapewatch::detail::gpu
