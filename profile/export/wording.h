// Formats numbers, source locations and names for the report. All the returned text is safe for a terminal.
#pragma once

#include <cstdio>
#include <string>

#include "tapewatch/report.h"

namespace tapewatch::detail {

inline constexpr size_t kLineWidth = 100;

// A number with about three significant digits, such as "1.25" or "1250".
std::string figure(double value);
std::string figure_or_dash(double value);
// A number with an SI prefix, such as "8.3G" or "204M", followed by the unit.
std::string scaled(double value, const char* unit);
// A whole number with commas, such as "12,000".
std::string counted(double value);
std::string percent(double share);

// "model.cpp:25", without the folders; what a grouped row lacks is left out.
std::string place_text(const std::string& file, int line);
// The row's file, line and scope, cut to `width`. The scope is cut first, and the line number always stays.
std::string place_of(const Report::Row& row, size_t width);
// The row's op, shapes and algorithm, cut to `width`. Shapes are dropped from the front, as the weight's comes last.
std::string description_of(const Report::Row& row, size_t width);
// Shapes without the spaces after their commas.
std::string compact(const std::string& shapes);

// The length in UTF-8 characters.
size_t width_of(const std::string& text);
std::string padded(const std::string& text, size_t width);
// Wraps text at kLineWidth, and indents all lines but the first. The result ends with a line break.
std::string wrapped(const std::string& text, size_t indent);

// Styles text with ANSI escape codes, if has_colour is set.
struct Palette {
  std::string bold(const std::string& text) const { return paint("1", text); }
  std::string dim(const std::string& text) const { return paint("2", text); }
  std::string bad(const std::string& text) const { return paint("1;31", text); }
  std::string good(const std::string& text) const { return paint("32", text); }
  std::string paint(const char* code, const std::string& text) const;
  bool has_colour = false;
};
// The palette has colour only for a terminal, and not if NO_COLOR is set.
Palette palette_for(std::FILE* stream);

// Returns `text` with every occurrence of `part` replaced by `other`.
std::string replaced(std::string_view text, std::string_view part, std::string_view other);

}  // namespace tapewatch::detail
