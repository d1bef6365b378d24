// The gradient of a piecewise linear op only compares its inputs, which the tape does not see. These put the inputs
// into its history, so that differentiating it again gives zeros and not an error.
#pragma once

#include <span>

#include "autograd/record.h"

namespace tapewatch::detail {

// The same values, with a derivative of zero by each of the inputs.
Tensor constant_in(std::span<const Edge> inputs, const Tensor& gradient);

// For the new result of an op. Its gradient will be constant_in() the inputs, of which the second may be undefined.
Tensor piecewise_linear(Tensor result, const Tensor& input, const Tensor& other_input = {});

}  // namespace tapewatch::detail
