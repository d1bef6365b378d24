// From the user's indices to the positions that autograd/indices.h takes.
#pragma once

#include "autograd/record.h"

namespace tapewatch::detail {

// As int64. It must be on the device of `table`.
Tensor checked_index(const Tensor& index, const TensorImpl& table);

// positions += index * stride, where the index broadcasts and is checked against `extent`.
void add_positions(const Tensor& positions, const Tensor& index, int64_t extent, int64_t stride, bool wraps);

// [count, rank] for a bool tensor. On a device it waits for the count.
Tensor coordinates_of_true(const Tensor& mask);

// A tensor without dims counts as one of one element.
inline Dims sizes_with_a_dim(const Tensor& tensor) {
  return checked(tensor).rank() == 0 ? Dims{1} : Dims(tensor.sizes());
}

}  // namespace tapewatch::detail
