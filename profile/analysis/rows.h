// What the report's consumers need to know about rows.
#pragma once

#include <string_view>

#include "tapewatch/report.h"

namespace tapewatch::detail {

// The pass's own work, or a device's idling or set-up.
bool is_overhead(std::string_view op);
inline bool is_overhead(const Report::Row& row) { return is_overhead(row.op); }

// Whether `path` ends with `end`, at a slash.
bool is_same_file(std::string_view path, std::string_view end);

// A row may seem this much faster than its roof: ceilings are measured briefly, and times are medians.
inline constexpr double kRoofTolerance = 1.1;

// In the order of GroupBy.
inline constexpr const char* kGroupNames[] = {"line", "op", "scope", "shape"};

}  // namespace tapewatch::detail
