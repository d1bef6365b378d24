// One line of a RecurrenceCall, for one thread of any back end.
#pragma once

#include "core/backend/reduce_calls.h"

namespace tapewatch::detail {

// `line` counts through the outer and the inner axis.
template <class T>
TW_PORTABLE void scan_line(const RecurrenceCall& call, int64_t line) {
  const auto [outer, extent, inner] = call.shape;
  const auto *const in = static_cast<const T*>(call.in), *const factors = static_cast<const T*>(call.factors);
  const int64_t first = line / inner * extent * inner + line % inner, step = call.backwards ? -inner : inner;
  TotalOf<T> carried = in != nullptr ? 0 : 1;
  for (int64_t done = 0, i = first + (call.backwards ? (extent - 1) * inner : 0); done < extent; ++done, i += step) {
    const auto factor = static_cast<TotalOf<T>>(factors[call.backwards && done > 0 ? i + inner : i]);
    carried = in == nullptr ? carried * factor
                            : static_cast<TotalOf<T>>(in[i]) + (carried != 0 && factor != 0 ? carried * factor : 0);
    static_cast<T*>(call.out)[i] = static_cast<T>(carried);
  }
}

}  // namespace tapewatch::detail
