// Reads source files, and strips their comments and literals with a small C++ lexer.
#include "profile/analysis/sources.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "io/file.h"
#include "tapewatch/error.h"

namespace tapewatch::detail {
namespace {

constexpr int64_t kLargestSource = 4 << 20;
constexpr size_t kLongestLine = 200;
constexpr size_t kNowhere = std::string_view::npos;

bool is_in_word(char letter) {
  return letter == '_' || (letter >= '0' && letter <= '9') || ((letter | 32) >= 'a' && (letter | 32) <= 'z');
}

size_t length_through(std::string_view text, std::string_view end, size_t from) {
  const size_t found = text.find(end, from);
  return found == kNowhere ? text.size() : found + end.size();
}

// The length of `text` through the first unescaped `end` after its first character, or through the end of the line.
size_t length_of_escaped(std::string_view text, char end) {
  size_t at = 1;
  while (at < text.size() && text[at] != end && text[at] != '\n')
    at += text[at] != '\\' ? 1 : text.substr(at + 1).starts_with("\r\n") ? 3 : 2;
  return std::min(at + 1, text.size());
}

// The length of the comment or literal that `rest` begins with, or 0. `word` is the name or number right before it.
size_t length_of_comment_or_literal(std::string_view rest, std::string_view word) {
  if (rest.starts_with("//")) return length_of_escaped(rest, '\n');
  if (rest.starts_with("/*")) return length_through(rest, "*/", 2);
  if (rest.starts_with('"') && word.ends_with('R'))
    return length_through(rest, ")" + std::string(rest.substr(1, rest.find('(') - 1)) + '"', 1);
  const bool is_in_number = !word.empty() && word[0] >= '0' && word[0] <= '9';
  return rest.starts_with('"') || (rest.starts_with('\'') && !is_in_number) ? length_of_escaped(rest, rest[0]) : 0;
}

bool calls(std::string_view statement, const std::string& op) {
  constexpr std::pair<std::string_view, std::string_view> kOperators[] = {
      {"add", " + "}, {"sub", " - "}, {"mul", " * "}, {"div", " / "},
      {"add_", "+="}, {"sub_", "-="}, {"mul_", "*="}, {"div_", "/="}};
  for (const auto& [name, symbol] : kOperators) {
    if (name == op && statement.find(symbol) != kNowhere) return true;
  }
  for (size_t at = statement.find(op); at != kNowhere && !op.empty(); at = statement.find(op, at + 1)) {
    const std::string_view after = statement.substr(at + op.size());
    if ((at == 0 || !is_in_word(statement[at - 1])) && (after.starts_with('(') || after.starts_with("::"))) return true;
  }
  return false;
}

// Whether the source file has changed since its binary was built, so that line numbers may be wrong.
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

std::string code_only(std::string_view source) {
  if (source.starts_with("\xEF\xBB\xBF")) source.remove_prefix(3);
  std::string code;
  for (size_t at = 0, word = 0; at < source.size();) {
    const std::string_view rest = source.substr(at);
    const size_t length = length_of_comment_or_literal(rest, source.substr(word, at - word));
    if (length == 0) {
      code += source[at++];
      if (!is_in_word(rest[0]) && rest[0] != '\'') word = at;
      continue;
    }
    if (rest[0] != '/') code += rest[0] == '"' ? "\"...\"" : "'.'";
    code.append(static_cast<size_t>(std::ranges::count(rest.substr(0, length), '\n')), '\n');
    word = at += length;
  }
  return code;
}

std::string statements_of(std::string_view line, const std::set<std::string>& ops) {
  line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
  std::vector<std::string_view> statements;
  for (std::string_view rest = line; !rest.empty();) {
    const std::string_view statement = rest.substr(0, length_through(rest, ";", 0));
    if (std::ranges::any_of(statement, is_in_word)) statements.push_back(statement);
    rest.remove_prefix(statement.size());
  }
  if (statements.size() == 1) return std::string(line);
  std::string kept;
  for (const std::string_view statement : statements) {
    if (std::ranges::any_of(ops, [&](const std::string& op) { return calls(statement, op); })) kept += statement;
  }
  return kept;
}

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
