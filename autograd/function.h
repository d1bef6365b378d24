// How an IValue reaches a tensor of saved_data, which has moved to the Function's node.
#pragma once

#include "tapewatch/function.h"

namespace tapewatch::detail {

// Call this in the context's own backward. The reference is valid until that returns.
const Tensor& unpack_saved(const autograd::AutogradContext* context, size_t slot);

}  // namespace tapewatch::detail
