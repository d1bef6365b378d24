// How elements compare, for the kernels of every back end.
#pragma once

#include <cstdint>

#include "core/backend.h"
#include "core/portable.h"

namespace tapewatch::detail {

template <class T>
TW_PORTABLE bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

// Whether `challenger` is the larger, or else the smaller. NaN beats every number either way.
template <class T>
TW_PORTABLE bool beats(T challenger, T holder, bool largest) {
  return !is_nan(holder) && (is_nan(challenger) || (largest ? challenger > holder : challenger < holder));
}

// For every Combine but Add.
template <class T>
TW_PORTABLE T chosen(Combine combine, T holder, T challenger) {
  return combine == Combine::Replace || beats(challenger, holder, combine == Combine::Max) ? challenger : holder;
}

// The position in `plane` of the first maximum of the window at `out`, which must hold an element.
template <class T>
TW_PORTABLE int64_t window_maximum(const T* plane, const ConvAxis (&axes)[3], const int64_t (&out)[3]) {
  const auto& [d, h, w] = axes;
  int64_t best = -1;
  T largest{};
  for (int64_t i = 0, z = out[0] * d.stride - d.padding; i < d.kernel && z < d.in; ++i, z += d.dilation) {
    for (int64_t j = 0, y = out[1] * h.stride - h.padding; j < h.kernel && y < h.in && z >= 0; ++j, y += h.dilation) {
      for (int64_t k = 0, x = out[2] * w.stride - w.padding; k < w.kernel && x < w.in && y >= 0; ++k, x += w.dilation) {
        const int64_t position = (z * h.in + y) * w.in + x;
        if (x < 0 || (best >= 0 && !beats(plane[position], largest, true))) continue;
        best = position;
        largest = plane[position];
      }
    }
  }
  return best;
}

}  // namespace tapewatch::detail
