// How figures, places and names read in the report. All that these return is safe for a terminal.
#pragma once

#include <cstdio>
#include <string>

#include "tapewatch/report.h"

namespace tapewatch::detail {

inline constexpr size_t kLineWidth = 100;

// Three digits or more.
std::string figure(double value);
std::string figure_or_dash(double value);
// Such as "8.3G" and "204M", then the unit.
std::string scaled(double value, const char* unit);
// Such as "12,000".
std::string counted(double value);
std::string percent(double share);

// "model.cpp:25", without the folders; what a grouped row lacks is left out.
std::string place_text(const std::string& file, int line);
// With the scope. The line number always stays; the scope gives way first, from its outer end.
std::string place_of(const Report::Row& row, size_t width);
// With as many of the shapes as there is room for, counted from the last, which is the weight's if there is one.
std::string description_of(const Report::Row& row, size_t width);
// Without the spaces after commas.
std::string compact(const std::string& shapes);

// In characters.
size_t width_of(const std::string& text);
std::string padded(const std::string& text, size_t width);
// Into lines of kLineWidth, of which all but the first are indented. Ends with a line break.
std::string wrapped(const std::string& text, size_t indent);

// Escape codes, or nothing.
struct Palette {
  std::string bold(const std::string& text) const { return paint("1", text); }
  std::string dim(const std::string& text) const { return paint("2", text); }
  std::string bad(const std::string& text) const { return paint("1;31", text); }
  std::string good(const std::string& text) const { return paint("32", text); }
  std::string paint(const char* code, const std::string& text) const;
  bool has_colour = false;
};
// With colour only for a terminal, and not if NO_COLOR is set.
Palette palette_for(std::FILE* stream);

}  // namespace tapewatch::detail
