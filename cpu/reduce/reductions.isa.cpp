// The kernels for sums and arg_reduce.
#include "cpu/runtime/tables.h"
#include "cpu/simd/lane_group.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

template <bool kSquared, class T, class Group>
TW_PORTABLE LaneSums<T> sums_of(const Group& lane_group, const T* array) {
  LaneSums<T> sums;
  lane_group.for_each([&](Place place)
                          TW_INLINED { kSquared ? sums.add_squares(place.load(array)) : sums.add(place.load(array)); });
  return sums;
}

template <bool kSquared, class T>
void sum_rows_of(const SummedRows<T>& rows, double* totals) {
  constexpr int64_t kMinForVectors = 6;
  const auto [first, count, stride, length, squared] = rows;
  for (int64_t row = 0; row < count && length < kMinForVectors; ++row) {
    double total = 0;
    TW_UNROLLED (i, kMinForVectors - 1) {
      if (i >= length) continue;
      const double term = first[row * stride + i];
      total += kSquared ? term * term : term;
    }
    totals[row] = total;
  }
  for (int64_t row = 0; row < count && length >= kMinForVectors; ++row)
    totals[row] = sums_of<kSquared>(LaneGroup<T, false>{row * stride, 1, 0, length, row}, first).total();
}

template <class T>
void sum_rows(const SummedRows<T>& rows, double* totals) {
  rows.squared ? sum_rows_of<true>(rows, totals) : sum_rows_of<false>(rows, totals);
}

// Takes a few rows at a time, so that each row is read sequentially.
template <class T>
void add_columns(const SummedRows<T>& rows, double* totals) {
  constexpr int64_t kLanes = Vec<T>::kLanes, kRowsAtOnce = 16;
  for (int64_t row = 0; row < rows.count; row += kRowsAtOnce) {
    const int64_t block_rows = rows.count - row < kRowsAtOnce ? rows.count - row : kRowsAtOnce;
    for (int64_t column = 0; column < rows.length; column += kLanes) {
      const int64_t width = rows.length - column < kLanes ? rows.length - column : kLanes;
      const LaneGroup<T, true> lane_group{row * rows.stride + column, block_rows, rows.stride, width, column};
      (rows.squared ? sums_of<true>(lane_group, rows.first) : sums_of<false>(lane_group, rows.first))
          .add_to(totals + column, width);
    }
  }
}

// Each lane tracks its first maximum or first NaN. A minimum is the maximum of the negated values.
template <class T>
void arg_reduce(const ArgReduceJob<T>& job, int64_t begin, int64_t end) {
  using Index = Position<T>;
  constexpr T kLowest = -__builtin_huge_valf();
  const Vec<T> sign = job.largest ? 1 : -1;
  const auto beats = [](Vec<T> next, Vec<T> best) TW_INLINED {
    return ~(next <= best) & (best == best);  // NOLINT(misc-redundant-expression)
  };
  const auto choose = [](Mask<T> mask, Vec<Index> a, Vec<Index> b)
                          TW_INLINED { return Vec<Index>(mask.raw ? a.raw : b.raw); };
  for_each_lane_group<T>(job.extent, job.inner, begin, end, [&]<class Group>(const Group& lane_group) TW_INLINED {
    Vec<Index> position = Group::kIsSideBySide ? 0 : lane_numbers<Index>(kEachLane<T>), found = position;
    Vec<T> best = kLowest;
    lane_group.for_each([&](Place place) TW_INLINED {
      lane_group.prefetch_ahead(place, job.in);
      const Vec<T> next = lane_group.only(place, sign * place.load(job.in), kLowest);
      const Mask<T> wins = beats(next, best);
      best = where(wins, next, best);
      found = choose(wins, position, found);
      position = position + (Group::kIsSideBySide ? 1 : Group::kLanes);
    });
    if constexpr (!Group::kIsSideBySide) {
      const Vec<T> winner = reduce_lanes(
          best, [&](Vec<T> a, Vec<T> b) TW_INLINED { return where(beats(a, b), a, b); }, kEachLane<T>);
      found = reduce_lanes(
          choose(beats(winner, best), job.extent, found),
          [](Vec<Index> a, Vec<Index> b) TW_INLINED { return where(a < b, a, b); }, kEachLane<T>);
    }
    Index indices[Group::kLanes];
    found.store(indices);
    for (int64_t lane = 0; lane < (Group::kIsSideBySide ? lane_group.length : 1); ++lane) {
      job.indices[lane_group.first_row + lane] = indices[lane];
      job.values[lane_group.first_row + lane] = job.in[lane_group.first + indices[lane] * job.inner + lane];
    }
  });
}

template <class T>
bool column_maxima(const T* in, const Position<T>* offsets, int64_t rows, int64_t columns, T* maxima,
                   Position<T>* found) {
  constexpr int64_t kLanes = Vec<T>::kLanes;
  Mask<T> has_nan{};
  for (int64_t column = 0; column < columns; column += kLanes) {
    Vec<T> best = -__builtin_huge_valf();
    Vec<Position<T>> offset = offsets[0];
    for (int64_t row = 0; row < rows; ++row) {
      const Vec<T> next =
          Vec<T>::load(in + offsets[row] + column, columns - column < kLanes ? columns - column : kLanes);
      const Mask<T> wins = next > best;
      best = where(wins, next, best);
      offset.raw = wins.raw ? Vec<Position<T>>(offsets[row]).raw : offset.raw;
      has_nan = has_nan | (next != next);  // NOLINT(misc-redundant-expression)
    }
    best.store(maxima + column);
    offset.store(found + column);
  }
  return !has_nan.any();
}

template <class T>
constexpr ReductionKernels<T> kKernels = {sum_rows<T>, add_columns<T>, arg_reduce<T>, column_maxima<T>};

}  // namespace

constinit const PerFloatType<ReductionKernels> kReductionKernels = {kKernels<float>, kKernels<double>};

}  // namespace tapewatch::detail::cpu::TW_ISA
