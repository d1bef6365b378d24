// The two ways to cut a layout along a dim.
#pragma once

#include <optional>

#include "core/layout.h"

namespace tapewatch::detail {

// `named_dim` is what the user calls it.
void select_in(Layout& layout, int dim, int64_t index, int named_dim);
void slice_in(Layout& layout, int dim, std::optional<int64_t> start, std::optional<int64_t> end, int64_t step);

}  // namespace tapewatch::detail
