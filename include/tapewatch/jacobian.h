// Jacobians, Hessians, and products with a Jacobian. Each takes an output and an input that are already on the tape,
// whose graph it keeps, or a function and the point to apply it to. What does not depend on the input gives zeros.
#pragma once

#include <functional>
#include <optional>

#include "tapewatch/tensor.h"

namespace tapewatch::autograd {

struct JacobianOptions {
  // The dim that counts samples, in both output and input. Each sample's output must depend on its own input alone.
  // One more pass checks that, and waits for a device.
  std::optional<int64_t> batch_dim{};
  // Makes the result differentiable.
  bool create_graph = false;
};

using TensorFunction = std::function<Tensor(const Tensor&)>;

// [output..., input...], by one pass for each element of the output.
// With a batch_dim it is [batch, output..., input...], by one pass for each element of one sample's output.
Tensor jacobian(const Tensor& output, const Tensor& input, JacobianOptions options = {}, TAPEWATCH_SITE);
Tensor jacobian(const TensorFunction& function, const Tensor& point, JacobianOptions options = {}, TAPEWATCH_SITE);

// [input..., input...] for an output of one element, or [batch, input..., input...] for one element a sample.
Tensor hessian(const Tensor& output, const Tensor& input, JacobianOptions options = {}, TAPEWATCH_SITE);
Tensor hessian(const TensorFunction& function, const Tensor& point, JacobianOptions options = {}, TAPEWATCH_SITE);

// `vector` has the output's shape, and the result the input's. One pass.
Tensor vjp(const Tensor& output, const Tensor& input, const Tensor& vector, bool create_graph = false, TAPEWATCH_SITE);
Tensor vjp(const TensorFunction& function, const Tensor& point, const Tensor& vector, bool create_graph = false,
           TAPEWATCH_SITE);

// `vector` has the input's shape, and the result the output's. Two passes, the second through the first.
Tensor jvp(const Tensor& output, const Tensor& input, const Tensor& vector, bool create_graph = false, TAPEWATCH_SITE);
Tensor jvp(const TensorFunction& function, const Tensor& point, const Tensor& vector, bool create_graph = false,
           TAPEWATCH_SITE);

}  // namespace tapewatch::autograd
