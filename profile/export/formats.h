// Renders, reads and writes reports. The extension of a file's name chooses its format.
#pragma once

#include <string>

#include "io/file.h"
#include "profile/export/wording.h"

namespace tapewatch::detail {

struct TextOptions {
  size_t max_rows = 20;  // with SIZE_MAX, all findings are shown too
  bool is_wide = false;  // has every column and cuts no name, but does not fit kLineWidth
  Palette palette{};
};

std::string render_text(const Report& report, const TextOptions& options);

// The lines above the table and the remarks below it, which the HTML page shows too.
std::vector<std::string> summary_of(const Report& report);
std::vector<std::string> remarks_on(const Report& report, size_t shown_rows);

// Reads a profile file. Keys that an earlier version did not write keep their defaults, and unknown keys are skipped.
Report read_report(Input& input);

// These three throw for an unknown extension.
size_t start_of_extension(const std::string& path);
void write_report(const Report& report, const std::string& path);
// Also throws if the file cannot be written. Returns an absolute path, because the program may change its directory.
std::string checked_report_path(const std::string& path);

}  // namespace tapewatch::detail
