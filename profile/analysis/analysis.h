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

// The tallies of outermost passes, joined by their line, slowest first.
struct PassGroup {
  CountersSet own, inside;
};
std::vector<PassGroup> passes_in(const Sample& sample);

// The passes are in the order of the report's.
Evidence gather_evidence(const Sample& sample, const RowTable& table, const std::vector<PassGroup>& passes,
                         const Report& report);

}  // namespace tapewatch::detail
