// Formats values for messages, and escapes users' text.
#include "core/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <ostream>

#include "core/dtype.h"

namespace tapewatch {
namespace detail {
namespace {

// The bytes of the UTF-8 character at the start of `text`, or 0 if it is invalid or not printable.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | (next & 0x3FU);
  }
  // The lowest code point of each length. Lower ones are overlong encodings or C1 controls, which some terminals obey.
  constexpr std::array<uint32_t, 5> kLeast = {0, 0, 0xA0, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  const bool reorders_line = (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return code < kLeast[length] || code > 0x10FFFF || surrogate || reorders_line ? 0 : length;
}

}  // namespace

std::string to_text(IntArrayRef values) { return fmt::format("[{}]", fmt::join(values, ", ")); }

std::string to_text(ScalarType dtype) { return traits_of(dtype).name; }

std::string to_text(Scalar value) {
  if (value.isBoolean()) return value.toBool() ? "true" : "false";
  return value.isFloatingPoint() ? fmt::format("{}", value.toDouble()) : fmt::format("{}", value.toLong());
}

std::string to_text(Device device) { return device.str(); }

std::string to_text(CallSite site) { return fmt::format("{}:{}", printable(site.file()), site.line()); }

std::string printable(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    if (length > 0) {
      safe += text.substr(0, length);
    } else {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return safe;
}

}  // namespace detail

std::ostream& operator<<(std::ostream& out, IntArrayRef values) { return out << detail::to_text(values); }
std::ostream& detail::print(std::ostream& out, ScalarType dtype) { return out << to_text(dtype); }
std::ostream& detail::print(std::ostream& out, Scalar value) { return out << to_text(value); }
std::ostream& operator<<(std::ostream& out, Device device) { return out << detail::to_text(device); }

}  // namespace tapewatch
