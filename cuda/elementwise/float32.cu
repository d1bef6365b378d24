#include "cuda/elementwise/elementwise.cuh"

namespace tapewatch::detail::gpu {

MapLauncher float32_launcher(MapKernel kernel) { return find_launcher<float>(kernel, functors::All{}); }

}  // namespace tapewatch::detail::gpu
