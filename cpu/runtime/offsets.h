// Iterates over a strided array in row-major order. A segment is a range of elements along the last dim.
#pragma once

#include <algorithm>

#include "core/layout.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {

// A coalesced layout with at least one dim. Null strides mean contiguous.
inline Layout iteration_layout(IntArrayRef sizes, const int64_t* strides) {
  Layout layout = strides != nullptr ? coalesced({sizes, IntArrayRef(strides, sizes.size()), 0}) : Layout();
  if (layout.rank() == 0) layout.add_dim(numel_of(sizes), 1);
  return layout;
}

// The offset of the element whose row-major index is `position`.
inline int64_t offset_of(const Layout& layout, int64_t position) {
  int64_t offset = 0;
  for (int d = layout.rank() - 1; d > 0; --d) {
    offset += position % layout.sizes[d] * layout.strides[d];
    position /= layout.sizes[d];
  }
  return offset + position * layout.strides[0];
}

// Calls `visit(offset, count)` for each segment of `range`. A segment's elements are layout.strides.back() apart.
template <class Visitor>
void for_each_segment(const Layout& layout, Range range, const Visitor& visit) {
  const int last = layout.rank() - 1;
  if (last == 0) return visit(range.begin * layout.strides[0], range.size());
  int64_t index[kMaxRank];
  int64_t row = 0;
  for (int64_t d = last, position = range.begin; d >= 0; position /= layout.sizes[d--]) {
    index[d] = position % layout.sizes[d];
    if (d < last) row += index[d] * layout.strides[d];
  }
  for (int64_t remaining = range.size(), column = index[last]; remaining > 0; column = 0) {
    const int64_t count = std::min(remaining, layout.sizes[last] - column);
    visit(row + column * layout.strides[last], count);
    remaining -= count;
    for (int d = last - 1; d >= 0; --d) {
      row += layout.strides[d];
      if (++index[d] < layout.sizes[d]) break;
      row -= layout.sizes[d] * layout.strides[d];
      index[d] = 0;
    }
  }
}

template <class T>
void copy_strided(T* to, int64_t to_stride, const T* from, int64_t from_stride, int64_t count) {
  constexpr int64_t kMinForMemcpy = 16;
  if (to_stride == 1 && from_stride == 1 && count >= kMinForMemcpy) {
    std::copy_n(from, count, to);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
  }
}

}  // namespace tapewatch::detail::cpu
