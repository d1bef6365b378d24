// Non-owning lists, for parameters such as sizes and dims.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <type_traits>
#include <vector>

#include "tapewatch/call_site.h"

namespace tapewatch {

namespace detail {
[[noreturn]] void fail_on_position(size_t position, size_t size, CallSite site);
}

// A non-owning view of a list, for parameters. Accepts one value, a braced list, an array or a vector.
template <class T>
class ArrayRef {
 public:
  using value_type = T;

  constexpr ArrayRef() = default;
  constexpr ArrayRef(const T& only) : data_(&only), size_(1) {}
  constexpr ArrayRef(const std::initializer_list<T>& list) : ArrayRef(std::data(list), list.size()) {}
  constexpr ArrayRef(const T* data, size_t size) : data_(data), size_(size) {}
  template <class Allocator>
  ArrayRef(const std::vector<T, Allocator>& values) : data_(values.data()), size_(values.size()) {}
  template <size_t N>
  constexpr ArrayRef(const std::array<T, N>& values) : data_(values.data()), size_(N) {}
  template <size_t N>
  constexpr ArrayRef(const T (&values)[N]) : data_(values), size_(N) {}

  constexpr const T* data() const { return data_; }
  constexpr size_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr const T* begin() const { return data_; }
  constexpr const T* end() const { return data_ + size_; }
  constexpr const T& operator[](size_t index) const { return data_[index]; }
  constexpr const T& at(size_t index, TAPEWATCH_SITE) const {
    if (index >= size_) detail::fail_on_position(index, size_, site);
    return data_[index];
  }
  constexpr const T& front() const { return data_[0]; }
  constexpr const T& back() const { return data_[size_ - 1]; }
  constexpr ArrayRef slice(size_t start) const { return ArrayRef(data_ + start, size_ - start); }
  constexpr ArrayRef slice(size_t start, size_t count) const { return ArrayRef(data_ + start, count); }
  constexpr bool equals(ArrayRef other) const { return *this == other; }
  std::vector<T> vec() const { return std::vector<T>(begin(), end()); }

 private:
  const T* data_ = nullptr;
  size_t size_ = 0;
};

using IntArrayRef = ArrayRef<int64_t>;

constexpr bool operator==(IntArrayRef a, IntArrayRef b) {
  if (a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i]) return false;
  }
  return true;
}

std::ostream& operator<<(std::ostream& out, IntArrayRef values);

// The dims of a reduction. No list, or an empty one, means all of them.
class OptionalIntArrayRef {
 public:
  OptionalIntArrayRef(std::nullopt_t /*unused*/) {}
  OptionalIntArrayRef(IntArrayRef values) : values_(values) {}
  OptionalIntArrayRef(const std::initializer_list<int64_t>& values) : values_(values) {}
  OptionalIntArrayRef(const std::vector<int64_t>& values) : values_(values) {}
  template <size_t N>
  OptionalIntArrayRef(const std::array<int64_t, N>& values) : values_(values) {}
  template <class Integer>
  requires(std::is_integral_v<Integer> && !std::is_same_v<Integer, bool>) OptionalIntArrayRef(Integer only)
      : only_(static_cast<int64_t>(only)) {}

  IntArrayRef values() const { return only_ ? IntArrayRef(*only_) : values_; }

 private:
  IntArrayRef values_;
  std::optional<int64_t> only_;
};

}  // namespace tapewatch
