#pragma once

#include <initializer_list>

#include "core/tensor_impl.h"

namespace tapewatch::detail {

inline void check_floating(const Tensor& x) {
  if (!is_floating(checked(x).dtype)) fail("needs floating-point tensors, got {}", x.dtype());
}

// The sizes before the last two.
inline IntArrayRef batch_of(const Tensor& x) { return x.sizes().slice(0, x.dim() - 2); }

inline Dims with_matrices(Dims batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

// For ops that do not promote: checks that the defined tensors agree in dtype and device.
// Under gradcheck a function may still hold float32 weights of its own, so there they are converted instead.
inline void unify_operands(std::initializer_list<Tensor*> operands) {
  const Tensor& first = **operands.begin();
  for (Tensor* operand : operands) {
    if (!operand->defined()) continue;
    if (thread_state.widen_floats) *operand = operand->to(widened(impl(*operand).dtype));
    check_same_device(impl(first), impl(*operand));
    if (impl(*operand).dtype != impl(first).dtype) {
      fail("the operands must have one dtype, got {} and {}; convert one with to()", first.dtype(), operand->dtype());
    }
  }
}

}  // namespace tapewatch::detail
