// Which file a report becomes, by the ending of its name.
#pragma once

#include <cstdint>
#include <string>

#include "tapewatch/profiler.h"

namespace tapewatch::detail {

enum class ReportFormat : uint8_t { Json, Text };

// Throws for an ending that names none.
ReportFormat format_of(const std::string& path);

void write_report(const Report& report, const std::string& path);

}  // namespace tapewatch::detail
