// Replaces the rest of cuda/ in a build without CUDA.
#include "core/backend/accelerator.h"

namespace tapewatch::detail {

int accelerator_count() { return 0; }

Accelerator& accelerator(int index) {
  fail(
      "there is no device {}: this build of tapewatch has no CUDA back end. Use the CPU, or install the CUDA Toolkit "
      "and cuDNN and build with -DTAPEWATCH_CUDA=ON",
      Device(kCUDA, index));
}

}  // namespace tapewatch::detail
