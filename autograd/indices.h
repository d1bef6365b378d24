// Slices picked by position, which all ops with tensors for indices come down to. Reading them and adding to them are
// each other's derivative. As in Note [Regions], the cost is that of the slices, in backward too, and
// whatever the strides of the tensor and the views that it was made by.
#pragma once

#include <algorithm>

#include "core/tensor_impl.h"

namespace tapewatch::detail {

// Sees a tensor as if it were contiguous with these lines, and picks [:, positions[i], :]. With `per_element`, each
// picked element has a position of its own along its line.
struct Indices {
  // As [outer, count, inner].
  Dims value_sizes() const {
    return {shape.outer, positions.numel() / (per_element ? std::max<int64_t>(shape.outer * shape.inner, 1) : 1),
            shape.inner};
  }

  // Whether finding where each picked element lies costs less than a pass over the whole tensor.
  bool are_sparse() const { return 8 * numel_of(value_sizes()) < shape.outer * shape.extent * shape.inner; }

  // The same elements in the same order, as picks from a flat tensor of `count` elements in which the present one lies
  // at `where`. The first gives each element a position; the second keeps slices together where it can.
  Indices flattened(const Layout& where, int64_t count) const;
  Indices remapped(const Layout& where, int64_t count) const;

  Tensor positions;  // contiguous int64, of any shape
  AxisShape shape;
  bool per_element = false;
};

// The dims from `first` to before `end` make the middle one.
inline AxisShape axis_shape(IntArrayRef sizes, int first, int end) {
  if (sizes.empty()) return {1, 1, 1};
  return {numel_of(sizes.slice(0, first)), numel_of(sizes.slice(first, end - first)), numel_of(sizes.slice(end))};
}

// positions += index * stride, where the index broadcasts and is checked against `extent`.
void ravel_index(const Tensor& positions, const Tensor& index, int64_t extent, int64_t stride, bool wraps);

Tensor take(const Tensor& x, const Indices& indices, IntArrayRef sizes);

// `values` has an element for each picked one, in any shape, and the target's dtype and device. `op` is Add or
// Replace; of several values that replace one element, the last stays.
Tensor put(Tensor base, const Indices& indices, const Tensor& values, ReduceOp op);
void put_in_place(const Tensor& target, Indices indices, Tensor values, ReduceOp op);

// Below the tape, and with any Combine.
void scatter_into(const TensorImpl& target, const Indices& indices, const Tensor& values, ReduceOp op,
                  const Tensor& is_last = {});

}  // namespace tapewatch::detail
