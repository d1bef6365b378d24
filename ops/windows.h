// What convolution and pooling share. Both work on three axes, of which the leading ones may be left out.
#pragma once

#include "core/backend/backend.h"

namespace tapewatch::detail {

inline constexpr ConvAxis kUnusedAxis = {1, 1, 1, 1, 0, 1};

// From a list with one value for all `axes`, or one for each.
inline int64_t on_axis(IntArrayRef values, int axis, int axes, const char* name, int64_t least) {
  if (values.size() != 1 && rank_of(values) != axes)
    fail("the {} needs {}, got {}", name, axes > 1 ? fmt::format("1 or {} values", axes) : "1 value", values);
  const int64_t value = values[values.size() == 1 ? 0 : axis];
  if (value < least) fail("the {} must be at least {}, got {}", name, least, values);
  return value;
}

inline int64_t padded_size(const ConvAxis& axis) { return checked_add(axis.in, checked_mul(2, axis.padding)); }
// From a window's first element to one past its last.
inline int64_t reach_of(const ConvAxis& axis) { return checked_add(checked_mul(axis.dilation, axis.kernel - 1), 1); }

// A step that is never taken may be of any size; kernels need not cope with that.
inline void drop_unused_steps(ConvAxis& axis) {
  if (axis.out == 1) axis.stride = 1;
  if (axis.kernel == 1) axis.dilation = 1;
}

}  // namespace tapewatch::detail
