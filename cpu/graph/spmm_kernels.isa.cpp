// See cpu/graph/spmm_kernels.h. Vectors lie along the channels.
#include "core/kernels/unary_functors.h"
#include "cpu/runtime/tables.h"
#include "cpu/simd/tile.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

// A weight or a value of zero adds nothing, even if the other is infinite. Plain products are tried first.
using functors::times;

enum class Fold : uint8_t { Sum, SumWithZeros, SumOfWinners, Max, Min };

template <class T>
TW_PORTABLE T weight_at(const T* weights, const EdgeJob<T>& job, int64_t i) {
  return weights != nullptr ? weights[job.edges[i]] : 1;
}

// `own` and `other` are offsets into the values at the rows and at the neighbours.
template <class T>
TW_PORTABLE Vec<T> without_losers(Vec<T> terms, const EdgeJob<T>& job, int64_t i, int64_t own, int64_t other,
                                  int64_t lanes) {
  const Vec<T> at_row = Vec<T>::load(job.winners.at_rows + own, lanes);
  const Vec<T> at_neighbour = Vec<T>::load(job.winners.at_neighbours + other, lanes);
  const Vec<T> message =
      times(Vec<T>(weight_at(job.winners.weights, job, i)), job.rows_are_targets ? at_neighbour : at_row);
  // NOLINTNEXTLINE(misc-redundant-expression)
  return where((message == (job.rows_are_targets ? at_row : at_neighbour)) | (message != message), terms, Vec<T>(0));
}

// Into the second-level cache, which can wait for more lines at once than the first.
// The last line is asked for apart, since the values need not begin at a line.
template <class T>
TW_PORTABLE void prefetch_ahead(const EdgeJob<T>& job, const T* values, int64_t i, int64_t count) {
  const T* coming = values + job.neighbours[i + kEdgesAhead] * job.channels;
  for (int64_t c = 0; c < count; c += kLineBytes / sizeof(T)) __builtin_prefetch(coming + c, 0, 2);
  __builtin_prefetch(coming + count - 1, 0, 2);
}

template <class T>
TW_PORTABLE void prefetch_later_item(const EdgeJob<T>& job, int64_t row) {
  for (uintptr_t at = row * sizeof(T); at < (row + job.channels) * sizeof(T); at += kLineBytes) {
    prefetch_line(reinterpret_cast<uintptr_t>(job.arrays.at_neighbours) + job.later_neighbours + at);
    prefetch_line(reinterpret_cast<uintptr_t>(job.arrays.at_rows) + job.later_rows + at);
  }
}

template <class T, class Visitor>
TW_PORTABLE void for_each_row(const EdgeJob<T>& job, const Visitor& visit) {
  for (int64_t row = 0; row < job.rows; ++row) {
    const int64_t begin = job.row_offsets[row], end = job.row_offsets[row + 1];
    visit(row * job.channels, begin < job.begin ? job.begin : begin, end > job.end ? job.end : end);
  }
}

// Returns whether a plain sum may have met zero times infinity.
template <class T, Fold kFold, int kVectors>
TW_PORTABLE bool fold_row(const EdgeJob<T>& job, int64_t row, int64_t begin, int64_t end, int64_t channel) {
  constexpr int kLanes = Vec<T>::kLanes;
  constexpr T kStart = kFold == Fold::Max ? -__builtin_inf() : kFold == Fold::Min ? __builtin_inf() : 0;
  const int64_t rest = job.channels - channel - (kVectors - 1) * kLanes;
  const auto lanes = [&](int v) { return v == kVectors - 1 && rest < kLanes ? rest : kLanes; };
  Vec<T> totals[kVectors];
  TW_UNROLLED (v, kVectors) totals[v] = begin < end ? kStart : 0;
  for (int64_t i = begin; i < end; ++i) {
    if (i < job.prefetch_end) {
      prefetch_ahead(job, job.arrays.at_neighbours + channel, i, (kVectors - 1) * kLanes + lanes(kVectors - 1));
      if (kFold == Fold::SumOfWinners) prefetch_ahead(job, job.winners.at_neighbours + channel, i, kVectors * kLanes);
      if (job.arrays.weights != nullptr) __builtin_prefetch(job.arrays.weights + job.edges[i + kEdgesAhead], 0, 2);
    }
    const int64_t other = job.neighbours[i] * job.channels + channel;
    const Vec<T> weight = weight_at(job.arrays.weights, job, i);
    TW_UNROLLED (v, kVectors) {
      const Vec<T> values = Vec<T>::load(job.arrays.at_neighbours + other + v * kLanes, lanes(v));
      Vec<T> term = kFold == Fold::Sum ? weight * values : times(weight, values);
      if constexpr (kFold == Fold::SumOfWinners)
        term = without_losers(term, job, i, row + channel + v * kLanes, other + v * kLanes, lanes(v));
      if constexpr (kFold == Fold::Max || kFold == Fold::Min) {
        // NOLINTNEXTLINE(misc-redundant-expression)
        totals[v] = where((kFold == Fold::Max ? term > totals[v] : term < totals[v]) | (term != term), term, totals[v]);
      } else {
        totals[v] = totals[v] + term;
      }
    }
  }
  TW_UNROLLED (v, kVectors) totals[v].store(job.arrays.at_rows + row + channel + v * kLanes, lanes(v));
  if constexpr (kFold != Fold::Sum) return false;
  TW_UNROLLED (v, kVectors - 1) totals[0] = totals[0] + totals[v + 1];
  return (totals[0] != totals[0]).any();  // NOLINT(misc-redundant-expression)
}

template <class T>
[[gnu::noinline]] void sum_with_zeros(const EdgeJob<T>& job, int64_t row, int64_t begin, int64_t end) {
  for (int64_t channel = 0; channel < job.channels; channel += Vec<T>::kLanes)
    fold_row<T, Fold::SumWithZeros, 1>(job, row, begin, end, channel);
}

template <class T, Fold kFold>
void fold(const EdgeJob<T>& given) {
  constexpr int kLanes = Vec<T>::kLanes;
  const EdgeJob<T> job = given;  // which no store can change
  for_each_row(job, [&](int64_t row, int64_t begin, int64_t end) TW_INLINED {
    if (job.later_rows != 0) prefetch_later_item(job, row);
    bool has_nan = false;
    in_runs<kFold == Fold::Sum ? 8 : 4>(0, (job.channels + kLanes - 1) / kLanes,
                                        [&]<int kVectors>(int64_t first) TW_INLINED {
                                          has_nan |= fold_row<T, kFold, kVectors>(job, row, begin, end, first * kLanes);
                                        });
    if (has_nan) [[unlikely]]
      sum_with_zeros(given, row, begin, end);
  });
}

template <class T, bool kOnlyWinners>
void dot(const EdgeJob<T>& given) {
  constexpr int kLanes = Vec<T>::kLanes;
  const EdgeJob<T> job = given;
  for_each_row(job, [&](int64_t row, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (i < job.prefetch_end) {
        prefetch_ahead(job, job.arrays.at_neighbours, i, job.channels);
        if (kOnlyWinners) prefetch_ahead(job, job.winners.at_neighbours, i, job.channels);
        __builtin_prefetch(job.arrays.weights + job.edges[i + kEdgesAhead], 1);
      }
      const int64_t other = job.neighbours[i] * job.channels;
      const auto sum_of = [&](const auto& multiply) TW_INLINED {
        Vec<T> total = 0;
        for (int64_t c = 0; c < job.channels; c += kLanes) {
          const int64_t lanes = job.channels - c < kLanes ? job.channels - c : kLanes;
          const Vec<T> term = multiply(Vec<T>::load(job.arrays.at_rows + row + c, lanes),
                                       Vec<T>::load(job.arrays.at_neighbours + other + c, lanes));
          total = total + (kOnlyWinners ? without_losers(term, job, i, row + c, other + c, lanes) : term);
        }
        return sum_of_lanes(total);
      };
      T sum = sum_of([](Vec<T> a, Vec<T> b) TW_INLINED { return a * b; });
      if (__builtin_isnan(sum)) [[unlikely]]
        sum = sum_of([](Vec<T> a, Vec<T> b) TW_INLINED { return times(a, b); });
      job.arrays.weights[job.edges[i]] = sum;
    }
  });
}

template <class T>
constexpr EdgeKernels<T> kKernels = {fold<T, Fold::Sum>, fold<T, Fold::SumOfWinners>,
                                     fold<T, Fold::Max>, fold<T, Fold::Min>,
                                     dot<T, false>,      dot<T, true>};

}  // namespace

constinit const PerFloatType<EdgeKernels> kEdgeKernels = {kKernels<float>, kKernels<double>};

}  // namespace tapewatch::detail::cpu::TW_ISA
