// Runs an elementwise kernel, which knows only contiguous arrays and repeated elements, on any layout.
#pragma once

#include "core/backend/elementwise_calls.h"
#include "core/dims.h"
#include "cpu/runtime/kernels.h"

namespace tapewatch::detail::cpu {

struct LoopOperand {
  const void* data;
  int64_t element_bytes;
};

// The first operand is the output. `copies`: the kernel gives its one input unchanged, so it may be left out.
void strided_loop(const LoopShape& shape, ArrayRef<LoopOperand> operands, ElementwiseFunction kernel, bool copies);

}  // namespace tapewatch::detail::cpu
