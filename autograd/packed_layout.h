// The compact form in which nodes store shapes and strides.
#pragma once

#include <cstdint>

#include "core/layout.h"
#include "core/memory/pool.h"

namespace tapewatch::detail {

// A Layout in a fifth of the space, for nodes: the size of a graph decides how much of it stays in the cache.
// Contiguous strides are not stored. It is assigned once.
class PackedLayout {
 public:
  PackedLayout() {}  // NOLINT(modernize-use-equals-default): leaves the values unset
  ~PackedLayout() {
    if (count() > kInline) pool::deallocate(spilled_, count() * sizeof(int64_t));
  }
  PackedLayout(const PackedLayout&) = delete;
  PackedLayout& operator=(const PackedLayout&) = delete;

  void assign(const Layout& layout, bool contiguous) {
    const size_t rank = layout.rank();
    const size_t count = contiguous ? rank : 2 * rank;
    int64_t* values = inline_;
    if (count > kInline) values = spilled_ = static_cast<int64_t*>(pool::allocate(count * sizeof(int64_t)));
    for (size_t d = 0; d < rank; ++d) values[d] = layout.sizes.data()[d];
    for (size_t d = rank; d < count; ++d) values[d] = layout.strides.data()[d - rank];
    offset_ = layout.offset;
    rank_ = static_cast<uint8_t>(rank);
    strided_ = !contiguous;
  }

  int64_t offset() const { return offset_; }
  IntArrayRef sizes() const { return {values(), rank_}; }
  Layout unpack() const {
    if (!strided_) return Layout::contiguous(sizes(), offset_);
    return {sizes(), IntArrayRef(values() + rank_, rank_), offset_};
  }

 private:
  static constexpr size_t kInline = 2;
  size_t count() const { return size_t{rank_} << (strided_ ? 1 : 0); }
  const int64_t* values() const { return count() > kInline ? spilled_ : inline_; }

  int64_t offset_;
  union {
    int64_t inline_[kInline];
    int64_t* spilled_;
  };
  uint8_t rank_ = 0;
  bool strided_ = false;
};

}  // namespace tapewatch::detail
