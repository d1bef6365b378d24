// What the report's consumers need to know about rows.
#pragma once

#include <algorithm>
#include <string_view>
#include <tuple>

#include "tapewatch/report.h"

namespace tapewatch::detail {

// Whether the row is not an op of the user's: the engine, gradient sums, the allocator, anomaly mode's checks, or a
// device's idling or set-up.
bool is_overhead(std::string_view op);
inline bool is_overhead(const Report::Row& row) { return is_overhead(row.op); }
// Whether the row's FLOPs and bytes are those of kernels.
bool counts_work(std::string_view op);

// Identifies the forward call of a row. The parts of one op share it, and each repeats its forward time.
using CallId = std::tuple<std::string_view, int, std::string_view, std::string_view, int>;
inline CallId call_id(const Report::Row& row) { return {row.file, row.line, row.op, row.scope, row.order}; }

// A report's rows are sorted by this key, largest first.
inline std::pair<double, double> sort_key(const Report::Row& row) {
  return {std::max(row.backward_ms, row.host_backward_ms), row.forward_ms};
}

// Whether `end` is the last one or more whole components of `path`.
bool is_same_file(std::string_view path, std::string_view end);

// A row may seem this much faster than its roof: ceilings are measured briefly, and times are medians.
inline constexpr double kRoofTolerance = 1.1;

// In the order of GroupBy.
inline constexpr const char* kGroupNames[] = {"line", "op", "scope", "shape", "layer"};

// The rows of a default view.
inline constexpr size_t kUsualRows = 20;
// The finest grouping with which that many rows hold 80% of backward, or none if the rows fit as they are.
std::optional<GroupBy> usual_grouping(const Report& report);

}  // namespace tapewatch::detail
