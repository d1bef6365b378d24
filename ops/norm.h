// What batch, layer and group normalisation come down to.
#pragma once

#include "core/backend/reduce_calls.h"
#include "tapewatch/tensor.h"

namespace tapewatch::detail {

struct Normalised {
  Tensor result;
  Tensor mean, variance;  // not recorded, and only for across the batch
};

// (x - mean) / sqrt(variance + eps) * gain + offset. The tensors have the elements that the shape says, in any dims,
// and one dtype and device. The last two may be undefined.
Normalised norm_forward(const Tensor& x, NormShape shape, const Tensor& weight, const Tensor& bias, double eps);

}  // namespace tapewatch::detail
