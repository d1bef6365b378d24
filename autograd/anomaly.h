// Anomaly mode. Forward only marks the nodes whose results are not finite, because many such results are intended, as
// before a softmax. A backward pass that meets a NaN or an infinity blames the earliest marked node that led to it.
#pragma once

#include "autograd/node.h"

namespace tapewatch::detail {

void mark_if_not_finite(Node& node, const TensorImpl& result);

// Records the shape of a node's result. Call it after the kernel, because anomaly mode reads the values.
inline void set_result(Node& node, size_t output, const TensorImpl& result) {
  node.outputs()[output].assign(result);
  if (tape.detects_anomalies) [[unlikely]]
    mark_if_not_finite(node, result);
}

// These throw if the seed of `root`, or a gradient that `source` has computed, is not finite, or if `root` is marked.
void check_root(Node& root, const Tensor& seed);
void check_gradient(Node& source, const Tensor& gradient);

}  // namespace tapewatch::detail
