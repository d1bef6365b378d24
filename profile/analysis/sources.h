// Finds the source text of a report's ops. It keeps only their own statements, since reports get passed around and
// nearby text may be secret.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "tapewatch/report.h"

namespace tapewatch::detail {

// Reads the statements of the rows and findings from the source files, where those exist and are no newer than the
// binary. Only the profiled program does this: a saved profile must not be able to name files for its reader to open.
// `compiled_names` point to the file names inside the binary, which tells which binary it is.
void add_sources(Report& report, const std::vector<const char*>& compiled_names);

// Returns the same lines without comments, and with "..." for each string.
std::string code_only(std::string_view source);

// For a line from code_only(): its statement, or if it has several, those that call one of `ops`.
std::string statements_of(std::string_view line, const std::set<std::string>& ops);

}  // namespace tapewatch::detail
