#include "tapewatch/device.h"

#include <charconv>

#include "core/backend.h"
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

bool cuda::is_available() { return device_count() > 0; }

void cuda::synchronize(int index, CallSite site) {
  const detail::Frame frame("cuda::synchronize", site);
  detail::backend_for(Device(kCUDA, index)).synchronize();
}

}  // namespace tapewatch
