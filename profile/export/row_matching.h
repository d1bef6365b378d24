// Finds the rows of two profiles that are the same op of the same statement.
#pragma once

#include <utility>
#include <vector>

#include "tapewatch/report.h"

namespace tapewatch::detail {

// One of the two is null for a new or lost row.
using RowPair = std::pair<const Report::Row*, const Report::Row*>;

std::vector<RowPair> matching_rows(const Report& before, const Report& after);

}  // namespace tapewatch::detail
