// The microkernels of GEMM and convolution, and the other loops of FloatKernels. See cpu/runtime/kernels.h.
#include <utility>

#include "cpu/runtime/tables.h"
#include "cpu/simd/tile.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

// Six rows of accumulators, one row of operands and one broadcast value must fit in the 32 or 16 registers.
constexpr int kTileVectors = kRegisters / 8;

// With 64-byte vectors, a microkernel reads from L2 faster than the hardware prefetches, so prefetch into L1.
template <int kVectors, class T>
TW_PORTABLE void prefetch_vectors(const T* base, int64_t offset) {
  if constexpr (kVectorBytes == kCacheLineBytes) {
    TW_UNROLLED (v, kVectors)
      prefetch_line<3>(reinterpret_cast<uintptr_t>(base) + offset * sizeof(T) + v * kCacheLineBytes);
  }
}

template <class T, int kRows, int kVectors, bool kIsPartial>
void gemm_tile(const GemmMicrokernel<T>& args, int64_t column) {
  constexpr int kLanes = Vec<T>::kLanes;
  const int64_t last_lanes = kIsPartial ? args.columns - column - (kVectors - 1) * kLanes : kLanes;
  const auto lanes = [&](int v) { return v == kVectors - 1 ? last_lanes : kLanes; };
  T* const out = args.out + column;
  const int64_t out_stride = args.out_stride;
  Tile<T, kRows, kVectors> tile;
  // Prefetch the output, so that it arrives while the sums are computed.
  tile.for_each([&](int r, int v, Vec<T>& sum) {
    __builtin_prefetch(out + r * out_stride + v * kLanes, 1);
    sum = 0;
  });
  const T* a = args.a;
  const T* b = args.b + column;
  const auto add_term = [&]() TW_INLINED {
    tile.add_product([&](int r) { return Vec<T>(a[r * args.a_row_stride]); },
                     [&](int v) { return Vec<T>::load(b + v * kLanes, lanes(v)); });
    a += args.a_depth_stride;
    b += args.b_stride;
  };
  if (kRows >= kTileRows - 1 && args.prefetch[0].step != 0) {
    uintptr_t first = args.prefetch[0].address, second = args.prefetch[1].address;
    for (int64_t k = args.depth; k > 0; --k, first += args.prefetch[0].step, second += args.prefetch[1].step) {
      prefetch_line(first);
      prefetch_line(second);
      add_term();
    }
  } else {
    for (int64_t k = args.depth; k > 0; --k) {
      if (kRows == kTileRows) prefetch_vectors<kVectors>(b, 4 * kVectors * kLanes);
      add_term();
    }
  }
  // The old output is added last, so that a long sum is a sum of blocks, which is more accurate.
  if (args.accumulate || args.bias != nullptr) {
    const T* start = args.accumulate ? out : args.bias + column;
    const int64_t stride = args.accumulate ? out_stride : 0;
    tile.for_each(
        [&](int r, int v, Vec<T>& sum) { sum = sum + Vec<T>::load(start + r * stride + v * kLanes, lanes(v)); });
  }
  tile.for_each([&](int r, int v, Vec<T>& sum) { sum.store(out + r * out_stride + v * kLanes, lanes(v)); });
}

template <class T, int kRows>
void gemm_microkernel(const GemmMicrokernel<T>& args) {
  constexpr int kLanes = Vec<T>::kLanes;
  in_blocks<kTileVectors>(0, (args.columns + kLanes - 1) / kLanes, [&]<int kVectors>(int64_t vector) {
    if ((vector + kVectors) * kLanes <= args.columns)
      return gemm_tile<T, kRows, kVectors, false>(args, vector * kLanes);
    gemm_tile<T, kRows, kVectors, true>(args, vector * kLanes);
  });
}

template <class T, int kRows>
void indirect_microkernel(const IndirectMicrokernel<T>& args) {
  constexpr int kLanes = Vec<T>::kLanes;
  in_blocks<kTileVectors>(0, args.vectors, [&]<int kVectors>(int64_t /*first*/) {
    const T* rows[kRows];
    TW_UNROLLED (r, kRows) rows[r] = args.a + args.row_offsets[r];
    Tile<T, kRows, kVectors> tile;
    tile.for_each([](int, int, Vec<T>& sum) { sum = 0; });
    const T* b = args.b;
    uintptr_t address = args.prefetch.address;
    for (int64_t k = 0; k < args.depth; ++k, b += kVectors * kLanes, address += args.prefetch.step) {
      const int64_t offset = args.depth_offsets[k];
      prefetch_line(address);
      tile.add_product([&](int r) { return Vec<T>(rows[r][offset]); },
                       [&](int v) { return Vec<T>::load(b + v * kLanes); });
    }
    tile.for_each([&, out = args.out](int r, int v, Vec<T>& sum) {
      T* total = out + (r * kVectors + v) * kLanes;
      (Vec<T>::load(total) + sum).store(total);
    });
  });
}

// Calls `step(i)` for each i in [0, count), and meanwhile prefetches the queue's next entry.
template <class Step>
TW_PORTABLE void loop_with_prefetch(int64_t count, PrefetchQueue& queue, const Step& step) {
  int64_t index = 0;
  if (queue.next != queue.end) {
    const CacheLines lines = *queue.next++;
    for (const int64_t end = lines.count < count ? lines.count : count; index < end; ++index) {
      __builtin_prefetch(lines.first + index * kCacheLineBytes, 0, 2);
      step(index);
    }
  }
  for (; index < count; ++index) step(index);
}

template <class T, int kRows>
void conv_microkernel(const ConvMicrokernel<T>& args, PrefetchQueue& queue) {
  constexpr int kLanes = Vec<T>::kLanes;
  in_blocks<kTileVectors>(0, args.positions / kLanes, [args, &queue]<int kVectors>(int64_t vector) {
    Tile<T, kRows, kVectors> tile;
    tile.for_each([&](int r, int, Vec<T>& sum) { sum = args.bias[r]; });
    const T* const in = args.in + vector * kLanes;
    loop_with_prefetch(args.taps, queue, [&](int64_t tap) TW_INLINED {
      const T* shifted = in + args.offsets[tap];
      if (kRows > 3) prefetch_vectors<kVectors>(in, args.offsets[tap + kPrefetchTaps] + kLanes - 1);
      tile.add_product([&](int r) { return Vec<T>(args.weights[tap * kTileRows + r]); },
                       [&](int v) { return Vec<T>::load(shifted + v * kLanes); });
    });
    tile.for_each(
        [&](int r, int v, Vec<T>& sum) { sum.store(args.out + r * args.out_stride + (vector + v) * kLanes); });
  });
}

template <class T, int kRows>
void conv_weight_microkernel(const ConvWeightMicrokernel<T>& args, PrefetchQueue& queue) {
  constexpr int kLanes = Vec<T>::kLanes;
  in_blocks<kTileVectors>(0, args.taps, [args, &queue]<int kTaps>(int64_t first) {
    const T* shifted[kTaps];
    TW_UNROLLED (t, kTaps) shifted[t] = args.in + args.offsets[first + t];
    Tile<T, kRows, kTaps> tile;
    tile.for_each([](int, int, Vec<T>& sum) { sum = 0; });
    loop_with_prefetch(args.positions / kLanes, queue, [&](int64_t vector) TW_INLINED {
      // Prefetch only for the first and the last tap. The others lie next to one of these in memory.
      prefetch_vectors<1>(shifted[0], (vector + 4) * kLanes);
      prefetch_vectors<1>(shifted[kTaps - 1], (vector + 4) * kLanes);
      tile.add_product([&](int r) { return Vec<T>::load(args.rows + r * args.row_stride + vector * kLanes); },
                       [&](int t) { return Vec<T>::load(shifted[t] + vector * kLanes); });
    });
    tile.for_each([&](int r, int t, Vec<T>& sum) {
      T* total = args.sums + ((first + t) * kTileRows + r) * kLanes;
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
          {conv_weight_microkernel<T, kRows + 1>...},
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
