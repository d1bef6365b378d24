// The report as text for a terminal.
#pragma once

#include "profile/export/wording.h"

namespace tapewatch::detail {

struct TextOptions {
  size_t max_rows = 20;  // with SIZE_MAX, all findings are shown too
  bool is_wide = false;  // has every column and cuts no name, but does not fit kLineWidth
  Palette palette{};
};

std::string render_text(const Report& report, const TextOptions& options);

// The lines above the table and the remarks below it, which the page shows too.
std::vector<std::string> summary_of(const Report& report);
std::vector<std::string> remarks_on(const Report& report, size_t shown_rows);

}  // namespace tapewatch::detail
