// The loops that gather and scatter have in common.
#pragma once

#include <algorithm>

#include "core/backend/backend.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {

// Slices with fewer elements than this are indexed one element at a time.
inline constexpr int64_t kWideSlice = 16;
inline constexpr int64_t kPrefetchSlices = 8;

inline bool is_out_of_range(int64_t index, int64_t extent) {
  return static_cast<uint64_t>(index) >= static_cast<uint64_t>(extent);
}

// Throws for the first index that is out of range.
void check_indices(const IndexCall& call);

template <class T>
void prefetch_slice(const T* first, int64_t count) {
  constexpr int64_t kPerCacheLine = 64 / sizeof(T), kMaxCacheLines = 4;
  for (int64_t i = 0; i < std::min(count, kMaxCacheLines * kPerCacheLine); i += kPerCacheLine)
    __builtin_prefetch(first + i);
}

// The table element that a value corresponds to. in_block() is its offset in a contiguous copy of the ColumnBlock.
struct IndexedElement {
  int64_t in_table() const { return index * inner + column; }
  int64_t in_block() const { return index * width + column; }
  int64_t index, column, inner, width;
};

// Some inner columns at one outer index, few enough that their part of the table stays in the cache.
template <class T>
class ColumnBlock {
 public:
  static int64_t max_columns(const IndexCall& call) {
    constexpr int64_t kCachedElements = 1 << 13;
    return std::min(
        call.shape.inner,
        std::max(kCachedElements / std::max<int64_t>(call.shape.extent, 1) / kWideSlice, int64_t{1}) * kWideSlice);
  }

  // Calls `task(visit_all)` on each thread, where `visit_all(visit)` calls `visit(block)` for that thread's blocks.
  // With `splits_indices`, the indices of a block may be divided among threads too.
  template <class Task>
  static void parallel_blocks(const IndexCall& call, bool splits_indices, const Task& task) {
    const int64_t block_width = max_columns(call), column_blocks = ceil_div(call.shape.inner, block_width);
    const int64_t length =
        splits_indices ? std::min(call.count, ceil_div(kParallelElements / 8, block_width)) : call.count;
    const int64_t index_chunks = ceil_div(call.count, length);
    // In a long dim, each index misses the cache. That costs as much as many elements, so few indices are worth
    // threads.
    constexpr int64_t kCostPerMiss = 128;
    const int64_t cost = std::max(length, std::min(call.shape.extent, kCostPerMiss * length)) * block_width + 32;
    parallel_ranges(call.shape.outer * column_blocks * index_chunks, cost, [&](Range chunk) {
      task([&](const auto& visit) {
        int64_t outer = chunk.begin / index_chunks / column_blocks,
                column = chunk.begin / index_chunks % column_blocks * block_width,
                index_chunk = chunk.begin % index_chunks;
        for (int64_t remaining = chunk.size(); remaining > 0; --remaining) {
          visit(ColumnBlock(call, outer, {column, std::min(column + block_width, call.shape.inner)},
                            {index_chunk * length, std::min((index_chunk + 1) * length, call.count)}));
          index_chunk = index_chunk + 1 < index_chunks ? index_chunk + 1 : 0;
          if (index_chunk == 0) column = column + block_width < call.shape.inner ? column + block_width : 0;
          if (index_chunk == 0 && column == 0) ++outer;
        }
      });
    });
  }

  // Calls `visit(value, element)` for each value of the block.
  template <class Visitor>
  [[gnu::always_inline]] void for_each_value(const Visitor& visit) const {
    if (inner == 1) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < count_; ++i) visit(values_[i], IndexedElement{index_[i], 0, 1, 1});
      return;
    }
    for (int64_t i = 0; i < count_; ++i) {
      if (width < inner && i + kPrefetchSlices < count_) {
        prefetch_slice(values_ + (i + kPrefetchSlices) * inner, width);
        prefetch_slice(index_ + (i + kPrefetchSlices) * inner, width);
      }
      for (int64_t column = 0; column < width; ++column)
        visit(values_[i * inner + column],
              IndexedElement{index_[per_element_ ? i * inner + column : i], column, inner, width});
    }
  }

  T* table;
  int64_t inner, width;

 private:
  ColumnBlock(const IndexCall& call, int64_t outer, Range columns, Range indices)
      : table(static_cast<T*>(call.table) + outer * call.shape.extent * call.shape.inner + columns.begin),
        inner(call.shape.inner),
        width(columns.size()),
        count_(indices.size()),
        per_element_(call.per_element) {
    const int64_t first = (outer * call.count + indices.begin) * inner + columns.begin;
    values_ = static_cast<T*>(call.values) + first;
    index_ = call.index + (per_element_ ? first : indices.begin);
  }

  T* values_;
  const int64_t* index_;
  int64_t count_;
  bool per_element_;
};

inline bool indexes_single_elements(const IndexCall& call) { return call.per_element || call.shape.inner < kWideSlice; }

// Calls `visit(outer, i)` in parallel, for each outer index and each i in [0, call.count).
template <class Visitor>
void for_each_slice(const IndexCall& call, const Visitor& visit) {
  parallel_ranges(call.shape.outer * call.count, call.shape.inner, [&](Range chunk) {
    for (int64_t done = chunk.begin, outer = done / call.count, i = done % call.count; done < chunk.end; ++done) {
      visit(outer, i);
      if (++i < call.count) continue;
      i = 0;
      ++outer;
    }
  });
}

}  // namespace tapewatch::detail::cpu
