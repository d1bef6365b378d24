// Initial values for parameters, with libtorch's names. Each function writes in place, without recording, and returns
// the tensor. A weight is [out, in, kernel...].
#pragma once

#include "tapewatch/tensor.h"

namespace tapewatch {

// These are scoped, so that they cannot be passed for a slope or a gain.
enum class FanMode : uint8_t { kFanIn, kFanOut };
enum class Nonlinearity : uint8_t {
  kLinear,
  kConv1D,
  kConv2D,
  kConv3D,
  kConvTranspose1D,
  kConvTranspose2D,
  kConvTranspose3D,
  kSigmoid,
  kTanh,
  kReLU,
  kLeakyReLU
};
using enum FanMode;
using enum Nonlinearity;

namespace nn::init {

// The factor by which weights must grow to keep the variance through this function.
double calculate_gain(Nonlinearity nonlinearity, double negative_slope = 0.01);

Tensor constant_(const Tensor& tensor, Scalar value, TAPEWATCH_SITE);
inline Tensor zeros_(const Tensor& tensor, TAPEWATCH_SITE) { return constant_(tensor, 0, site); }
inline Tensor ones_(const Tensor& tensor, TAPEWATCH_SITE) { return constant_(tensor, 1, site); }
Tensor eye_(const Tensor& matrix, TAPEWATCH_SITE);
Tensor uniform_(const Tensor& tensor, double low = 0, double high = 1, TAPEWATCH_SITE);
Tensor normal_(const Tensor& tensor, double mean = 0, double deviation = 1, TAPEWATCH_SITE);

// The variance is gain^2 * 2 / (fan_in + fan_out).
Tensor xavier_uniform_(const Tensor& weight, double gain = 1, TAPEWATCH_SITE);
Tensor xavier_normal_(const Tensor& weight, double gain = 1, TAPEWATCH_SITE);
// The variance is calculate_gain(nonlinearity, negative_slope)^2 / fan.
Tensor kaiming_uniform_(const Tensor& weight, double negative_slope = 0, FanMode mode = kFanIn,
                        Nonlinearity nonlinearity = kLeakyReLU, TAPEWATCH_SITE);
Tensor kaiming_normal_(const Tensor& weight, double negative_slope = 0, FanMode mode = kFanIn,
                       Nonlinearity nonlinearity = kLeakyReLU, TAPEWATCH_SITE);
// A random matrix [out, the rest] with orthonormal rows, or columns if those are fewer, times the gain.
Tensor orthogonal_(const Tensor& weight, double gain = 1, TAPEWATCH_SITE);

}  // namespace nn::init
}  // namespace tapewatch
