// Compares an op on an expanded operand with the same op on a copy of it.
#pragma once

#include "tests/support/checks.h"

namespace testing {

// Runs `op` with operand `which` expanded to `sizes`, and with a copy of that. The values must agree, and so must the
// gradients of the operands, that of the expanded tensor itself, and the second derivatives of both.
Verdict agrees_when_expanded(const std::function<Tensor(const Tensors&)>& op, const Tensors& operands, size_t which,
                             const Index& sizes, bool has_gradient = true);

}  // namespace testing
