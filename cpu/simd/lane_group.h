// Vector reductions along one axis, contiguous or strided. A row here is the elements that reduce to one result.
#pragma once

#include "cpu/simd/tile.h"

namespace tapewatch::detail::cpu::TW_ISA {

template <class T, size_t... kLane>
TW_PORTABLE Vec<T> lane_numbers(std::index_sequence<kLane...> /*unused*/) {
  return Vec<T>(Native<T>{static_cast<T>(kLane)...});
}

// A butterfly reduction over the lanes, which leaves the result in every lane.
template <size_t kDistance = 1, class T, class Op, size_t... kLane>
TW_PORTABLE Vec<T> reduce_lanes(Vec<T> x, const Op& op, std::index_sequence<kLane...> lanes) {
  if constexpr (kDistance == sizeof...(kLane)) {
    return x;
  } else {
    return reduce_lanes<2 * kDistance>(op(x, Vec<T>(__builtin_shufflevector(x.raw, x.raw, (kLane ^ kDistance)...))), op,
                                       lanes);
  }
}

// A sum in double for each lane of a Vec<T>.
template <class T>
class LaneSums {
 public:
  TW_PORTABLE void add(Vec<T> terms) {
    if constexpr (kIsDouble) {
      low_ = low_ + terms;
    } else {
      low_ = low_ + widened_half<0>(terms);
      high_ = high_ + widened_half<1>(terms);
    }
  }

  TW_PORTABLE void add_squares(Vec<T> terms) {
    if constexpr (kIsDouble) {
      low_ = low_ + terms * terms;
    } else {
      low_ = low_ + widened_half<0>(terms) * widened_half<0>(terms);
      high_ = high_ + widened_half<1>(terms) * widened_half<1>(terms);
    }
  }

  TW_PORTABLE double total() const {
    const auto plus = [](Vec<double> a, Vec<double> b) TW_INLINED { return a + b; };
    return reduce_lanes(kIsDouble ? low_ : low_ + high_, plus, kEachLane<double>).raw[0];
  }

  // Each lane's sum, divided by `divisor`.
  TW_PORTABLE Vec<T> each_over(double divisor) const {
    if constexpr (kIsDouble) {
      return low_ / divisor;
    } else {
      return narrowed(low_ / divisor, high_ / divisor, kEachLane<float>);
    }
  }

  TW_PORTABLE void add_to(double* totals, int64_t count) const {
    const int64_t lower = count < kHalf ? count : kHalf, upper = count - lower;
    (Vec<double>::load(totals, lower) + low_).store(totals, lower);
    if (upper > 0) (Vec<double>::load(totals + kHalf, upper) + high_).store(totals + kHalf, upper);
  }

 private:
  static constexpr bool kIsDouble = sizeof(T) == sizeof(double);
  static constexpr int kHalf = Vec<double>::kLanes;
  Vec<double> low_ = 0, high_ = 0;
};

// The position of one vector in a LaneGroup: `count` elements at `offset`, which is `column` elements into segment
// `segment`.
struct Place {
  template <class T>
  TW_PORTABLE Vec<T> load(const T* array) const {
    return Vec<T>::load(array + offset, count);
  }
  template <class T>
  TW_PORTABLE void store(T* array, Vec<T> values) const {
    values.store(array + offset, count);
  }

  int64_t offset, count;
  int64_t segment, column;
};

// The rows that are reduced together, stored as `segments` contiguous segments of `length` elements. Without
// kSideBySide, all of them form one row. With it, each lane has a row of its own, with one element in each segment.
template <class T, bool kSideBySide>
struct LaneGroup {
  static constexpr int kLanes = Vec<T>::kLanes;
  static constexpr bool kIsSideBySide = kSideBySide;

  template <class Visitor>
  TW_PORTABLE void for_each(const Visitor& visit) const {
    for (int64_t segment = 0; segment < segments; ++segment) {
      const int64_t start = first + segment * segment_stride;
      int64_t column = 0;
      for (; !kSideBySide && column + kLanes <= length; column += kLanes)
        visit(Place{start + column, kLanes, segment, column});
      if (column < length) visit(Place{start + column, length - column, segment, column});
    }
  }

  // Replaces the lanes past the end of the row with `filler`.
  TW_PORTABLE static Vec<T> only(Place place, Vec<T> values, T filler) {
    if (kSideBySide || place.count == kLanes) return values;
    return where(lane_numbers<T>(kEachLane<T>) < place.count, values, filler);
  }

  // Hardware prefetchers miss strides this long, so this prefetches for the group after next.
  TW_PORTABLE static void prefetch_ahead(Place place, const T* array) {
    if constexpr (kSideBySide) prefetch_line(reinterpret_cast<uintptr_t>(array + place.offset) + 2 * kVectorBytes);
  }

  // Gives each lane its row's sum, divided by `divisor`.
  TW_PORTABLE Vec<T> over(const LaneSums<T>& sums, double divisor) const {
    if constexpr (kSideBySide) return sums.each_over(divisor);
    return sums.total() / divisor;
  }
  TW_PORTABLE double size() const { return static_cast<double>(kSideBySide ? segments : segments * length); }

  // load_result and store_result access an array that has one element for each row.
  TW_PORTABLE Vec<T> load_result(const T* array) const {
    return kSideBySide ? Vec<T>::load(array + first_row, length) : Vec<T>(array[first_row]);
  }
  TW_PORTABLE void store_result(T* array, Vec<T> values) const {
    values.store(array + first_row, kSideBySide ? length : 1);
  }

  int64_t first, segments, segment_stride, length;
  int64_t first_row;
};

// Calls `visit(group)` for the lane groups [begin, end) of a reduction over the middle dim of [outer, extent, inner].
template <class T, class Visitor>
TW_PORTABLE void for_each_lane_group(int64_t extent, int64_t inner, int64_t begin, int64_t end, const Visitor& visit) {
  constexpr int kLanes = Vec<T>::kLanes;
  if (inner == 1) {
    for (int64_t row = begin; row < end; ++row) visit(LaneGroup<T, false>{row * extent, 1, 0, extent, row});
    return;
  }
  const int64_t per_block = (inner + kLanes - 1) / kLanes;
  for (int64_t block = begin / per_block, column = begin % per_block * kLanes; begin < end; ++begin) {
    const int64_t width = inner - column < kLanes ? inner - column : kLanes;
    visit(LaneGroup<T, true>{block * extent * inner + column, extent, inner, width, block * inner + column});
    column += kLanes;
    if (column < inner) continue;
    column = 0;
    ++block;
  }
}

}  // namespace tapewatch::detail::cpu::TW_ISA
