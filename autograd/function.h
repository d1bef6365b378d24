// Tracks what a custom Function does outside the tape, which decides whether it can be differentiated twice.
#pragma once

#include "core/tensor_impl.h"

namespace tapewatch::detail {

// Called when the user asks for a tensor's address. Returns whether this thread is in a Function. Its kernels need the
// address only while they run, so the storage need not be marked as shared.
bool note_address_in_function(const TensorImpl& tensor, bool may_write);
// Called when the user reads a tensor's values, as with item().
void note_item_in_function(const TensorImpl& tensor);
// Called for floats that were converted from a mask or from integers. They are constants, so a forward that saves them
// can still be differentiated twice.
void note_constant_in_function(const Tensor& tensor);

}  // namespace tapewatch::detail
