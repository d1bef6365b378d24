// Differentiable rendering of point clouds, with PyTorch3D's conventions: +x is left, +y is up, and +z is away. The
// image's shorter side spans -1 to 1. Points are [N, P, 3] and their features [N, P, C].
#pragma once

#include <cstdint>

#include "tapewatch/tensor.h"

namespace tapewatch {

// Alpha composites front to back. Weighted divides the weighted sum by the sum of the weights, or by 1e-4 if that is
// larger.
enum class Blend : uint8_t { Alpha, Weighted };

struct RasterOptions {
  int64_t height = 0, width = 0;
  double radius = 0.01;
  int64_t points_per_pixel = 8;
  Tensor radii = {};    // per point, instead of `radius`; broadcasts to [N, P]
  Tensor lengths = {};  // [N]: the number of valid points in each cloud
  Blend blend = Blend::Alpha;
};

// The K nearest points that cover each pixel, sorted by depth and then by index. Each tensor is [N, H, W, K], and empty
// slots hold -1.
struct Fragments {
  Tensor idx;    // int32, n * P + p
  Tensor zbuf;   // the depth
  Tensor dists;  // the squared distance from the pixel's centre
};

// Skips points that are not finite or have z < 0. On a device this synchronises, to size its lists of points.
Fragments rasterize_points(const Tensor& points, const RasterOptions& options, TAPEWATCH_SITE);

// Blends the features of the points in `idx` into [N, H, W, C]. `weights` has the shape of `idx`, and `features` has
// the same P as the rasterized points. On a device this synchronises, to check idx.
Tensor composite(const Tensor& idx, const Tensor& weights, const Tensor& features, Blend blend = Blend::Alpha,
                 TAPEWATCH_SITE);

// rasterize_points and composite fused, with the weights 1 - dists / radius². Saves only its inputs and idx for
// backward.
Tensor render_points(const Tensor& points, const Tensor& features, const RasterOptions& options, TAPEWATCH_SITE);

// A camera's pose. The world point p has the camera coordinates p @ rotation + translation.
struct Pose {
  Tensor rotation, translation;  // [..., 3, 3] and [..., 3]
};

// Each argument is [..., 3]. `up` defaults to +y.
Pose look_at(const Tensor& eye, const Tensor& target, const Tensor& up = {}, TAPEWATCH_SITE);

// The functions below take points [..., P, 3]. A point that is not finite stays so, and adds nothing to the camera's
// gradient.
Tensor to_camera(const Tensor& points, const Pose& pose, TAPEWATCH_SITE);
// Multiplies x and y by focal_length / z, where focal_length is 1 / tan(field of view / 2). A point nearer than `near`
// gets a negative depth. The focal length, like the scale below, is one value or one for each cloud.
Tensor perspective(const Tensor& points, const Tensor& focal_length, double near = 1e-4, TAPEWATCH_SITE);
Tensor perspective(const Tensor& points, double focal_length, double near = 1e-4, TAPEWATCH_SITE);
// Multiplies x and y by the scale.
Tensor orthographic(const Tensor& points, const Tensor& scale, TAPEWATCH_SITE);
Tensor orthographic(const Tensor& points, double scale, TAPEWATCH_SITE);

}  // namespace tapewatch
