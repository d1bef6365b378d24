// Formatting, cutting and wrapping of the report's text.
#include "profile/export/wording.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "autograd/timer/counters.h"
#include "core/text.h"

namespace tapewatch::detail {
namespace {

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) != 0x80; }

std::string first_characters(const std::string& text, size_t count) {
  size_t end = 0;
  for (; end < text.size(); ++end) {
    if (starts_character(text[end]) && count-- == 0) break;
  }
  return text.substr(0, end);
}

std::string cut_at_end(const std::string& text, size_t width) {
  return width_of(text) <= width ? text : first_characters(text, width - 2) + "..";
}

std::string cut_at_start(const std::string& text, size_t width) {
  const size_t length = width_of(text);
  return length <= width ? text : ".." + text.substr(first_characters(text, length - width + 2).size());
}

}  // namespace

std::string figure(double value) {
  const int decimals = value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : value >= 0.01 ? 3 : 4;
  return fmt::format("{:.{}f}", value, decimals);
}

std::string figure_or_dash(double value) { return value > 0 ? figure(value) : "-"; }

std::string scaled(double value, const char* unit) {
  std::string_view prefixes = " kMGTPE";
  for (; value >= 999.5 && prefixes.size() > 1; value /= 1000) prefixes.remove_prefix(1);
  const bool is_plain = prefixes[0] == ' ', is_spaced = unit[0] == ' ';
  return fmt::format("{:.{}f}{}{}{}", value, value < 9.95 && !is_plain ? 1 : 0, is_spaced ? " " : "",
                     prefixes.substr(0, is_plain ? 0 : 1), unit + (is_spaced ? 1 : 0));
}

std::string counted(double value) {
  std::string text = fmt::format("{:.0f}", value);
  for (size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string percent(double share) { return share > 0 && share < 0.005 ? "<1%" : fmt::format("{:.0f}%", 100 * share); }

std::string place_text(const std::string& file, int line) {
  const std::string name = printable(file.substr(file.find_last_of("/\\") + 1));
  return line > 0 ? fmt::format("{}:{}", name, line) : name;
}

std::string place_of(const Report::Row& row, size_t width) {
  const std::string line = place_text(row.file, row.line), scope = printable(row.scope);
  if (scope.empty() || line.empty()) return cut_at_start(line + scope, width);
  constexpr size_t kLeastScope = 8;
  const std::string start = cut_at_start(line, width - 1 - std::min(width_of(scope), kLeastScope));
  return start + " " + cut_at_start(scope, width - 1 - width_of(start));
}

std::string compact(const std::string& shapes) { return replaced(printable(shapes), ", ", ","); }

std::string description_of(const Report::Row& row, size_t width) {
  if (row.op == kSumsOp) return "gradient sums";
  if (row.op == kIdleOp) return "device idle";
  if (row.op == kSetupOp) return "set-up";
  if (row.op == kAnomalyOp) return "anomaly checks";
  std::string name = printable(row.op);
  if (!row.part.empty()) name += " " + printable(row.part);
  if (!row.dtype.empty() && row.dtype != "float32") name += " " + printable(row.dtype);
  if (!row.layout.empty()) name += " (strided)";
  if (row.order > 1) name += fmt::format(" (order {})", row.order);
  const std::string algorithm = row.algorithm.empty() ? "" : " " + printable(row.algorithm);
  const std::string shapes = compact(row.shapes);
  // A character has at most four bytes, so a suffix of more than 4 * width bytes cannot fit, and is not tried.
  const size_t first = shapes.size() / 4 > width ? shapes.find('[', shapes.size() - 4 * width) : 0;
  for (size_t start = first; start < shapes.size(); start = shapes.find('[', start + 1)) {
    std::string text = fmt::format("{} {}{}", name, shapes.substr(start), algorithm);
    if (width_of(text) <= width) return text;
  }
  return cut_at_end(width_of(name + algorithm) <= width ? name + algorithm : name, width);
}

size_t width_of(const std::string& text) { return static_cast<size_t>(std::ranges::count_if(text, starts_character)); }

std::string padded(const std::string& text, size_t width) {
  return text + std::string(width - std::min(width_of(text), width), ' ');
}

std::string wrapped(const std::string& text, size_t indent) {
  const size_t lead = std::min(text.find_first_not_of(' '), text.size());
  std::string result(lead, ' ');
  size_t column = lead;
  bool starts_line = true;
  std::istringstream words(text);
  for (std::string word; words >> word; starts_line = false) {
    word = cut_at_start(word, kLineWidth - std::max(indent, lead));
    if (!starts_line && column + 1 + width_of(word) > kLineWidth) {
      result += "\n" + std::string(column = indent, ' ');
    } else if (!starts_line) {
      word.insert(0, " ");
    }
    result += word;
    column += width_of(word);
  }
  return result + "\n";
}

std::string Palette::paint(const char* code, const std::string& text) const {
  return has_colour ? fmt::format("\x1b[{}m{}\x1b[0m", code, text) : text;
}

Palette palette_for(std::FILE* stream) {
  const char *refusal = std::getenv("NO_COLOR"), *terminal = std::getenv("TERM");
  const bool is_refused =
      (refusal != nullptr && *refusal != '\0') || (terminal != nullptr && std::string_view(terminal) == "dumb");
  return {!is_refused && isatty(fileno(stream)) != 0};
}

std::string replaced(std::string_view text, std::string_view part, std::string_view other) {
  std::string result;
  for (size_t at = 0; (at = text.find(part)) != std::string_view::npos; text.remove_prefix(at + part.size()))
    result.append(text.substr(0, at)).append(other);
  return result.append(text);
}

}  // namespace tapewatch::detail
