// Interpolation of signals, images and volumes, which are [batch, channels, ...].
// With `align_corners`, the ends of an axis are the centres of its first and last pixel, and otherwise their outer
// edges.
#pragma once

#include <optional>

#include "tapewatch/tensor.h"

namespace tapewatch {

namespace Interpolation {
enum : int64_t { Linear, Nearest, Bicubic };
}
namespace Padding {
enum : int64_t { Zeros, Border, Reflection };
}

// Samples x [N, C, H, W] at the points of grid [N, H', W', 2], or x [N, C, D, H, W] at those of [N, D', H', W', 3]. A
// point is (x, y) or (x, y, z), so its first coordinate is along the last dim, and the input spans -1 to 1. Bicubic is
// only for images.
Tensor grid_sampler(const Tensor& x, const Tensor& grid, int64_t mode = Interpolation::Linear,
                    int64_t padding = Padding::Zeros, bool align_corners = false, TAPEWATCH_SITE);
// The grid that applies theta [N, 2, 3] or [N, 3, 4], for a result of `size`, which is [N, C, H, W] or [N, C, D, H, W].
Tensor affine_grid_generator(const Tensor& theta, IntArrayRef size, bool align_corners = false, TAPEWATCH_SITE);

// One factor for each axis, or std::nullopt.
struct ScaleFactors : ArrayRef<double> {
  using ArrayRef::ArrayRef;
  ScaleFactors(ArrayRef<double> factors) : ArrayRef(factors) {}
  ScaleFactors(std::nullopt_t /*unused*/) {}
};

// These resize to `size`, or if that is std::nullopt by the factors. They also shrink, without antialiasing.
Tensor upsample_nearest1d(const Tensor& x, OptionalIntArrayRef size, ScaleFactors factors = {}, TAPEWATCH_SITE);
Tensor upsample_nearest2d(const Tensor& x, OptionalIntArrayRef size, ScaleFactors factors = {}, TAPEWATCH_SITE);
Tensor upsample_nearest3d(const Tensor& x, OptionalIntArrayRef size, ScaleFactors factors = {}, TAPEWATCH_SITE);
Tensor upsample_linear1d(const Tensor& x, OptionalIntArrayRef size, bool align_corners, ScaleFactors factors = {},
                         TAPEWATCH_SITE);
Tensor upsample_bilinear2d(const Tensor& x, OptionalIntArrayRef size, bool align_corners, ScaleFactors factors = {},
                           TAPEWATCH_SITE);
Tensor upsample_trilinear3d(const Tensor& x, OptionalIntArrayRef size, bool align_corners, ScaleFactors factors = {},
                            TAPEWATCH_SITE);
Tensor upsample_bicubic2d(const Tensor& x, OptionalIntArrayRef size, bool align_corners, ScaleFactors factors = {},
                          TAPEWATCH_SITE);

}  // namespace tapewatch
