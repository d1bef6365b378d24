// Finds and checks the rows of a report.
#include "tests/support/reports.h"

#include <algorithm>
#include <cmath>

#include "tests/support/catch.h"
#include "tests/support/checks.h"

namespace testing {

std::vector<Row> rows_of(const tw::Report& report, const std::string& op, const std::string& part) {
  std::vector<Row> rows;
  std::ranges::copy_if(report.rows, std::back_inserter(rows),
                       [&](const Row& row) { return row.op == op && row.part == part; });
  return rows;
}

Row row_of(const tw::Report& report, const std::string& op, const std::string& part) {
  const std::vector<Row> rows = rows_of(report, op, part);
  INFO(op << " " << part << " in\n" << report);
  REQUIRE(rows.size() == 1);
  return rows[0];
}

Names conv_algorithms_in(const std::function<void()>& passes) {
  const tw::Profiler profiler;
  passes();
  const tw::Report report = profiler.report();
  return {row_of(report, "conv3d", "input").forward_algorithm, row_of(report, "conv3d", "input").algorithm,
          row_of(report, "conv3d", "weight").algorithm};
}

void check_adds_up(const tw::Report& report) {
  REQUIRE(std::ssize(report.step_backward_ms) == report.steps);
  for (size_t step = 0; step < report.step_backward_ms.size(); ++step) {
    double total = 0;
    for (const Row& row : report.rows) total += row.step_backward_ms.at(step);
    CHECK(std::abs(total / report.step_backward_ms[step] - 1) < 1e-9);
  }
}

}  // namespace testing
