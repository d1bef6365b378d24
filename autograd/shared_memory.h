// Note [Shared memory]
// Versions count only the library's own writes. A storage that other code can write to is marked as shared: memory
// that was borrowed, and ours once a writable Eigen map, span or DLPack tensor has been made of it. A node saves a copy
// of a shared tensor. Nodes that saved a storage before it became shared read a snapshot taken at that moment.
// data_ptr and accessor are how new tensors are filled, so they share a storage only if a node may have saved it.
#pragma once

#include "core/tensor_impl.h"

namespace tapewatch::detail {

enum class Access : uint8_t { Read, Write, LastingWrite };

// Call this before the user gets the tensor's address.
void hand_out(const TensorImpl& tensor, Access access);

// Returns the same values in memory that is not shared. The copy may be reused, so it must not be written to.
Tensor private_copy(const TensorImpl& tensor);

}  // namespace tapewatch::detail
