// Measures JSON text without parsing it, so that a hostile file is refused before a tree is built from it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace tapewatch::detail {

struct JsonOutline {
  static constexpr int64_t kMostValues = 1 << 24;  // a parsed tree takes up to 100 bytes for each value

  int64_t depth = 0;
  int64_t values = 0;  // an upper bound
  int64_t keys = 0;
  bool has_nul = false;  // nlohmann's parser silently stops at a NUL
};

// A parser callback could count the same things, but makes parsing quadratic.
inline JsonOutline outline_of_json(std::string_view json) {
  JsonOutline outline{.values = 1, .has_nul = json.find('\0') != std::string_view::npos};
  int64_t depth = 0;
  bool is_quoted = false;
  for (size_t i = 0; i < json.size(); ++i) {
    const char letter = json[i];
    if (letter == '\\') ++i;
    if (letter == '"') is_quoted = !is_quoted;
    if (is_quoted) continue;
    if (letter == '[' || letter == '{') outline.depth = std::max(outline.depth, ++depth);
    if (letter == ']' || letter == '}') --depth;
    if (letter == '[' || letter == '{' || letter == ',') ++outline.values;
    if (letter == ':') ++outline.keys;
  }
  return outline;
}

}  // namespace tapewatch::detail
