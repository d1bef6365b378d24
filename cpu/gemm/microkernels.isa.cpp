// The register tiles of matrix products and convolutions, and the other loops on reals.
#include <utility>

#include "cpu/runtime/tables.h"
#include "cpu/simd/tile.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

// Six rows of sums, one row of operands and one spare fill the 32 or 16 registers.
constexpr int kTileVectors = kRegisters / 8;

// Tiles of vectors as wide as a line read the second-level cache faster than the processor fetches from it by itself.
template <int kVectors, class T>
TW_PORTABLE void prefetch_vectors(const T* base, int64_t offset) {
  if constexpr (kVectorBytes == kLineBytes) {
    TW_UNROLLED (v, kVectors) prefetch_line<3>(reinterpret_cast<uintptr_t>(base) + offset * sizeof(T) + v * kLineBytes);
  }
}

template <class T, int kRows, int kVectors, bool kCutShort>
void gemm_tile(const GemmMicrokernel<T>& strip, int64_t column) {
  constexpr int kLanes = Vec<T>::kLanes;
  const int64_t last_lanes = kCutShort ? strip.columns - column - (kVectors - 1) * kLanes : kLanes;
  const auto lanes = [&](int v) { return v == kVectors - 1 ? last_lanes : kLanes; };
  T* const out = strip.out + column;
  const int64_t out_stride = strip.out_stride;
  Tile<T, kRows, kVectors> tile;
  // The output's lines arrive while the sums are formed.
  tile.for_each([&](int r, int v, Vec<T>& sum) {
    __builtin_prefetch(out + r * out_stride + v * kLanes, 1);
    sum = 0;
  });
  const T* a = strip.a;
  const T* b = strip.b + column;
  const auto add_term = [&]() TW_INLINED {
    tile.add_product([&](int r) { return Vec<T>(a[r * strip.a_row_stride]); },
                     [&](int v) { return Vec<T>::load(b + v * kLanes, lanes(v)); });
    a += strip.a_depth_stride;
    b += strip.b_stride;
  };
  if (kRows >= kTileRows - 1 && strip.coming[0].step != 0) {
    uintptr_t first = strip.coming[0].address, second = strip.coming[1].address;
    for (int64_t k = strip.depth; k > 0; --k, first += strip.coming[0].step, second += strip.coming[1].step) {
      prefetch_line(first);
      prefetch_line(second);
      add_term();
    }
  } else {
    for (int64_t k = strip.depth; k > 0; --k) {
      if (kRows == kTileRows) prefetch_vectors<kVectors>(b, 4 * kVectors * kLanes);
      add_term();
    }
  }
  // Added last, so that a long sum is one of blocks and not of single terms.
  if (strip.accumulate || strip.bias != nullptr) {
    const T* start = strip.accumulate ? out : strip.bias + column;
    const int64_t stride = strip.accumulate ? out_stride : 0;
    tile.for_each(
        [&](int r, int v, Vec<T>& sum) { sum = sum + Vec<T>::load(start + r * stride + v * kLanes, lanes(v)); });
  }
  tile.for_each([&](int r, int v, Vec<T>& sum) { sum.store(out + r * out_stride + v * kLanes, lanes(v)); });
}

template <class T, int kRows>
void gemm_microkernel(const GemmMicrokernel<T>& strip) {
  constexpr int kLanes = Vec<T>::kLanes;
  in_runs<kTileVectors>(0, (strip.columns + kLanes - 1) / kLanes, [&]<int kVectors>(int64_t vector) {
    if ((vector + kVectors) * kLanes <= strip.columns)
      return gemm_tile<T, kRows, kVectors, false>(strip, vector * kLanes);
    gemm_tile<T, kRows, kVectors, true>(strip, vector * kLanes);
  });
}

template <class T, int kRows>
void indirect_microkernel(const IndirectMicrokernel<T>& strip) {
  constexpr int kLanes = Vec<T>::kLanes;
  in_runs<kTileVectors>(0, strip.vectors, [&]<int kVectors>(int64_t /*first*/) {
    const T* rows[kRows];
    TW_UNROLLED (r, kRows) rows[r] = strip.a + strip.row_offsets[r];
    Tile<T, kRows, kVectors> tile;
    tile.for_each([](int, int, Vec<T>& sum) { sum = 0; });
    const T* b = strip.b;
    const char* ahead = strip.ahead;
    for (int64_t k = 0; k < strip.depth; ++k, b += kVectors * kLanes, ahead += strip.ahead_step) {
      const int64_t offset = strip.depth_offsets[k];
      __builtin_prefetch(ahead, 0, 2);
      tile.add_product([&](int r) { return Vec<T>(rows[r][offset]); },
                       [&](int v) { return Vec<T>::load(b + v * kLanes); });
    }
    tile.for_each([&, out = strip.out](int r, int v, Vec<T>& sum) {
      T* total = out + (r * kVectors + v) * kLanes;
      (Vec<T>::load(total) + sum).store(total);
    });
  });
}

// Calls `step(i)` for each i in [0, count).
template <class Step>
TW_PORTABLE void fetching_ahead(int64_t count, LinesAhead& ahead, const Step& step) {
  int64_t index = 0;
  if (ahead.next != ahead.end) {
    const CacheLines lines = *ahead.next++;
    for (const int64_t end = lines.count < count ? lines.count : count; index < end; ++index) {
      __builtin_prefetch(lines.first + index * kLineBytes, 0, 2);
      step(index);
    }
  }
  for (; index < count; ++index) step(index);
}

template <class T, int kRows>
void conv_microkernel(const ConvMicrokernel<T>& strip, LinesAhead& ahead) {
  constexpr int kLanes = Vec<T>::kLanes;
  in_runs<kTileVectors>(0, strip.positions / kLanes, [strip, &ahead]<int kVectors>(int64_t vector) {
    Tile<T, kRows, kVectors> tile;
    tile.for_each([&](int r, int, Vec<T>& sum) { sum = strip.bias[r]; });
    const T* const in = strip.in + vector * kLanes;
    fetching_ahead(strip.taps, ahead, [&](int64_t tap) TW_INLINED {
      const T* shifted = in + strip.offsets[tap];
      if (kRows > 3) prefetch_vectors<kVectors>(in, strip.offsets[tap + kTapsAhead] + kLanes - 1);
      tile.add_product([&](int r) { return Vec<T>(strip.weights[tap * kTileRows + r]); },
                       [&](int v) { return Vec<T>::load(shifted + v * kLanes); });
    });
    tile.for_each(
        [&](int r, int v, Vec<T>& sum) { sum.store(strip.out + r * strip.out_stride + (vector + v) * kLanes); });
  });
}

template <class T, int kRows>
void tap_sums(const TapSums<T>& job, LinesAhead& ahead) {
  constexpr int kLanes = Vec<T>::kLanes;
  in_runs<kTileVectors>(0, job.taps, [job, &ahead]<int kTaps>(int64_t first) {
    const T* shifted[kTaps];
    TW_UNROLLED (t, kTaps) shifted[t] = job.in + job.offsets[first + t];
    Tile<T, kRows, kTaps> tile;
    tile.for_each([](int, int, Vec<T>& sum) { sum = 0; });
    fetching_ahead(job.positions / kLanes, ahead, [&](int64_t vector) TW_INLINED {
      // The taps between these two are neighbours of one or the other.
      prefetch_vectors<1>(shifted[0], (vector + 4) * kLanes);
      prefetch_vectors<1>(shifted[kTaps - 1], (vector + 4) * kLanes);
      tile.add_product([&](int r) { return Vec<T>::load(job.rows + r * job.row_stride + vector * kLanes); },
                       [&](int t) { return Vec<T>::load(shifted[t] + vector * kLanes); });
    });
    tile.for_each([&](int r, int t, Vec<T>& sum) {
      T* total = job.sums + ((first + t) * kTileRows + r) * kLanes;
      (Vec<T>::load(total) + sum).store(total);
    });
  });
}

// A square of vectors is transposed by log2(lanes) perfect shuffles.
template <class T>
TW_PORTABLE void transpose_square(const T* in, int64_t in_stride, int64_t rows, int64_t columns, T* out,
                                  int64_t out_stride) {
  constexpr int kLanes = Vec<T>::kLanes;
  constexpr auto kAllLanes = std::make_index_sequence<kLanes>();
  Vec<T> square[kLanes], shuffled[kLanes];
  TW_UNROLLED (r, kLanes) square[r] = r < rows ? Vec<T>::load(in + r * in_stride, columns) : 0;
  TW_UNROLLED (round, __builtin_ctz(kLanes)) {
    TW_UNROLLED (r, kLanes / 2) {
      shuffled[2 * r] = interleave<0>(square[r], square[r + kLanes / 2], kAllLanes);
      shuffled[2 * r + 1] = interleave<1>(square[r], square[r + kLanes / 2], kAllLanes);
    }
    TW_UNROLLED (r, kLanes) square[r] = shuffled[r];
  }
  TW_UNROLLED (c, kLanes) {
    if (c < columns) square[c].store(out + c * out_stride, rows);
  }
}

template <class T>
void transpose(const T* in, int64_t in_stride, int64_t rows, int64_t columns, T* out, int64_t out_stride) {
  constexpr int kLanes = Vec<T>::kLanes;
  for (int64_t r = 0; r < rows; r += kLanes) {
    for (int64_t c = 0; c < columns; c += kLanes) {
      const T* from = in + r * in_stride + c;
      T* to = out + c * out_stride + r;
      if (rows - r >= kLanes && columns - c >= kLanes) {
        transpose_square(from, in_stride, kLanes, kLanes, to, out_stride);
      } else {
        transpose_square(from, in_stride, rows - r < kLanes ? rows - r : kLanes,
                         columns - c < kLanes ? columns - c : kLanes, to, out_stride);
      }
    }
  }
}

template <class T>
double sum(const T* values, int64_t count) {
  constexpr int kWidth = 4 * Vec<double>::kLanes;
  double total = 0;
  int64_t i = 0;
  if (count >= kWidth) {
    double sums[kWidth] = {};
    for (; i + kWidth <= count; i += kWidth) {
      for (int lane = 0; lane < kWidth; ++lane) sums[lane] += values[i + lane];
    }
    for (int lane = 0; lane < kWidth / 4; ++lane) {
      total += (sums[lane] + sums[lane + kWidth / 4]) + (sums[lane + kWidth / 2] + sums[lane + 3 * kWidth / 4]);
    }
  }
  for (; i < count; ++i) total += values[i];
  return total;
}

template <class T>
void add_to_sums(double* __restrict sums, const T* __restrict values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sums[i] += values[i];
}

template <class T>
int64_t spin(int64_t rounds) {
  volatile T opaque = 1;
  Vec<T> operands[kTileVectors];
  for (Vec<T>& operand : operands) operand = opaque;
  Tile<T, kTileRows, kTileVectors> tile;
  tile.for_each([&](int, int, Vec<T>& total) { total = opaque; });
  for (int64_t round = 0; round < rounds; ++round) {
    tile.for_each([&](int, int v, Vec<T>& total) { total = total * operands[0] + operands[v]; });
  }
  tile.for_each([&](int, int, Vec<T>& total) { opaque = total.raw[0] + total.raw[Vec<T>::kLanes - 1]; });
  return 2 * rounds * kTileRows * kTileVectors * Vec<T>::kLanes;
}

template <class T, int... kRows>
constexpr FloatKernels<T> kernels_with(std::integer_sequence<int, kRows...> /*unused*/) {
  return {Vec<T>::kLanes,
          kTileVectors,
          {gemm_microkernel<T, kRows + 1>...},
          {indirect_microkernel<T, kRows + 1>...},
          {conv_microkernel<T, kRows + 1>...},
          {tap_sums<T, kRows + 1>...},
          transpose<T>,
          sum<T>,
          add_to_sums<T>,
          spin<T>};
}

constexpr auto kAllRows = std::make_integer_sequence<int, kTileRows>();

}  // namespace

constinit const PerFloatType<FloatKernels> kFloatKernels = {kernels_with<float>(kAllRows),
                                                            kernels_with<double>(kAllRows)};

}  // namespace tapewatch::detail::cpu::TW_ISA
