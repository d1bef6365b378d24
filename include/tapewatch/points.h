// Differentiable rendering of point clouds, with PyTorch3D's conventions: +x is left, +y is up, and +z is away. The
// image's shorter side spans -1 to 1. Points are [N, P, 3] and their features [N, P, C].
#pragma once

#include <cstdint>

#include "tapewatch/tensor.h"

namespace tapewatch {

// Alpha blends front to back. Weighted divides the weighted sum by the sum of the weights, or by 1e-4 if that is more.
enum class Blend : uint8_t { Alpha, Weighted };

struct RasterOptions {
  int64_t height = 0, width = 0;
  double radius = 0.01;
  int64_t points_per_pixel = 8;
  Tensor radii = {};    // in place of `radius`; broadcasts to [N, P]
  Tensor lengths = {};  // [N]: how many of each cloud's points count
  Blend blend = Blend::Alpha;
};

// [N, H, W, K]: the nearest points that cover each pixel, by depth and then by number. Empty slots hold -1.
struct Fragments {
  Tensor idx;    // int32, n * P + p
  Tensor zbuf;   // the depth
  Tensor dists;  // the squared distance from the pixel's centre
};

// Points that are not finite or have z < 0 are skipped. On a device this waits, for the size of its lists.
Fragments rasterize_points(const Tensor& points, const RasterOptions& options, TAPEWATCH_SITE);

// Blends the features of the fragments `idx` with weights of the same shape, into [N, H, W, C]. P must be that of the
// points. On a device this waits, to check idx.
Tensor composite(const Tensor& idx, const Tensor& weights, const Tensor& features, Blend blend = Blend::Alpha,
                 TAPEWATCH_SITE);

// Both in one, with the weights 1 - dists / radius². Beside its inputs it keeps only idx for backward.
Tensor render_points(const Tensor& points, const Tensor& features, const RasterOptions& options, TAPEWATCH_SITE);

// A point p of the world is at p @ rotation + translation for the camera.
struct Pose {
  Tensor rotation, translation;  // [..., 3, 3] and [..., 3]
};

// Each is [..., 3]. Without `up`, it is +y.
Pose look_at(const Tensor& eye, const Tensor& target, const Tensor& up = {}, TAPEWATCH_SITE);

// These take points [..., P, 3]. One that is not finite stays so, and adds nothing to the camera's gradient.
Tensor to_camera(const Tensor& points, const Pose& pose, TAPEWATCH_SITE);
// Multiplies x and y by focal_length / z, which is 1 / tan(field of view / 2) / z. A point nearer than `near` gets a
// negative depth. The factors may be one number or one for each cloud.
Tensor perspective(const Tensor& points, const Tensor& focal_length, double near = 1e-4, TAPEWATCH_SITE);
Tensor perspective(const Tensor& points, double focal_length, double near = 1e-4, TAPEWATCH_SITE);
// Multiplies x and y by the scale.
Tensor orthographic(const Tensor& points, const Tensor& scale, TAPEWATCH_SITE);
Tensor orthographic(const Tensor& points, double scale, TAPEWATCH_SITE);

}  // namespace tapewatch
