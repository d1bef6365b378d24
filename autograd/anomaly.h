// Anomaly mode. Forward only marks the nodes whose results are not finite, because many such results are intended, as
// before a softmax. A pass that meets a NaN or an infinity follows the marks back to where they begin.
#pragma once

#include "autograd/node.h"

namespace tapewatch::detail {

void mark_if_not_finite(Node& node, const TensorImpl& result);

// Once the result holds its values.
inline void set_result(Node& node, size_t output, const TensorImpl& result) {
  node.outputs()[output].assign(result);
  if (tape.detects_anomalies) [[unlikely]]
    mark_if_not_finite(node, result);
}

// These throw if there is an anomaly.
void check_root(Node& root, const Tensor& seed);
void check_gradient(Node& source, const Tensor& gradient);

}  // namespace tapewatch::detail
