// Looking into a profiler's report.
#pragma once

#include <tapewatch/profiler.h>

#include <string>
#include <vector>

namespace testing {

using Row = tapewatch::Report::Row;

std::vector<Row> rows_of(const tapewatch::Report& report, const std::string& op, const std::string& part = "");
// There must be exactly one.
Row row_of(const tapewatch::Report& report, const std::string& op, const std::string& part = "");
void check_adds_up(const tapewatch::Report& report);

}  // namespace testing
