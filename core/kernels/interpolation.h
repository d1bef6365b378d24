// The taps and weights of grid sampling and of resizing, for one thread of any back end.
#pragma once

#include <cmath>

#include "core/backend/sampling_calls.h"

namespace tapewatch::detail {

// The weight of a tap, or its derivative of that order, at the fraction t of a pixel. There are 1, 2 or 4 taps.
template <int kTaps, class T>
TW_PORTABLE T tap_weight(int tap, T t, int order) {
  if constexpr (kTaps == 1) return order == 0 ? 1 : 0;
  if constexpr (kTaps == 2) return order == 0 ? (tap == 0 ? 1 - t : t) : order == 1 ? 2 * tap - 1 : 0;
  // Keys's cubic convolution with a = -0.75, as a polynomial in the distance to the nearer or the farther neighbour.
  const bool is_near = tap == 1 || tap == 2;
  const T sign = tap < 2 ? 1 : -1, d = tap < 2 ? t : 1 - t;
  T c3 = is_near ? 1.25 : -0.75, c2 = is_near ? -2.25 : 1.5, c1 = is_near ? 0 : -0.75, c0 = is_near ? 1 : 0;
  for (int i = 0; i < order; ++i) c0 = sign * c1, c1 = 2 * sign * c2, c2 = 3 * sign * c3, c3 = 0;
  return ((c3 * d + c2) * d + c1) * d + c0;
}

// The inputs [first, end) that one output of a ResampleCall reads. Both bounds ascend with the output.
template <class T>
struct ResampleWindow {
  TW_PORTABLE ResampleWindow(const ResampleCall& call, int64_t i) {
    const int64_t extent = call.shape.extent;
    const auto clamped = [&](int64_t j) { return j < 0 ? 0 : j < extent ? j : extent - 1; };
    const double position = call.scale * static_cast<double>(i) + call.shift, whole = std::floor(position);
    if (call.filter == Filter::Area) {
      first = i * extent / call.size;
      end = ((i + 1) * extent + call.size - 1) / call.size;
      for (T& weight : weights) weight = 1 / static_cast<T>(end - first);
    } else if (call.filter == Filter::Nearest) {
      // libtorch rounds to float. That decides some ties, but on a long axis it would skip elements.
      first = clamped(
          static_cast<int64_t>(extent < 1 << 16 ? static_cast<float>(i) * static_cast<float>(call.scale) : whole));
      end = first + 1;
      weights[0] = 1;
    } else {
      const int taps = call.filter == Filter::Cubic ? 4 : 2;
      const int64_t start = static_cast<int64_t>(whole) + 1 - taps / 2;
      first = clamped(start);
      end = clamped(start + taps - 1) + 1;
      for (int tap = 0; tap < taps; ++tap) {
        const double weight =
            taps == 4 ? tap_weight<4>(tap, position - whole, 0) : tap_weight<2>(tap, position - whole, 0);
        for (int k = 0; k < 4; ++k) weights[k] += first + k == clamped(start + tap) ? static_cast<T>(weight) : 0;
      }
    }
  }
  TW_PORTABLE T weight_of(int64_t input) const { return weights[input - first < 3 ? input - first : 3]; }

  int64_t first, end;
  T weights[4] = {};
};

// The pixels that one point of a grid reads, with kTaps of them along each axis. With kIsInside, the point must pass
// is_inside(), and nothing is checked.
template <class T, int kAxes, int kTaps, bool kIsInside = false>
class Stencil {
 public:
  static constexpr int kCorners = kTaps * kTaps * (kAxes == 3 ? kTaps : 1);
  using Inside = Stencil<T, kAxes, kTaps, true>;

  TW_PORTABLE static bool is_inside(const GridShape& shape, const T* point) {
    bool result = kTaps > 1;
    TW_UNROLLED (axis, kAxes) {
      const T position = position_of(shape, axis, point[axis]);
      result = result && position > kBefore && position < static_cast<T>(shape.sizes[axis] - 1 - kBefore);
    }
    return result;
  }

  // False only if the point reads none of these positions along the outermost axis.
  TW_PORTABLE static bool may_read(const GridShape& shape, const T* point, T first, T end) {
    const T position = position_of(shape, kAxes - 1, point[kAxes - 1]);
    return !(position > 0 && position < static_cast<T>(shape.sizes[kAxes - 1] - 1)) ||
           (position + kTaps >= first && position - kTaps <= end);
  }

  TW_PORTABLE Stencil(const GridShape& shape, const T* point) {
    int64_t steps[kAxes][kTaps];
    TW_UNROLLED (axis, kAxes) place(shape, axis, point[axis], steps[axis]);
    TW_UNROLLED (corner, kCorners) {
      offsets[corner] = 0, weights[corner] = 1;
      TW_UNROLLED (axis, kAxes) {
        offsets[corner] += steps[axis][tap_of(corner, axis)];
        weights[corner] *= factors_[axis][tap_of(corner, axis)];
      }
    }
  }

  TW_PORTABLE bool reads(int corner) const { return kIsInside || offsets[corner] >= 0; }

  TW_PORTABLE T sample(const T* plane) const {
    T sum = outside_;
    TW_UNROLLED (corner, kCorners) {
      if (reads(corner)) sum += weights[corner] * plane[offsets[corner]];
    }
    return sum;
  }

  // The grid's gradient takes two steps: add_products() for each channel, with that channel's gradient, and then
  // write_gradient().
  TW_PORTABLE void add_products(const T* plane, T gradient, T (&products)[kCorners]) const {
    TW_UNROLLED (corner, kCorners) {
      if (reads(corner) && gradient != 0) products[corner] += gradient * plane[offsets[corner]];
    }
  }
  TW_PORTABLE void write_gradient(const T (&products)[kCorners], T* out) const {
    TW_UNROLLED (axis, kAxes) out[axis] = kTaps > 1 ? interpolated<kAxes - 1>(products, axis) : 0;
  }

  int64_t offsets[kCorners];  // within a plane, or negative outside it
  T weights[kCorners];

 private:
  TW_PORTABLE static int tap_of(int corner, int axis) {
    return (axis == 0 ? corner : axis == 1 ? corner / kTaps : corner / (kTaps * kTaps)) % kTaps;
  }

  // Interpolates along the axes up to kAxis, and differentiates once more along `by`. One axis at a time takes fewer
  // products than a weight for each corner.
  template <int kAxis>
  TW_PORTABLE T interpolated(const T* corners, int by) const {
    if constexpr (kAxis < 0) {
      return *corners;
    } else {
      constexpr int kStep = kAxis == 0 ? 1 : kAxis == 1 ? kTaps : kTaps * kTaps;
      const T* const factors = (kAxis == by ? slopes_ : factors_)[kAxis];
      T sum = factors[0] * interpolated<kAxis - 1>(corners, by);
      TW_UNROLLED (tap, kTaps - 1) sum += factors[tap + 1] * interpolated<kAxis - 1>(corners + (tap + 1) * kStep, by);
      return sum;
    }
  }

  TW_PORTABLE static T slope_of(const GridShape& shape, int axis) {
    return static_cast<T>(shape.sizes[axis] - (shape.align_corners ? 1 : 0)) / 2;
  }
  TW_PORTABLE static T position_of(const GridShape& shape, int axis, T coordinate) {
    return (coordinate + 1) * slope_of(shape, axis) - (shape.align_corners ? T{0} : T{0.5});
  }

  // Applies the boundary to a position in pixels, and multiplies `slope` by the derivative of that.
  TW_PORTABLE static T bounded(const GridShape& shape, T position, T last, T& slope) {
    if (shape.boundary == Boundary::Zeros || (position > 0 && position < last)) return position;
    if (shape.boundary == Boundary::Reflection) {
      const T margin = shape.align_corners ? 0 : 0.5, span = last + 2 * margin;
      const T turned = std::fmod(std::fabs(position + margin), 2 * span);
      if ((position + margin < 0) != (turned >= span)) slope = -slope;
      position = (turned < span ? turned : 2 * span - turned) - margin;
      if (position > 0 && position < last) return position;
    }
    slope = 0;
    return position <= 0 ? 0 : position >= last || kAxes == 3 ? last : 0;  // NaN goes where it does in libtorch
  }

  // Fills in the offsets of the taps along one axis, which are hugely negative outside it, and their weights.
  TW_PORTABLE void place(const GridShape& shape, int axis, T coordinate, int64_t (&steps)[kTaps]) {
    const int64_t size = shape.sizes[axis], stride = (axis > 0 ? shape.sizes[0] : 1) * (axis > 1 ? shape.sizes[1] : 1);
    const auto last = static_cast<T>(size - 1);
    T slope = slope_of(shape, axis), position = position_of(shape, axis, coordinate), unused = 0;
    int64_t whole = 0;
    if constexpr (kIsInside) {
      whole = static_cast<int64_t>(position);
      TW_UNROLLED (tap, kTaps) steps[tap] = (whole - kBefore + tap) * stride;
    } else {
      if (kTaps < 4) position = bounded(shape, position, last, slope);
      const bool is_finite = std::fabs(position) < HUGE_VAL;
      if (!is_finite && kAxes == 2 && kTaps > 1) outside_ = NAN;  // as in libtorch
      if (!(std::fabs(position) < T{0x1p40})) position = is_finite && position > 0 ? 0x1p40 : -0x1p40;
      whole = static_cast<int64_t>(kTaps == 1 ? std::rint(position) : std::floor(position));
      TW_UNROLLED (tap, kTaps) {
        int64_t index = whole - kBefore + tap;
        if (kTaps == 4 && is_finite) index = static_cast<int64_t>(bounded(shape, static_cast<T>(index), last, unused));
        steps[tap] = index >= 0 && index < size ? index * stride : INT64_MIN / 4;
      }
    }
    const T fraction = position - static_cast<T>(whole);
    T chain = 1;
    for (int i = 0; i < shape.orders[axis]; ++i) chain *= slope;
    TW_UNROLLED (tap, kTaps) {
      factors_[axis][tap] = chain * tap_weight<kTaps>(tap, fraction, shape.orders[axis]);
      slopes_[axis][tap] = chain * slope * tap_weight<kTaps>(tap, fraction, shape.orders[axis] + 1);
    }
  }

  static constexpr int kBefore = (kTaps - 1) / 2;  // the taps before the pixel that the position is in
  T factors_[kAxes][kTaps], slopes_[kAxes][kTaps];
  T outside_ = 0;
};

// Calls `visit<T, Stencil>()` with the types for a call.
template <class Visitor>
void dispatch_stencil(const GridSampleCall& call, const Visitor& visit) {
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    const auto with = [&]<int kAxes, int kTaps>() { visit.template operator()<T, Stencil<T, kAxes, kTaps>>(); };
    const bool is_nearest = call.shape.filter == Filter::Nearest;
    if (call.shape.filter == Filter::Cubic) return with.template operator()<2, 4>();
    if (call.shape.axes == 2) return is_nearest ? with.template operator()<2, 1>() : with.template operator()<2, 2>();
    is_nearest ? with.template operator()<3, 1>() : with.template operator()<3, 2>();
  });
}

}  // namespace tapewatch::detail
