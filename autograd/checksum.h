// Checksums, which detect changes to a tensor's values that its version counter cannot see.
#pragma once

#include "core/tensor_impl.h"

namespace tapewatch::detail {

// A hash of the elements' bits in row-major order. It is an int64 on the tensor's device, so computing it does not
// synchronise. The CPU and devices use different hashes.
Tensor checksum(const TensorImpl& tensor);

inline bool has_checksum(const TensorImpl& tensor, const Tensor& expected) {
  return checksum(tensor).item<int64_t>() == expected.item<int64_t>();
}

}  // namespace tapewatch::detail
