// Note [Expanded operands]
// An operand that a batch shares is used once, and is neither copied nor given a gradient for each sample.
// If the operand is broadcast, the batch is folded into the other operand. If it came from expand(), the op runs on its
// first slice, whose gradient is the sum that expand's backward would form. That shortcut fails if somebody reads the
// expanded tensor's own gradient, or could because of create_graph. Backward then runs the op again in full.
#pragma once

#include "autograd/regions.h"
#include "ops/recompute.h"

namespace tapewatch::detail {

// The dims that expand() has added or grown, if the tensor's gradient is summed over them or it needs none.
inline DimSet expanded_dims(const Tensor& x) {
  const DimSet repeated = impl(x).contiguous ? 0 : impl(x).layout.repeated_dims();
  Node* const node = repeated != 0 && tape.recording ? grad_fn_of(impl(x)) : nullptr;
  return node != nullptr ? repeated & summed_dims(*node) : repeated;
}

// The expanded_dims() that are batch dims, which come before the last `sample_dims`.
inline DimSet expanded_in_batch(const Tensor& x, int sample_dims = 2) {
  return expanded_dims(x) & ((1U << (x.dim() - sample_dims)) - 1);
}

// Runs `op` with operand i narrowed to its first slice along dims[i], which must be among its expanded_dims(), and
// broadcasts the result to `sizes`. Operands may be undefined.
Tensor on_first_slices(TensorList operands, ArrayRef<DimSet> dims, IntArrayRef sizes, Composite op);

template <class Op>
Tensor on_first_slice(const Tensor& x, DimSet dims, IntArrayRef sizes, const Op& op) {
  return on_first_slices(x, dims, sizes, [op](TensorList operands) { return op(operands[0]); });
}

// For two batches of matrices that broadcast to `batch`. Calls `op(shared, other)` with the dims that only `other` has
// folded into its rows (`axis` -2) or columns (-1), and unfolds them from the same axis of the result.
Tensor with_batch_folded(const Tensor& shared, const Tensor& other, IntArrayRef batch, int axis,
                         const std::function<Tensor(const Tensor& shared, const Tensor& other)>& op);

}  // namespace tapewatch::detail
