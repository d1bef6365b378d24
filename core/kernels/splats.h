// Note [Splats]
// The arithmetic of point rendering, which all back ends share. A splat is a point drawn as a disc.
// Each tile of the image gets an exact list of the points whose bounding boxes meet it, sorted by depth. A pixel keeps
// the first K points that cover it, its fragments, so keeping one is only an append. Compositing and its gradient need
// only the fragments' point indices, and recompute the weights.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/backend/backend.h"
#include "core/kernels/portable.h"

namespace tapewatch::detail {

// The pixels from `top` to before `bottom`, and from `left` to before `right`.
struct PixelBox {
  TW_PORTABLE bool is_empty() const { return top >= bottom || left >= right; }
  // The range of tiles that the box meets. The box must not be empty.
  TW_PORTABLE PixelBox in_tiles(int tile_height, int tile_width) const {
    return {top / tile_height, (bottom - 1) / tile_height + 1, left / tile_width, (right - 1) / tile_width + 1};
  }
  TW_PORTABLE int64_t area() const { return is_empty() ? 0 : int64_t{bottom - top} * (right - left); }

  int top, bottom, left, right;
};

inline constexpr double kMinTotalWeight = 1e-4;

template <class T>
struct Splat {
  TW_PORTABLE T squared_distance(T column_x, T row_y) const {
    return (x - column_x) * (x - column_x) + (y - row_y) * (y - row_y);
  }
  TW_PORTABLE bool covers(T column_x, T row_y) const { return squared_distance(column_x, row_y) < radius * radius; }
  TW_PORTABLE T alpha_at(T column_x, T row_y) const {
    return 1 - squared_distance(column_x, row_y) / (radius * radius);
  }

  // Backward of alpha_at(): given the gradient of alpha at a pixel, adds to the gradients of x, y and the radius.
  template <class Total>
  TW_PORTABLE void add_gradient(T gradient, T column_x, T row_y, Total& grad_x, Total& grad_y,
                                Total& grad_radius) const {
    const T inverse = 1 / radius, dx = (x - column_x) * inverse, dy = (y - row_y) * inverse,
            factor = 2 * gradient * inverse;
    grad_x -= factor * dx;
    grad_y -= factor * dy;
    grad_radius += factor * (dx * dx + dy * dy);
  }

  T x, y, radius;
};

template <class T>
struct Splats : RasterCall {
  // The bits of a depth. For depths that are not negative, they sort as the floats do.
  using DepthKey = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

  TW_PORTABLE const T* position(int64_t point) const { return static_cast<const T*>(points) + 3 * point; }
  TW_PORTABLE const T* features_of(int64_t point) const { return static_cast<const T*>(features) + point * channels; }
  TW_PORTABLE T* pixel_at(int64_t pixel) const { return static_cast<T*>(image) + pixel * channels; }
  TW_PORTABLE T x_of(int64_t column) const { return static_cast<const T*>(xs)[column]; }
  TW_PORTABLE T y_of(int64_t row) const { return static_cast<const T*>(ys)[row]; }
  TW_PORTABLE int64_t length_of(int64_t cloud) const { return lengths != nullptr ? lengths[cloud] : points_per_cloud; }
  TW_PORTABLE Splat<T> splat(int64_t point) const {
    return {position(point)[0], position(point)[1],
            radii != nullptr ? static_cast<const T*>(radii)[point] : static_cast<T>(radius)};
  }

  TW_PORTABLE DepthKey depth_key(int64_t point) const {
    DepthKey bits;
    memcpy(&bits, position(point) + 2, sizeof bits);
    return bits << 1 >> 1;  // -0 is 0
  }

  // A bounding box of the pixels that the point covers. Empty if the point is behind the camera or not finite.
  TW_PORTABLE PixelBox box(int64_t point) const {
    const Splat<T> disc = splat(point);
    const T z = position(point)[2];
    // x * 0 is zero only if x is finite.
    if (!(z >= 0 && disc.x * 0 + disc.y * 0 + z * 0 == 0)) return {};
    PixelBox found;
    pixel_range(disc.y, disc.radius, height, found.top, found.bottom);
    pixel_range(disc.x, disc.radius, width, found.left, found.right);
    return found;
  }

  // Composites kCount channels of one pixel, starting at `channel`.
  template <int kCount>
  TW_PORTABLE void blend(int64_t pixel, T x, T y, int64_t channel) const {
    const int32_t* const fragments = idx + pixel * slots;
    T sums[kCount] = {}, transmittance = 1, total = 0;
    for (int64_t k = 0; k < slots && fragments[k] >= 0; ++k) {
      const T alpha = splat(fragments[k]).alpha_at(x, y), weight = is_weighted ? alpha : alpha * transmittance;
      const T* const values = features_of(fragments[k]) + channel;
      for (int c = 0; c < kCount; ++c) sums[c] += weight * values[c];
      transmittance *= 1 - alpha;
      total += alpha;
    }
    const T scale = is_weighted ? 1 / clamped_total(total) : 1;
    for (int c = 0; c < kCount; ++c) pixel_at(pixel)[channel + c] = sums[c] * scale;
  }

  // Backward of compositing one pixel. For each fragment, finds the weight of its features and the gradient of its
  // alpha. Returns the number of fragments. Never divides by 1 - alpha, which may be 0.
  template <int kChannels = 0>
  TW_PORTABLE int64_t differentiate(int64_t pixel, T x, T y, T* weights, T* gradients) const {
    const int32_t* const fragments = idx + pixel * slots;
    const auto dot_with_gradient = [&](int64_t k) {
      T sum = 0;
      for (int64_t c = 0; c < (kChannels > 0 ? kChannels : channels); ++c)
        sum += pixel_at(pixel)[c] * features_of(fragments[k])[c];
      return sum;
    };
    int64_t count = 0;
    if (is_weighted) {
      T total = 0, blended = 0;
      for (; count < slots && fragments[count] >= 0; ++count) {
        total += weights[count] = splat(fragments[count]).alpha_at(x, y);
        blended += weights[count] * (gradients[count] = dot_with_gradient(count));
      }
      const T divisor = clamped_total(total), mean = total == divisor ? blended / divisor : 0;
      for (int64_t k = 0; k < count; ++k) {
        weights[k] /= divisor;
        gradients[k] = (gradients[k] - mean) / divisor;
      }
      return count;
    }
    // The first loop stores each fragment's transmittance in `weights`, and its alpha in `gradients`.
    for (T transmittance = 1; count < slots && fragments[count] >= 0; ++count) {
      weights[count] = transmittance;
      transmittance *= 1 - (gradients[count] = splat(fragments[count]).alpha_at(x, y));
    }
    T behind = 0;
    for (int64_t k = count - 1; k >= 0; --k) {
      const T transmittance = weights[k], alpha = gradients[k], difference = dot_with_gradient(k) - behind;
      weights[k] = alpha * transmittance;
      gradients[k] = transmittance * difference;
      behind += alpha * difference;
    }
    return count;
  }

 private:
  TW_PORTABLE static T clamped_total(T total) {
    return total > static_cast<T>(kMinTotalWeight) ? total : static_cast<T>(kMinTotalWeight);
  }

  // The pixels [first, end) that a disc can cover along one side of the image, widened by more than the rounding error.
  // A radius that overflows gives NaN, which selects the whole side.
  TW_PORTABLE void pixel_range(T centre, T half_extent, int size, int& first, int& end) const {
    constexpr T kRounding = sizeof(T) == 4 ? 0x1p-20 : 0x1p-49;
    const T scale = static_cast<T>(height < width ? height : width) / 2, side = static_cast<T>(size);
    const T distance = centre < 0 ? -centre : centre;
    first = end = 0;
    if (distance * (1 - kRounding) > half_extent + side / scale) return;  // off the image; the rest could overflow
    const T after_centre = (side + 1) / 2 - scale * centre;
    const T half = scale * half_extent + kRounding * (side + scale * (distance + half_extent));
    const T low = after_centre - half, high = after_centre + half;
    const T from = low > 0 ? low : 0, to = high < side ? high : side;
    first = static_cast<int>(from < side ? from : side);
    end = static_cast<int>(to > 0 ? to : 0);
  }
};

}  // namespace tapewatch::detail
