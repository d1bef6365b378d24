// Runs an elementwise kernel, which knows only contiguous arrays and repeated elements, on any layout.
#pragma once

#include "core/dims.h"
#include "cpu/runtime/kernels.h"

namespace tapewatch::detail::cpu {

struct LoopOperand {
  const void* data;
  int64_t element_bytes;
  const int64_t* strides;  // null if it is contiguous
};

// The first operand is the output. `copies`: the kernel gives its one input unchanged, so it may be left out.
void strided_loop(IntArrayRef sizes, ArrayRef<LoopOperand> operands, ElementwiseFunction kernel, bool copies);

}  // namespace tapewatch::detail::cpu
