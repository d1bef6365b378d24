#include "tapewatch/device.h"

#include <charconv>

#include "core/frame.h"

namespace tapewatch {
namespace {

Device parse_device(std::string_view name) {
  const std::string_view type = name.substr(0, name.find(':'));
  int index = 0;
  bool valid = type == "cpu" || type == "cuda";
  if (valid && type.size() < name.size()) {
    const char* end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + type.size() + 1, end, index);
    valid = parsed.ec == std::errc() && parsed.ptr == end && index >= 0;
  }
  if (!valid) detail::fail(R"("{}" is not a device; use "cpu", "cuda" or "cuda:N")", detail::printable(name));
  return {type == "cpu" ? kCPU : kCUDA, index};
}

}  // namespace

Device::Device(const std::string& name, CallSite site) : Device(kCPU) {
  const detail::Frame frame("Device", site);
  *this = parse_device(name);
}

std::string Device::str() const { return is_cpu() ? "cpu" : "cuda:" + std::to_string(index_); }

}  // namespace tapewatch
