#pragma once

#include "tapewatch/report.h"

namespace tapewatch::detail {

// Reads the statements of the rows and findings from the files that the program was compiled from, where those exist.
// This happens in the profiled program alone: a saved profile must not be able to name files for its reader to open.
// `compiled_names` are the files' names as they lie in the program. A file that is newer than its code is left out.
void add_sources(Report& report, const std::vector<const char*>& compiled_names);

}  // namespace tapewatch::detail
