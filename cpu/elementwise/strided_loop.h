// Runs an elementwise kernel on any layout. The kernel itself handles only contiguous and broadcast inputs.
#pragma once

#include "core/backend/elementwise_calls.h"
#include "core/dims.h"
#include "cpu/runtime/kernels.h"

namespace tapewatch::detail::cpu {

struct LoopOperand {
  const void* data;
  int64_t element_bytes;
};

// The first operand is the output. `is_copy` says that the kernel is the identity, so that it may be skipped.
void strided_loop(const LoopShape& shape, ArrayRef<LoopOperand> operands, ElementwiseFunction kernel, bool is_copy);

}  // namespace tapewatch::detail::cpu
