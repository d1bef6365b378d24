// Helpers for finding and checking the rows of a report.
#pragma once

#include <tapewatch/profiler.h>

#include <functional>
#include <string>
#include <vector>

namespace testing {

using Row = tapewatch::Report::Row;

std::vector<Row> rows_of(const tapewatch::Report& report, const std::string& op, const std::string& part = "");
// Fails the test unless exactly one row matches.
Row row_of(const tapewatch::Report& report, const std::string& op, const std::string& part = "");
using Names = std::vector<std::string>;
// The algorithms of the one conv3d that `passes` runs: forward, input gradient and weight gradient.
Names conv_algorithms_in(const std::function<void()>& passes);
// Checks that in each step the rows add up to the backward time.
void check_adds_up(const tapewatch::Report& report);

}  // namespace testing
