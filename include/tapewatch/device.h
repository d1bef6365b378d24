// Where a tensor's memory is: on the CPU or on a CUDA device.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>

#include "tapewatch/call_site.h"

namespace tapewatch {

enum class DeviceType : uint8_t { CPU, CUDA };
inline constexpr DeviceType kCPU = DeviceType::CPU;
inline constexpr DeviceType kCUDA = DeviceType::CUDA;

class Device {
 public:
  constexpr Device(DeviceType type, int index = 0) : type_(type), index_(type == kCPU || index == -1 ? 0 : index) {}
  // Parses "cpu", "cuda" or "cuda:1".
  Device(const std::string& name, TAPEWATCH_SITE);

  constexpr DeviceType type() const { return type_; }
  constexpr int index() const { return index_; }
  constexpr bool has_index() const { return type_ != kCPU; }
  constexpr bool is_cpu() const { return type_ == kCPU; }
  constexpr bool is_cuda() const { return type_ == kCUDA; }
  std::string str() const;

  friend constexpr bool operator==(Device a, Device b) { return a.type_ == b.type_ && a.index_ == b.index_; }

 private:
  DeviceType type_;
  int index_;
};

std::ostream& operator<<(std::ostream& out, Device device);

}  // namespace tapewatch
