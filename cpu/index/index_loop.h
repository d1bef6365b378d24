// Walks the picks of a IndexCall.
#pragma once

#include <algorithm>

#include "core/backend/backend.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {

// Slices of fewer elements are picked one element at a time.
inline constexpr int64_t kWideSlice = 16;
inline constexpr int64_t kSlicesAhead = 8;

inline bool is_outside(int64_t index, int64_t extent) {
  return static_cast<uint64_t>(index) >= static_cast<uint64_t>(extent);
}

// Throws for the first that is out of range.
void check_indices(const IndexCall& call);

template <class T>
void prefetch_slice(const T* first, int64_t count) {
  constexpr int64_t kPerLine = 64 / sizeof(T), kMostLines = 4;
  for (int64_t i = 0; i < std::min(count, kMostLines * kPerLine); i += kPerLine) __builtin_prefetch(first + i);
}

// A place in a strip.
struct Cell {
  int64_t in_table() const { return index * inner + column; }
  int64_t in_strip() const { return index * width + column; }
  int64_t index, column, inner, width;
};

// Some columns of one block, so few that their part of the table stays in the cache.
template <class T>
class Strip {
 public:
  static int64_t most_columns(const IndexCall& call) {
    constexpr int64_t kCachedElements = 1 << 13;
    return std::min(
        call.shape.inner,
        std::max(kCachedElements / std::max<int64_t>(call.shape.extent, 1) / kWideSlice, int64_t{1}) * kWideSlice);
  }

  // Calls `task(visit_all)` on each thread, where `visit_all(visit)` calls `visit(strip)` for that thread's strips.
  // If the indices may be `cut`, so are long strips.
  template <class Task>
  static void share_out(const IndexCall& call, bool cut, const Task& task) {
    const int64_t most = most_columns(call), across = ceil_div(call.shape.inner, most);
    const int64_t length = cut ? std::min(call.count, ceil_div(kParallelElements / 8, most)) : call.count;
    const int64_t cuts = ceil_div(call.count, length);
    parallel_ranges(call.shape.outer * across * cuts, length * most + 32, [&](Range mine) {
      task([&](const auto& visit) {
        int64_t block = mine.begin / cuts / across, column = mine.begin / cuts % across * most,
                part = mine.begin % cuts;
        for (int64_t left = mine.size(); left > 0; --left) {
          visit(Strip(call, block, {column, std::min(column + most, call.shape.inner)},
                      {part * length, std::min((part + 1) * length, call.count)}));
          part = part + 1 < cuts ? part + 1 : 0;
          if (part == 0) column = column + most < call.shape.inner ? column + most : 0;
          if (part == 0 && column == 0) ++block;
        }
      });
    });
  }

  // Calls `visit(picked, cell)`.
  template <class Visitor>
  [[gnu::always_inline]] void for_each_pick(const Visitor& visit) const {
    if (inner == 1) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < count_; ++i) visit(picked_[i], Cell{index_[i], 0, 1, 1});
      return;
    }
    for (int64_t i = 0; i < count_; ++i) {
      if (width < inner && i + kSlicesAhead < count_) {
        prefetch_slice(picked_ + (i + kSlicesAhead) * inner, width);
        prefetch_slice(index_ + (i + kSlicesAhead) * inner, width);
      }
      for (int64_t column = 0; column < width; ++column)
        visit(picked_[i * inner + column], Cell{index_[per_element_ ? i * inner + column : i], column, inner, width});
    }
  }

  T* table;
  int64_t inner, width;

 private:
  Strip(const IndexCall& call, int64_t block, Range columns, Range indices)
      : table(static_cast<T*>(call.table) + block * call.shape.extent * call.shape.inner + columns.begin),
        inner(call.shape.inner),
        width(columns.size()),
        count_(indices.size()),
        per_element_(call.per_element) {
    const int64_t first = (block * call.count + indices.begin) * inner + columns.begin;
    picked_ = static_cast<T*>(call.values) + first;
    index_ = call.index + (per_element_ ? first : indices.begin);
  }

  T* picked_;
  const int64_t* index_;
  int64_t count_;
  bool per_element_;
};

inline bool picks_elements(const IndexCall& call) { return call.per_element || call.shape.inner < kWideSlice; }

// Calls `visit(block, i)` for each of the outer blocks and each i below the count of indices.
template <class Visitor>
void for_each_slice(const IndexCall& call, const Visitor& visit) {
  parallel_ranges(call.shape.outer * call.count, call.shape.inner, [&](Range mine) {
    for (int64_t done = mine.begin, block = done / call.count, i = done % call.count; done < mine.end; ++done) {
      visit(block, i);
      if (++i < call.count) continue;
      i = 0;
      ++block;
    }
  });
}

}  // namespace tapewatch::detail::cpu
