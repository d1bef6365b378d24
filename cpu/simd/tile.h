// A register tile of accumulators, as in a GEMM microkernel, and helpers for the kernels that use one.
#pragma once

#include <utility>

#include "cpu/simd/vec.h"

// Forces a lambda inline, which is needed to keep the tile that it touches in registers.
#define TW_INLINED __attribute__((always_inline))

namespace tapewatch::detail::cpu::TW_ISA {

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kRegisters = 32;
#else
inline constexpr int kRegisters = 16;
#endif

template <class T, int kRows, int kVectors>
struct Tile {
  // Adds the outer product of left(0..kRows) and right(0..kVectors).
  template <class Left, class Right>
  TW_PORTABLE void add_product(const Left& left, const Right& right) {
    Vec<T> operands[kVectors];
    TW_UNROLLED (v, kVectors) operands[v] = right(v);
    TW_UNROLLED (r, kRows) {
      Vec<T> factor = left(r);
#ifdef __x86_64__
      // Keeps `factor` in a register; compilers would load it again for each use.
      asm("" : "+v"(factor.raw));
#endif
      TW_UNROLLED (v, kVectors) sums[r][v] = sums[r][v] + factor * operands[v];
    }
  }

  template <class Visitor>
  TW_PORTABLE void for_each(const Visitor& visit) {
    TW_UNROLLED (r, kRows)
      TW_UNROLLED (v, kVectors) visit(r, v, sums[r][v]);
  }

  Vec<T> sums[kRows][kVectors];
};

// Prefetches a cache line into L2, or with locality 3 into L1. The address is an integer because it may lie outside any
// array.
template <int kLocality = 2>
TW_PORTABLE void prefetch_line(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kLocality);  // NOLINT(performance-no-int-to-ptr)
}

// Covers [first, count) with blocks of n <= kMaxLength items, longest first, by calling `step<n>(start)` for each. That
// makes the length of each block a compile-time constant.
template <int kMaxLength, class Step>
TW_PORTABLE void in_blocks(int64_t first, int64_t count, const Step& step) {
  for (; count - first >= kMaxLength; first += kMaxLength) step.template operator()<kMaxLength>(first);
  if constexpr (kMaxLength > 1) in_blocks<kMaxLength - 1>(first, count, step);
}

// Interleaves the first or the second halves of two vectors.
template <int kHalf, class T, size_t... kLane>
TW_PORTABLE Vec<T> interleave(Vec<T> a, Vec<T> b, std::index_sequence<kLane...> /*unused*/) {
  constexpr size_t kLanes = sizeof...(kLane);
  return Vec<T>(__builtin_shufflevector(a.raw, b.raw, (kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...));
}

// Deinterleaves: the even (kFirst = 0) or odd lanes of a, then of b.
template <int kFirst, class T, size_t... kLane>
TW_PORTABLE Vec<T> every_second(Vec<T> a, Vec<T> b, std::index_sequence<kLane...> /*unused*/) {
  return Vec<T>(__builtin_shufflevector(a.raw, b.raw, (kFirst + 2 * kLane)...));
}

template <class T>
TW_PORTABLE T sum_of_lanes(Vec<T> values) {
  constexpr auto kAllLanes = std::make_index_sequence<Vec<T>::kLanes>();
  TW_UNROLLED (round, __builtin_ctz(Vec<T>::kLanes))
    values = interleave<0>(values, values, kAllLanes) + interleave<1>(values, values, kAllLanes);
  return values.raw[0];
}

}  // namespace tapewatch::detail::cpu::TW_ISA
