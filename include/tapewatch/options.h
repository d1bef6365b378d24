// TensorOptions, which the functions that make tensors take.
#pragma once

#include <cstddef>
#include <optional>

#include "tapewatch/device.h"
#include "tapewatch/dtype.h"

namespace tapewatch {

// These exist for programs that were written for libtorch, and have no effect.
enum class StorageLayout : uint8_t { Strided };
inline constexpr StorageLayout kStrided = StorageLayout::Strided;
enum class MemoryFormat : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

// The dtype, device and requires_grad of a new tensor. What is left unset takes the factory's default.
class TensorOptions {
 public:
  constexpr TensorOptions() = default;
  constexpr TensorOptions(ScalarType dtype) : dtype_(dtype) {}
  constexpr TensorOptions(TypeMeta dtype) : dtype_(dtype) {}
  constexpr TensorOptions(Device device) : device_(device) {}
  constexpr TensorOptions(DeviceType type) : device_(type) {}
  constexpr TensorOptions(StorageLayout /*ignored*/) {}
  constexpr TensorOptions(MemoryFormat /*ignored*/) {}
  // An array, because a pointer parameter would also accept the shape {0}.
  template <size_t N>
  TensorOptions(const char (&device)[N], TAPEWATCH_SITE) : device_(Device(device, site)) {}

  [[nodiscard]] constexpr TensorOptions dtype(ScalarType value) const {
    TensorOptions changed = *this;
    changed.dtype_ = value;
    return changed;
  }
  template <class T>
  [[nodiscard]] constexpr TensorOptions dtype() const {
    return dtype(detail::dtype_of<T>());
  }
  [[nodiscard]] constexpr TensorOptions device(Device value) const {
    TensorOptions changed = *this;
    changed.device_ = value;
    return changed;
  }
  [[nodiscard]] constexpr TensorOptions device(DeviceType type, int index) const { return device(Device(type, index)); }
  [[nodiscard]] constexpr TensorOptions requires_grad(bool value) const {
    TensorOptions changed = *this;
    changed.requires_grad_ = value;
    return changed;
  }
  [[nodiscard]] constexpr TensorOptions layout(StorageLayout /*ignored*/) const { return *this; }
  [[nodiscard]] constexpr TensorOptions memory_format(MemoryFormat /*ignored*/) const { return *this; }
  [[nodiscard]] constexpr TensorOptions pinned_memory(bool /*ignored*/) const { return *this; }

  constexpr bool has_dtype() const { return dtype_.has_value(); }
  constexpr bool has_device() const { return device_.has_value(); }
  constexpr bool has_requires_grad() const { return requires_grad_.has_value(); }
  constexpr TypeMeta dtype() const { return TypeMeta(dtype_.value_or(kFloat32)); }
  constexpr Device device() const { return device_.value_or(kCPU); }
  constexpr bool requires_grad() const { return requires_grad_.value_or(false); }

 private:
  std::optional<ScalarType> dtype_;
  std::optional<Device> device_;
  std::optional<bool> requires_grad_;
};

constexpr TensorOptions dtype(ScalarType value) { return value; }
template <class T>
constexpr TensorOptions dtype() {
  return detail::dtype_of<T>();
}
constexpr TensorOptions device(Device value) { return value; }
constexpr TensorOptions requires_grad(bool value = true) { return TensorOptions().requires_grad(value); }

}  // namespace tapewatch
