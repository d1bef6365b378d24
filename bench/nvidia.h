// A rival that needs no framework: the heavy ops as direct calls of NVIDIA's libraries, in the form that suits them
// best and with PyTorch's precision. The other ops of a workload stay ours, so that the gradients can be compared.
#pragma once

#include <tapewatch/tapewatch.h>

#include <functional>

namespace nvidia {

// cuDNN's fastest plan by timing, with TF32. Channels come last in both operands and in the result. The stride is 1.
tapewatch::Tensor conv3d(const tapewatch::Tensor& x, const tapewatch::Tensor& w, int64_t padding);

// cuBLAS, without TF32.
tapewatch::Tensor linear(const tapewatch::Tensor& x, const tapewatch::Tensor& w);

// cuSPARSE's CSR product, with the transposed matrix for backward made beforehand.
std::function<tapewatch::Tensor()> aggregation(const tapewatch::Tensor& x, const tapewatch::Tensor& edge_index,
                                               const tapewatch::Tensor& edge_weight);

}  // namespace nvidia
