// From a history of steps to the report.
#pragma once

#include <vector>

#include "profile/analysis/row_table.h"
#include "profile/findings/evidence.h"

namespace tapewatch::detail {

struct Analysis {
  Report report;
  Evidence evidence;
};

Analysis analyse(const StepHistory& history, const Clock& clock);

// The outermost passes from one line: their own counters, and those of the work inside them.
struct PassGroup {
  CountersSet own, inside;
};
// Slowest first.
std::vector<PassGroup> passes_in(const Sample& sample);

// `passes` must be in the order of `report.passes`.
Evidence gather_evidence(const Sample& sample, const RowTable& table, const std::vector<PassGroup>& passes,
                         const Report& report);

}  // namespace tapewatch::detail
