// Jacobians, Hessians, and products with a Jacobian. Each function takes either an output and an input that are already
// recorded, and retains their graph, or a function and the point to evaluate it at. An output that does not depend on
// the input gives zeros.
#pragma once

#include <functional>
#include <optional>

#include "tapewatch/tensor.h"

namespace tapewatch::autograd {

struct JacobianOptions {
  // The batch dim of both output and input. Each sample's output must depend only on its own input. One extra backward
  // pass checks that, and synchronises with a device.
  std::optional<int64_t> batch_dim{};
  // Makes the result differentiable.
  bool create_graph = false;
};

using TensorFunction = std::function<Tensor(const Tensor&)>;

// Returns [output..., input...], with one backward pass for each element of the output.
// With a batch_dim it returns [batch, output..., input...], with one pass for each element of one sample's output.
Tensor jacobian(const Tensor& output, const Tensor& input, JacobianOptions options = {}, TAPEWATCH_SITE);
Tensor jacobian(const TensorFunction& function, const Tensor& point, JacobianOptions options = {}, TAPEWATCH_SITE);

// Returns [input..., input...] for an output of one element, or [batch, input..., input...] for one element per sample.
Tensor hessian(const Tensor& output, const Tensor& input, JacobianOptions options = {}, TAPEWATCH_SITE);
Tensor hessian(const TensorFunction& function, const Tensor& point, JacobianOptions options = {}, TAPEWATCH_SITE);

// The vector-Jacobian product, in one backward pass. `vector` has the output's shape, and the result the input's.
Tensor vjp(const Tensor& output, const Tensor& input, const Tensor& vector, bool create_graph = false, TAPEWATCH_SITE);
Tensor vjp(const TensorFunction& function, const Tensor& point, const Tensor& vector, bool create_graph = false,
           TAPEWATCH_SITE);

// The Jacobian-vector product, by double backward. `vector` has the input's shape, and the result the output's.
Tensor jvp(const Tensor& output, const Tensor& input, const Tensor& vector, bool create_graph = false, TAPEWATCH_SITE);
Tensor jvp(const TensorFunction& function, const Tensor& point, const Tensor& vector, bool create_graph = false,
           TAPEWATCH_SITE);

}  // namespace tapewatch::autograd
