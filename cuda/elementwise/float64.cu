#include "cuda/elementwise/elementwise.cuh"

namespace tapewatch::detail::gpu {

MapLauncher float64_launcher(MapKernel kernel) { return find_launcher<double>(kernel, functors::All{}); }

}  // namespace tapewatch::detail::gpu
