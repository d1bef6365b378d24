#include "profile/analysis/sources.h"

#include <dlfcn.h>

#include <filesystem>
#include <set>
#include <sstream>

#include "io/file.h"
#include "profile/analysis/statements.h"
#include "tapewatch/error.h"

namespace tapewatch::detail {
namespace {

constexpr int64_t kLargestSource = 4 << 20;
constexpr size_t kLongestLine = 200;

// Its lines may have moved since.
bool is_newer_than_its_code(const char* name) {
  namespace fs = std::filesystem;
  Dl_info binary{};
  const bool is_library =
      dladdr(name, &binary) != 0 && std::string_view(binary.dli_fname).find(".so") != std::string_view::npos;
  std::error_code no_binary, no_source;
  const auto built = fs::last_write_time(is_library ? binary.dli_fname : "/proc/self/exe", no_binary);
  return !no_binary && fs::last_write_time(name, no_source) > built && !no_source;
}

std::string text_of(const std::string& path) {
  try {
    InputFile file(path);
    return file.size() <= kLargestSource ? file.read_text(file.size(), "the source") : "";
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

void add_sources(Report& report, const std::vector<const char*>& compiled_names) {
  std::map<std::string, std::map<int, std::set<std::string>>> wanted;  // the ops, by file and line
  for (const Report::Row& row : report.rows) wanted[row.file][row.line].insert(row.op);
  for (const Report::Finding& finding : report.findings) wanted[finding.file].try_emplace(finding.line);
  for (const char* name : std::set(compiled_names.begin(), compiled_names.end())) {
    if (is_newer_than_its_code(name)) wanted.erase(name);
  }
  for (const auto& [file, lines] : wanted) {
    std::istringstream text(code_only(text_of(file)));
    int number = 1;
    for (std::string line; std::getline(text, line) && number <= lines.rbegin()->first; ++number) {
      const auto ops = lines.find(number);
      if (ops == lines.end()) continue;
      const std::string statements = statements_of(line, ops->second);
      if (!statements.empty()) report.sources[file][number] = statements.substr(0, kLongestLine);
    }
  }
}

}  // namespace tapewatch::detail
