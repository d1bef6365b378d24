// Optional: std::span and std::vector as tensors, and back.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "tapewatch/factories.h"
#include "tapewatch/interop.h"

namespace tapewatch {

// A 1-D tensor on the span's memory, which must outlive the tensor as for from_blob; view() gives it a shape. A span of
// const elements gives a read-only tensor.
template <class T, size_t kExtent>
Tensor from_span(std::span<T, kExtent> values, TAPEWATCH_SITE) {
  auto* const data = const_cast<std::remove_const_t<T>*>(values.data());
  return detail::on_memory(detail::kBorrowedAs<T>, from_blob(data, {std::ssize(values)}, detail::dtype_of<T>(), site));
}

// The tensor takes ownership of the vector's memory. Pass the vector with std::move, or it is copied first.
template <class T>
Tensor from_vector(std::vector<T> values, TAPEWATCH_SITE) {
  static_assert(!std::is_same_v<T, bool>, "std::vector<bool> has no array of bool; use uint8_t");
  const auto owner = std::make_shared<std::vector<T>>(std::move(values));
  const Deleter release = [owner](void* /*data*/) {};
  return detail::on_memory(detail::Memory::TakenOver,
                           from_blob(owner->data(), {std::ssize(*owner)}, release, detail::dtype_of<T>(), site));
}

// The elements of a contiguous CPU tensor, valid while the tensor lives. Unless T is const, autograd cannot see writes
// through the span, and so saves copies of the tensor from then on.
template <class T>
std::span<T> as_span(const Tensor& tensor, TAPEWATCH_SITE) {
  void* const data = detail::host_data("as_span", tensor, detail::dtype_of<T>(), detail::Wanted::Contiguous,
                                       !std::is_const_v<T>, site);
  return {static_cast<T*>(data), static_cast<size_t>(tensor.numel())};
}
template <class T>
void as_span(const Tensor&& tensor) = delete;  // it would outlive the tensor

// A copy in row-major order, from any device, strides and dtype.
template <class T>
std::vector<T> to_vector(const Tensor& tensor, TAPEWATCH_SITE) {
  const Tensor host = tensor.to(Device(kCPU), detail::dtype_of<T>(), false, false, site).contiguous(site);
  const std::span<const T> values = as_span<const T>(host, site);
  return {values.begin(), values.end()};
}

}  // namespace tapewatch
