// Chooses a report's format by the extension of the file, and saves it.
#include "profile/export/formats.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/frame.h"

namespace tapewatch {
namespace detail {
namespace {

struct Format {
  std::string_view extension;
  std::string (*render)(const Report&);
};

const Format& format_of(const std::string& path) {
  static constexpr std::array<Format, 4> kFormats = {{
      {".trace.json", [](const Report& report) { return report.chrome_trace(); }},
      {".json", [](const Report& report) { return report.json(); }},
      {".html", [](const Report& report) { return report.html(); }},
      {".txt", [](const Report& report) { return report.text(SIZE_MAX); }},
  }};
  std::string lower = path;
  std::ranges::transform(lower, lower.begin(),
                         [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); });
  for (const Format& format : kFormats) {
    if (lower.ends_with(format.extension)) return format;
  }
  fail("the name \"{}\" must end in .json or .txt, in .html for a page, or in .trace.json for Perfetto",
       printable(path));
}

}  // namespace

size_t start_of_extension(const std::string& path) { return path.size() - format_of(path).extension.size(); }

void write_report(const Report& report, const std::string& path) { write_file(path, {format_of(path).render(report)}); }

std::string checked_report_path(const std::string& path) {
  format_of(path);
  check_writable(path);
  return absolute_path(path);
}

}  // namespace detail

void Report::save(const Path& path, CallSite site) const {
  const detail::Frame frame("save", site);
  detail::write_report(*this, path.string());
}

}  // namespace tapewatch
