// Cuts source text down to an op's own statement. Reports get passed around, and what stands near an op may be secret.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "tapewatch/report.h"

namespace tapewatch::detail {

// Reads the statements of the rows and findings from the files that the program was compiled from, where those exist.
// This happens in the profiled program alone: a saved profile must not be able to name files for its reader to open.
// `compiled_names` are the files' names as they lie in the program. A file that is newer than its code is left out.
void add_sources(Report& report, const std::vector<const char*>& compiled_names);

// The same lines without comments, and with "..." for each string.
std::string code_only(std::string_view source);

// Of a line of such code: its statement, or if it has several, those that call one of the ops.
std::string statements_of(std::string_view line, const std::set<std::string>& ops);

}  // namespace tapewatch::detail
