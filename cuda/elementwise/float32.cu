// Instantiates the float32 elementwise kernels.
#include "cuda/elementwise/elementwise.cuh"

namespace tapewatch::detail::gpu {

ElementwiseLauncher float32_launcher(ElementwiseKernel kernel) { return find_launcher<float>(kernel, functors::All{}); }

}  // namespace tapewatch::detail::gpu
