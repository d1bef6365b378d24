// What a custom function's forward or backward does behind the tape's back.
#pragma once

#include "core/tensor_impl.h"

namespace tapewatch::detail {

// False unless this thread is in one. Its kernels need the address only while they run, so the memory is not shared.
bool note_address_in_function(const TensorImpl& tensor, bool may_write);
void note_item_in_function(const TensorImpl& tensor);
// For reals that were converted from a mask or from integers. Forward may save them, and keeps its second derivative.
void note_constant_in_function(const Tensor& tensor);

}  // namespace tapewatch::detail
