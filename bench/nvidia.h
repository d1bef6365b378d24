// A baseline that needs no framework. It runs the heavy ops as direct calls of NVIDIA's libraries, in their preferred
// layouts and with PyTorch's default precision. A workload's other ops stay ours, so that gradients can be compared.
#pragma once

#include <tapewatch/tapewatch.h>

#include <functional>

namespace nvidia {

// cuDNN's fastest plan by timing, with TF32. Channels come last in both operands and in the result. The stride is 1.
tapewatch::Tensor conv3d(const tapewatch::Tensor& x, const tapewatch::Tensor& w, int64_t padding);

// cuBLAS, without TF32.
tapewatch::Tensor linear(const tapewatch::Tensor& x, const tapewatch::Tensor& w);

// cuSPARSE's CSR SpMM. The transposed matrix for backward is built beforehand.
std::function<tapewatch::Tensor()> aggregation(const tapewatch::Tensor& x, const tapewatch::Tensor& edge_index,
                                               const tapewatch::Tensor& edge_weight);

}  // namespace nvidia
