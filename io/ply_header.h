// The header of a PLY file: a list of elements, each with a count and with properties.
#pragma once

#include <string_view>
#include <vector>

#include "io/stored_type.h"

namespace tapewatch::detail {

struct PlyProperty {
  std::string_view name;
  StoredType type;
  std::optional<StoredType> length_type;  // for a list
};

struct PlyElement {
  std::string_view name;
  int64_t count;
  std::vector<PlyProperty> properties;
};

// It points into the file's bytes.
struct PlyHeader {
  bool is_text;
  std::vector<PlyElement> elements;
  std::string_view body;
};

inline constexpr int64_t kLongestPlyHeader = 1 << 20;

// `bytes` are what has been read of the input.
PlyHeader parse_ply_header(const Input& input, std::string_view bytes);

// Takes the next word off `text`, and any of `spaces` before it. Empty at the end of a line.
std::string_view take_word(std::string_view& text, std::string_view spaces = " \t\r");

}  // namespace tapewatch::detail
