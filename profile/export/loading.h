#pragma once

#include <string>

#include "io/file.h"
#include "tapewatch/report.h"

namespace tapewatch::detail {

// Keys that an earlier version did not write keep their defaults, and unknown ones are skipped.
Report read_report(Input& input);

}  // namespace tapewatch::detail
