// A convolution ties three arrays together: input, weight and output. Each pass computes one from the other two and is
// linear in both, so the gradients of any pass are the other two passes, at every order. A transposed convolution is
// the pass that computes the input.
#pragma once

#include <array>

#include "core/tensor_impl.h"

namespace tapewatch::detail::conv {

enum Role : size_t { kInput, kWeight, kOutput };
// By role. The one to compute is undefined.
using Arrays = std::array<Tensor, 3>;

struct Geometry {
  ConvShape shape;
  int axes;  // in use: the last ones of the shape's three
  bool is_transposed;
};

Dims sizes_of(Role role, const Geometry& geometry);
// The shape in which one value for each channel broadcasts.
Dims by_channel(int64_t channels, int axes);

// Whether a convolution of this tensor may run as another that costs less. Not if a candidate is forced.
bool may_rewrite(const Tensor& operand);

// Runs and records one pass. Only the output takes a bias.
Tensor convolve(Role wanted, const Geometry& geometry, Arrays arrays, const Tensor& bias = {});

}  // namespace tapewatch::detail::conv
