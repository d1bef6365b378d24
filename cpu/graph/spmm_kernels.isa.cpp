// The CSR SpMM and SDDMM kernels, vectorised over the channels. See core/backend/graph_calls.h.
#include "core/kernels/unary_functors.h"
#include "cpu/runtime/tables.h"
#include "cpu/simd/tile.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

// Zero times infinity must count as 0, which times() ensures. It is slower, so sums use it only after getting a NaN.
using functors::times;

enum class Reduction : uint8_t { Sum, SafeSum, SumOfWinners, Max, Min };

template <class T>
TW_PORTABLE T weight_at(const T* weights, const EdgeJob<T>& job, int64_t i) {
  return weights != nullptr ? weights[job.edges[i]] : 1;
}

// Zeroes the channels in which edge i did not give the forward max or min; see EdgeCall::winners.
template <class T>
TW_PORTABLE Vec<T> mask_to_winners(Vec<T> terms, const EdgeJob<T>& job, int64_t i, int64_t row_offset,
                                   int64_t read_offset, int64_t lanes) {
  const Vec<T> at_row = Vec<T>::load(job.winners.at_rows + row_offset, lanes);
  const Vec<T> at_neighbour = Vec<T>::load(job.winners.at_neighbours + read_offset, lanes);
  const Vec<T> message =
      times(Vec<T>(weight_at(job.winners.weights, job, i)), job.rows_are_targets ? at_neighbour : at_row);
  // NOLINTNEXTLINE(misc-redundant-expression)
  return where((message == (job.rows_are_targets ? at_row : at_neighbour)) | (message != message), terms, Vec<T>(0));
}

// Prefetches a later edge's neighbour into L2, which allows more outstanding misses than L1. The last element gets a
// prefetch of its own, since the values need not be aligned to a cache line.
template <class T>
TW_PORTABLE void prefetch_neighbour(const EdgeJob<T>& job, const T* values, int64_t i, int64_t count) {
  const T* neighbour = values + job.neighbours[i + kPrefetchEdges] * job.channels;
  for (int64_t c = 0; c < count; c += kCacheLineBytes / sizeof(T)) __builtin_prefetch(neighbour + c, 0, 2);
  __builtin_prefetch(neighbour + count - 1, 0, 2);
}

template <class T>
TW_PORTABLE void prefetch_next_item(const EdgeJob<T>& job, int64_t row_offset) {
  for (uintptr_t at = row_offset * sizeof(T); at < (row_offset + job.channels) * sizeof(T); at += kCacheLineBytes) {
    prefetch_line(reinterpret_cast<uintptr_t>(job.arrays.at_neighbours) + job.next_item_neighbours + at);
    prefetch_line(reinterpret_cast<uintptr_t>(job.arrays.at_rows) + job.next_item_rows + at);
  }
}

// Calls `visit(row_offset, begin, end)` with each row's offset in at_rows and the CSR positions of its edges.
template <class T, class Visitor>
TW_PORTABLE void for_each_row(const EdgeJob<T>& job, const Visitor& visit) {
  for (int64_t r = 0; r < job.rows; ++r) {
    const int64_t begin = job.row_offsets[r], end = job.row_offsets[r + 1];
    visit(r * job.channels, begin < job.begin ? job.begin : begin, end > job.end ? job.end : end);
  }
}

// Reduces one row's edges for kVectors vectors of channels. Returns whether a plain sum gave NaN and must be redone.
template <class T, Reduction kOp, int kVectors>
TW_PORTABLE bool spmm_row(const EdgeJob<T>& job, int64_t row_offset, int64_t begin, int64_t end, int64_t channel) {
  constexpr int kLanes = Vec<T>::kLanes;
  constexpr T kStart = kOp == Reduction::Max ? -__builtin_inf() : kOp == Reduction::Min ? __builtin_inf() : 0;
  const int64_t last_lanes = job.channels - channel - (kVectors - 1) * kLanes;
  const auto lanes = [&](int v) { return v == kVectors - 1 && last_lanes < kLanes ? last_lanes : kLanes; };
  Vec<T> totals[kVectors];
  TW_UNROLLED (v, kVectors) totals[v] = begin < end ? kStart : 0;
  for (int64_t i = begin; i < end; ++i) {
    if (i < job.prefetch_end) {
      prefetch_neighbour(job, job.arrays.at_neighbours + channel, i, (kVectors - 1) * kLanes + lanes(kVectors - 1));
      if (kOp == Reduction::SumOfWinners)
        prefetch_neighbour(job, job.winners.at_neighbours + channel, i, kVectors * kLanes);
      if (job.arrays.weights != nullptr) __builtin_prefetch(job.arrays.weights + job.edges[i + kPrefetchEdges], 0, 2);
    }
    const int64_t read_offset = job.neighbours[i] * job.channels + channel;
    const Vec<T> weight = weight_at(job.arrays.weights, job, i);
    TW_UNROLLED (v, kVectors) {
      const Vec<T> values = Vec<T>::load(job.arrays.at_neighbours + read_offset + v * kLanes, lanes(v));
      Vec<T> term = kOp == Reduction::Sum ? weight * values : times(weight, values);
      if constexpr (kOp == Reduction::SumOfWinners)
        term = mask_to_winners(term, job, i, row_offset + channel + v * kLanes, read_offset + v * kLanes, lanes(v));
      if constexpr (kOp == Reduction::Max || kOp == Reduction::Min) {
        // NOLINTNEXTLINE(misc-redundant-expression)
        totals[v] =
            where((kOp == Reduction::Max ? term > totals[v] : term < totals[v]) | (term != term), term, totals[v]);
      } else {
        totals[v] = totals[v] + term;
      }
    }
  }
  TW_UNROLLED (v, kVectors) totals[v].store(job.arrays.at_rows + row_offset + channel + v * kLanes, lanes(v));
  if constexpr (kOp != Reduction::Sum) return false;
  TW_UNROLLED (v, kVectors - 1) totals[0] = totals[0] + totals[v + 1];
  return (totals[0] != totals[0]).any();  // NOLINT(misc-redundant-expression)
}

template <class T>
[[gnu::noinline]] void safe_sum_row(const EdgeJob<T>& job, int64_t row_offset, int64_t begin, int64_t end) {
  for (int64_t channel = 0; channel < job.channels; channel += Vec<T>::kLanes)
    spmm_row<T, Reduction::SafeSum, 1>(job, row_offset, begin, end, channel);
}

template <class T, Reduction kOp>
void spmm(const EdgeJob<T>& given) {
  constexpr int kLanes = Vec<T>::kLanes;
  const EdgeJob<T> job = given;  // a local copy, which stores cannot alias
  for_each_row(job, [&](int64_t row_offset, int64_t begin, int64_t end) TW_INLINED {
    if (job.next_item_rows != 0) prefetch_next_item(job, row_offset);
    bool has_nan = false;
    in_blocks<kOp == Reduction::Sum ? 8 : 4>(
        0, (job.channels + kLanes - 1) / kLanes, [&]<int kVectors>(int64_t first) TW_INLINED {
          has_nan |= spmm_row<T, kOp, kVectors>(job, row_offset, begin, end, first * kLanes);
        });
    if (has_nan) [[unlikely]]
      safe_sum_row(given, row_offset, begin, end);
  });
}

template <class T, bool kOnlyWinners>
void sddmm(const EdgeJob<T>& given) {
  constexpr int kLanes = Vec<T>::kLanes;
  const EdgeJob<T> job = given;
  for_each_row(job, [&](int64_t row_offset, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (i < job.prefetch_end) {
        prefetch_neighbour(job, job.arrays.at_neighbours, i, job.channels);
        if (kOnlyWinners) prefetch_neighbour(job, job.winners.at_neighbours, i, job.channels);
        __builtin_prefetch(job.arrays.weights + job.edges[i + kPrefetchEdges], 1);
      }
      const int64_t read_offset = job.neighbours[i] * job.channels;
      const auto sum_of = [&](const auto& multiply) TW_INLINED {
        Vec<T> total = 0;
        for (int64_t c = 0; c < job.channels; c += kLanes) {
          const int64_t lanes = job.channels - c < kLanes ? job.channels - c : kLanes;
          const Vec<T> term = multiply(Vec<T>::load(job.arrays.at_rows + row_offset + c, lanes),
                                       Vec<T>::load(job.arrays.at_neighbours + read_offset + c, lanes));
          total = total + (kOnlyWinners ? mask_to_winners(term, job, i, row_offset + c, read_offset + c, lanes) : term);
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
constexpr EdgeKernels<T> kKernels = {spmm<T, Reduction::Sum>, spmm<T, Reduction::SumOfWinners>,
                                     spmm<T, Reduction::Max>, spmm<T, Reduction::Min>,
                                     sddmm<T, false>,         sddmm<T, true>};

}  // namespace

constinit const PerFloatType<EdgeKernels> kEdgeKernels = {kKernels<float>, kKernels<double>};

}  // namespace tapewatch::detail::cpu::TW_ISA
