#include "profile/formats.h"

#include <algorithm>
#include <cctype>

#include "core/file.h"

namespace tapewatch {
namespace detail {

ReportFormat format_of(const std::string& path) {
  std::string lower = path;
  std::ranges::transform(lower, lower.begin(),
                         [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); });
  if (lower.ends_with(".json")) return ReportFormat::Json;
  if (lower.ends_with(".txt")) return ReportFormat::Text;
  fail("the name \"{}\" must end in .json or .txt", printable(path));
}

void write_report(const Report& report, const std::string& path) {
  write_file(path, {format_of(path) == ReportFormat::Json ? report.json() : report.text(SIZE_MAX)});
}

}  // namespace detail

void Report::save(const Path& path, CallSite site) const {
  const detail::Frame frame("save", site);
  detail::write_report(*this, path.string());
}

}  // namespace tapewatch
