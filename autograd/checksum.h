#pragma once

#include "core/tensor_impl.h"

namespace tapewatch::detail {

// Of the elements' bits, in row-major order. It is an int64 on the tensor's device, so making it does not wait.
// Only two from the same kind of device can be compared.
Tensor checksum(const TensorImpl& tensor);

inline bool has_checksum(const TensorImpl& tensor, const Tensor& expected) {
  return checksum(tensor).item<int64_t>() == expected.item<int64_t>();
}

}  // namespace tapewatch::detail
