// Reads a PLY file. The header lists elements, each with a row count and typed properties.
// Other elements than the vertices are skipped if they have lists, as faces do.
#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <vector>

#include "io/formats.h"
#include "tapewatch/error.h"

namespace tapewatch::detail {
namespace {

struct PlyProperty {
  std::string_view name;
  StoredType type;
  std::optional<StoredType> length_type;  // set if the property is a list
};

struct PlyElement {
  std::string_view name;
  int64_t count;
  std::vector<PlyProperty> properties;

  bool is_skipped() const {
    return name != "vertex" && std::ranges::any_of(properties, [](const PlyProperty& property) {
             return property.length_type.has_value();
           });
  }
};

// The views point into the bytes that were parsed. `body` is the part of them after the header.
struct PlyHeader {
  bool is_text;
  std::vector<PlyElement> elements;
  std::string_view body;
};

inline constexpr int64_t kLongestPlyHeader = 1 << 20;

// Removes and returns the next word of `text`. The result is empty at the end of a line.
std::string_view take_word(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r"), text.size()));
  const size_t length = std::min(text.find_first_of(" \t\r\n"), text.size());
  return std::exchange(text, text.substr(length)).substr(0, length);
}

struct TypeName {
  std::string_view plain, sized;
  char kind;
  int bytes;
};
constexpr TypeName kTypes[] = {{"char", "int8", 'i', 1},     {"uchar", "uint8", 'u', 1},   {"short", "int16", 'i', 2},
                               {"ushort", "uint16", 'u', 2}, {"int", "int32", 'i', 4},     {"uint", "uint32", 'u', 4},
                               {"float", "float32", 'f', 4}, {"double", "float64", 'f', 8}};

class HeaderParser {
 public:
  HeaderParser(const Input& input, std::string_view bytes) : input_(input), header_{false, {}, bytes} {}

  PlyHeader parse() {
    if (const size_t end = header_.body.find("ply\r");
        end <= 3 && header_.body.find_first_not_of('\n', end + 4) == end + 4)
      input_.refuse("its lines end in CR alone; convert them to LF");
    next_line();
    for (next_line(); true; next_line()) {
      const std::string_view keyword = take_word(rest_);
      if (keyword.empty() || keyword == "comment" || keyword == "obj_info") continue;
      if (keyword == "format" && format_.empty()) {
        read_format();
      } else if (keyword == "element" && !format_.empty()) {
        read_element();
      } else if (keyword == "property" && !header_.elements.empty()) {
        read_property();
      } else {
        if (keyword != "end_header") refuse_line();
        return header_;
      }
    }
  }

 private:
  [[noreturn]] void refuse_line() const {
    input_.refuse("the PLY header is damaged, in the line {}", quoted_name(line_));
  }

  void next_line() {
    const size_t end = header_.body.find('\n');
    if (end == std::string_view::npos && input_.remaining() > 0)
      input_.refuse("the PLY header is longer than {} bytes", kLongestPlyHeader);
    if (end == std::string_view::npos) input_.refuse("the file is truncated: the PLY header has no end");
    rest_ = line_ = header_.body.substr(0, end);
    header_.body.remove_prefix(end + 1);
  }

  void read_format() {
    format_ = take_word(rest_);
    header_.is_text = format_ == "ascii";
    if (!header_.is_text && format_ != "binary_little_endian" && format_ != "binary_big_endian") refuse_line();
    if (const std::string_view version = take_word(rest_); !version.empty() && version[0] != '1') refuse_line();
  }

  void read_element() {
    PlyElement element{take_word(rest_), -1, {}};
    const std::string_view digits = take_word(rest_);
    const char* const end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, element.count).ptr != end || element.count < 0) refuse_line();
    header_.elements.push_back(element);
  }

  StoredType type_named(std::string_view word) const {
    const auto* found =
        std::ranges::find_if(kTypes, [&](const TypeName& type) { return word == type.plain || word == type.sized; });
    if (found == std::end(kTypes)) refuse_line();
    return *StoredType::find(found->kind, found->bytes,
                             (format_ == "binary_big_endian") != (std::endian::native == std::endian::big));
  }

  void read_property() {
    PlyProperty property{};
    std::string_view word = take_word(rest_);
    if (word == "list") {
      property.length_type = type_named(take_word(rest_));
      if (property.length_type->kind == 'f') refuse_line();
      word = take_word(rest_);
    }
    property.type = type_named(word);
    // Some programs write names with spaces in them.
    const std::string_view name = rest_.substr(0, rest_.find_last_not_of(" \t\r") + 1);
    property.name = name.substr(std::min(name.find_first_not_of(" \t"), name.size()));
    if (property.name.empty() || std::ranges::any_of(property.name, [](unsigned char byte) { return byte < ' '; }))
      refuse_line();
    header_.elements.back().properties.push_back(property);
  }

  const Input& input_;
  PlyHeader header_;
  std::string_view format_, line_, rest_;
};

constexpr double kFloatOverflow = 0x1p128 - 0x1p103;  // the smallest double that rounds to float infinity

// Parses the rows after the header. Values pass as doubles, which hold every PLY type exactly.
class Body {
 public:
  // Reads the rest of the file. First refuses a file that is too short for the header's counts, even with empty lists
  // and one-digit values.
  Body(Input& input, const PlyHeader& header, LoadBudget& budget) : input_(input), is_text_(header.is_text) {
    int64_t left = std::ssize(header.body) + input.remaining() + (is_text_ ? 1 : 0);
    for (const PlyElement& element : header.elements) {
      element_ = element.name;
      int64_t least = 0;
      for (const PlyProperty& property : element.properties)
        least += is_text_ ? 2 : property.length_type.value_or(property.type).bytes;
      if (least > 0 && element.count > left / least) refuse_short();
      left -= least * element.count;
    }
    budget.take(input, input.remaining());
    bytes_ = header.body;
    bytes_.resize(header.body.size() + input.remaining());
    input.read(bytes_.data() + header.body.size(), input.remaining(), "the file");
    rest_ = bytes_;
  }

  void expect_end() const {
    // A blank line after the header shifts binary data, and the bytes then left over can look like white space.
    const bool may_be_shifted = !is_text_ && !rest_.empty() && bytes_.find_first_of("\r\n") == 0;
    if (may_be_shifted || rest_.find_first_not_of(" \t\r\n") != std::string_view::npos)
      input_.refuse("{} bytes follow the last element: the file is damaged, or its header is wrong", rest_.size());
  }

  // Calls `visit(row, column, value)` for each property that is not a list.
  template <class Visitor>
  void read(const PlyElement& element, const Visitor& visit) {
    element_ = element.name;
    for (row_ = 0; row_ < element.count && !element.properties.empty(); ++row_) {
      has_wrapped_ = false;
      if (is_text_) skip_space();
      for (size_t column = 0; column < element.properties.size(); ++column) {
        const PlyProperty& property = element.properties[column];
        const double value = next(property.length_type.value_or(property.type));
        if (!property.length_type) {
          visit(row_, column, value);
          continue;
        }
        if (value < 0) refuse_row("a list of negative length");
        for (auto left = static_cast<int64_t>(value); left > 0; --left) next(property.type);
      }
      if (is_text_ && !take_word(rest_).empty())
        refuse_row(has_wrapped_ ? "fewer values than the header names" : "more values than the header names");
    }
  }

  // Text rows with faults are skipped as one line each. Surplus lines at the end could be vertices that the header has
  // not counted, so they pass only if the first row is sound.
  void skip(const PlyElement& element, bool is_last) {
    const std::string_view start = rest_;
    try {
      read(element, [](int64_t, size_t, double) {});
    } catch (const Error&) {
      if (!is_text_) throw;
      is_last = is_last && row_ > 0;
      rest_ = start;
      for (int64_t row = 0; row < element.count; ++row) {
        skip_space();
        if (rest_.empty()) refuse_short();
        rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
      }
    }
    if (is_text_ && is_last && element.count > 0) rest_ = {};
  }

 private:
  [[noreturn]] void refuse_short() const {
    input_.refuse("the file is truncated: it ends within the element {}", quoted_name(element_));
  }
  [[noreturn]] void refuse_row(const std::string& what) const {
    input_.refuse("row {} of the element {} has {}", row_, quoted_name(element_), what);
  }

  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  double next(StoredType type) { return is_text_ ? next_word(type) : next_binary(type); }

  double next_word(StoredType type) {
    std::string_view word = take_word(rest_);
    if (word.empty()) {
      has_wrapped_ = true;
      skip_space();
      word = take_word(rest_);
    }
    if (word.empty()) refuse_short();
    double value = 0;
    const char* const digits = word.data() + (word[0] == '+' && !word.starts_with("+-") ? 1 : 0);
    const auto [end, error] = std::from_chars(digits, word.data() + word.size(), value);
    // Parse a float32 directly, since converting the double would round twice.
    if (float narrow = 0; type.kind == 'f' && type.bytes == 4 && std::from_chars(digits, end, narrow).ec == std::errc())
      value = narrow;
    const double count = std::ldexp(1, 8 * type.bytes), lowest = type.kind == 'i' ? -count / 2 : 0;
    const bool fits = type.kind == 'f' ? type.bytes == 8 || std::isinf(value) || !(std::abs(value) >= kFloatOverflow)
                                       : value == std::floor(value) && value >= lowest && value < lowest + count;
    if (error != std::errc() || end != word.data() + word.size() || !fits)
      refuse_row(quoted_name(word) + ", which is no number of its type");
    return value;
  }

  double next_binary(StoredType type) {
    if (std::ssize(rest_) < type.bytes) refuse_short();
    const bool is_big_endian = type.swapped != (std::endian::native == std::endian::big);
    uint64_t bits = 0;
    for (int i = 0; i < type.bytes; ++i)
      bits = bits << 8 | static_cast<uint8_t>(rest_[is_big_endian ? i : type.bytes - 1 - i]);
    rest_.remove_prefix(type.bytes);
    if (type.kind == 'f')
      return type.bytes == 4 ? std::bit_cast<float>(static_cast<uint32_t>(bits)) : std::bit_cast<double>(bits);
    const int sign_shift = type.kind == 'i' ? 64 - 8 * type.bytes : 0;
    return static_cast<double>(static_cast<int64_t>(bits << sign_shift) >> sign_shift);
  }

  const Input& input_;
  std::string bytes_;
  std::string_view rest_, element_;
  bool is_text_, has_wrapped_ = false;
  int64_t row_ = 0;
};

// Three properties that load as one tensor of [N, 3].
struct Triple {
  const char* name;
  std::array<std::string_view, 3> parts;
};
constexpr Triple kTriples[] = {
    {"points", {"x", "y", "z"}}, {"normals", {"nx", "ny", "nz"}}, {"colors", {"red", "green", "blue"}}};

// The tensor that receives a property's values, and their position in it.
struct Column {
  const TensorImpl* tensor = nullptr;
  int64_t stride = 1, offset = 0;
};

std::vector<Column> allocate_columns(const Input& input, const PlyElement& element, NamedTensors& tensors,
                                     LoadBudget& budget) {
  const std::vector<PlyProperty>& properties = element.properties;
  const bool is_vertex = element.name == "vertex";
  const auto add = [&](std::string_view name, ScalarType dtype, IntArrayRef sizes) {
    Tensor& tensor = tensors[is_vertex ? std::string(name) : fmt::format("{}.{}", element.name, name)];
    if (tensor.defined()) input.refuse("the element {} has {} twice", quoted_name(element.name), quoted_name(name));
    budget.take(input, checked_numel(sizes), size_of(dtype));
    return &impl(tensor = allocate(host_backend(), dtype, sizes));
  };
  std::vector<Column> columns(properties.size());
  for (const Triple& triple : kTriples) {
    std::vector<size_t> indices;
    for (const std::string_view part : triple.parts) {
      const auto found = std::ranges::find(properties, part, &PlyProperty::name);
      if (found != properties.end() && !found->length_type) indices.push_back(found - properties.begin());
    }
    if (!is_vertex || indices.size() < triple.parts.size() ||
        std::ranges::count(properties, triple.name, &PlyProperty::name) > 0)
      continue;
    const ScalarType first = properties[indices[0]].type.dtype;
    const bool are_alike =
        std::ranges::all_of(indices, [&](size_t index) { return properties[index].type.dtype == first; });
    const TensorImpl* tensor = add(triple.name, are_alike ? first : kFloat64, {element.count, 3});
    for (int64_t i = 0; i < 3; ++i) columns[indices[i]] = {tensor, 3, i};
  }
  for (size_t i = 0; i < properties.size(); ++i) {
    if (columns[i].tensor == nullptr && !properties[i].length_type)
      columns[i].tensor = add(properties[i].name, properties[i].type.dtype, {element.count});
  }
  return columns;
}

}  // namespace

Contents read_ply(Input& input) {
  const std::string start = input.read_text(std::min(input.remaining(), kLongestPlyHeader), "the header");
  const PlyHeader header = HeaderParser(input, start).parse();
  if (std::ranges::count(header.elements, "vertex", &PlyElement::name) != 1)
    input.refuse("it needs one element named vertex");
  LoadBudget budget;
  Body body(input, header, budget);
  Contents contents;
  for (const PlyElement& element : header.elements) {
    if (element.is_skipped()) {
      body.skip(element, &element == &header.elements.back());
      continue;
    }
    NamedTensors tensors;
    const std::vector<Column> columns = allocate_columns(input, element, tensors, budget);
    body.read(element, [&](int64_t row, size_t column, double value) {
      const Column& to = columns[column];
      dispatch<BuiltInTypes>(to.tensor->dtype, [&]<class T>(T) {
        reinterpret_cast<T*>(to.tensor->data())[row * to.stride + to.offset] = static_cast<T>(value);
      });
    });
    if (element.name == "vertex" && tensors.size() == 1) contents.main = tensors.begin()->first;
    contents.tensors.merge(tensors);
    if (!tensors.empty()) input.refuse("it has {} twice", quoted_name(tensors.begin()->first));
  }
  body.expect_end();
  return contents;
}

}  // namespace tapewatch::detail
