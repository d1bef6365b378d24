// Looking into a profiler's report.
#pragma once

#include <tapewatch/profiler.h>

#include <functional>
#include <string>
#include <vector>

namespace testing {

using Row = tapewatch::Report::Row;

std::vector<Row> rows_of(const tapewatch::Report& report, const std::string& op, const std::string& part = "");
// There must be exactly one.
Row row_of(const tapewatch::Report& report, const std::string& op, const std::string& part = "");
using Names = std::vector<std::string>;
// Of the one conv3d in `passes`: forward, input gradient and weight gradient.
Names conv_algorithms_in(const std::function<void()>& passes);
void check_adds_up(const tapewatch::Report& report);

}  // namespace testing
