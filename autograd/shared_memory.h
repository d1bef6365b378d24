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

// Returns a copy that outside code cannot write to. Other callers may get the same copy, so treat it as read-only.
Tensor private_copy(const TensorImpl& tensor);

// Detects writes that the version does not show. It is a hash of the elements' bits in row-major order, as an int64 on
// the tensor's device, so computing it does not synchronise. The CPU and devices use different hashes.
Tensor checksum(const TensorImpl& tensor);

inline bool has_checksum(const TensorImpl& tensor, const Tensor& expected) {
  return checksum(tensor).item<int64_t>() == expected.item<int64_t>();
}

// What a custom Function does outside the tape decides whether it can be differentiated twice.
// Called when the user asks for a tensor's address. Returns whether this thread is in a Function. Its kernels need the
// address only while they run, so the storage need not be marked as shared.
bool note_address_in_function(const TensorImpl& tensor, bool may_write);
// Called when the user reads a tensor's values, as with item().
void note_item_in_function(const TensorImpl& tensor);
// Called for floats that were converted from a mask or from integers. They are constants, so a forward that saves them
// can still be differentiated twice.
void note_constant_in_function(const Tensor& tensor);

}  // namespace tapewatch::detail
