// Chooses a GEMM algorithm and splits the work among threads. Only the shapes decide the order of each sum, so results
// do not depend on the thread count.
#include "cpu/gemm/gemm.h"

#include <algorithm>
#include <functional>

#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/narrow/tile.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/offsets.h"

namespace tapewatch::detail::cpu {
namespace {

using host_cache::Scratch;

struct BlockSize {
  int64_t rows, columns;
  int64_t min_blocks = 8;  // so that all threads have work
};
constexpr BlockSize kVectorBlock = {252, 256}, kIntegerBlock = {48, 64};
constexpr int64_t kMaxTiledElements = 128 * 128;  // elements of b, or of the result
constexpr int64_t kMinSplitDepth = 256;

template <class T, class Run>
void run_block(const GemmCall& call, int64_t item, Range rows, Range columns, const Run& run) {
  const MatrixBatch &a = call.a, &b = call.b;
  run(GemmBlock<T>{rows.size(),
                   columns.size(),
                   call.k,
                   {static_cast<const T*>(a.data) + item * a.batch_stride + rows.begin * a.row_stride, a.row_stride,
                    a.column_stride},
                   {static_cast<const T*>(b.data) + item * b.batch_stride + columns.begin * b.column_stride,
                    b.row_stride, b.column_stride},
                   static_cast<T*>(call.out) + (item * call.m + rows.begin) * call.n + columns.begin,
                   call.n},
      call.bias != nullptr ? static_cast<const T*>(call.bias) + columns.begin : nullptr);
}

// Covers the output with blocks of at most `limits`, and calls `run(block, bias)` for each, in parallel.
template <class T, class Run>
void for_each_block(const GemmCall& call, BlockSize limits, const Run& run) {
  const double flops = 2 * static_cast<double>(call.batch * call.m * call.n) * static_cast<double>(call.k);
  constexpr int64_t kMinRows = 4 * kTileRows;
  if (call.n <= limits.columns &&
      (flops < kParallelFlops || (call.m <= limits.rows && call.batch >= limits.min_blocks))) {
    // Each matrix has a fixed overhead, worth about 256 elements.
    return parallel_ranges(call.batch, 256 + call.m * call.n / 16 * call.k, [&](Range items) {
      for (int64_t item = items.begin; item < items.end; ++item)
        run_block<T>(call, item, {0, call.m}, {0, call.n}, run);
    });
  }
  // Use shorter and then narrower blocks if there would be too few for the threads.
  constexpr int64_t kMinColumns = 64;
  if (call.batch * ceil_div(call.m, kMinRows) * ceil_div(call.n, limits.columns) < limits.min_blocks)
    limits.columns = kMinColumns;
  const int64_t column_blocks = ceil_div(call.n, limits.columns);
  const int64_t row_blocks =
      std::max(ceil_div(call.m, limits.rows),
               std::min(ceil_div(limits.min_blocks, column_blocks * call.batch), call.m / kMinRows));
  const int64_t blocks = call.batch * row_blocks * column_blocks;
  const int64_t tasks = std::clamp<int64_t>(static_cast<int64_t>(std::min(4 * flops / kParallelFlops, 1e9)), 1, blocks);
  parallel_for(tasks, flops >= kParallelFlops, [&](int64_t task) {
    const Range chunk = partition(blocks, tasks, task);
    for (int64_t block = chunk.begin; block < chunk.end; ++block) {
      const int64_t column = block / row_blocks % column_blocks * limits.columns;
      run_block<T>(call, block / (row_blocks * column_blocks), partition(call.m, row_blocks, block % row_blocks),
                   {column, std::min(column + limits.columns, call.n)}, run);
    }
  });
}

template <class T>
void fill_with_bias(const GemmBlock<T>& block, const T* bias) {
  for (int64_t row = 0; row < block.m; ++row) {
    T* out = block.out + row * block.out_stride;
    bias != nullptr ? std::copy_n(bias, block.n, out) : std::fill_n(out, block.n, T{0});
  }
}

template <class T>
void integer_block(const GemmBlock<T>& block, const T* bias) {
  for (int64_t row = 0; row < block.m; ++row) {
    for (int64_t column = 0; column < block.n; ++column) {
      auto total = static_cast<uint64_t>(bias != nullptr ? bias[column] : 0);  // unsigned, so that it may wrap
      for (int64_t k = 0; k < block.k; ++k) {
        total += static_cast<uint64_t>(block.a.data[row * block.a.row_stride + k * block.a.column_stride]) *
                 static_cast<uint64_t>(block.b.data[k * block.b.row_stride + column * block.b.column_stride]);
      }
      block.out[row * block.out_stride + column] = static_cast<T>(total);
    }
  }
}

// A matrix-vector product. A row times a matrix is computed as the transposed matrix times a column.
template <class T>
void gemv_block(const EigenKernels<T>& eigen, GemmBlock<T> block, const T* bias, bool single_row) {
  fill_with_bias(block, bias);
  if (single_row) {
    block = {block.n,
             1,
             block.k,
             {block.b.data, block.b.column_stride, block.b.row_stride},
             {block.a.data, block.a.column_stride, 1},
             block.out,
             1};
  }
  // Splitting k keeps long sums accurate, and lets a contiguous copy of the vector fit on the stack.
  constexpr int64_t kChunk = 2048;
  T vector[kChunk];
  for (int64_t k = 0; k < block.k; k += kChunk) {
    GemmBlock<T> chunk = block;
    chunk.k = std::min(kChunk, block.k - k);
    chunk.a.data += k * block.a.column_stride;
    chunk.b.data = vector;
    copy_strided(vector, 1, block.b.data + k * block.b.row_stride, block.b.row_stride, chunk.k);
    eigen.gemv(chunk);
  }
}

template <class T>
bool is_uncached(const GemmCall& call) {
  constexpr int64_t kCacheBytes = 4 << 20;
  return call.batch * (call.m * call.k + call.k * call.n + call.m * call.n) * int64_t{sizeof(T)} > kCacheBytes;
}

// The prefetch for microkernel call number `index` of `calls`, each of `depth` iterations. Together they cover the
// `count` elements that start `distance` elements after `base`.
template <class T>
Prefetch prefetch_chunk(const T* base, int64_t distance, int64_t count, int64_t index, int64_t calls, int64_t depth) {
  const auto step =
      static_cast<uintptr_t>(std::min(ceil_div(count * int64_t{sizeof(T)}, calls * depth), kCacheLineBytes));
  return {reinterpret_cast<uintptr_t>(base) + distance * sizeof(T) + index * depth * step, step};
}

// Split-K, for a small output and a long k, as in the weight gradient of a large batch. The partial results are added
// in order.
template <class T>
void gemm_split_k(const GemmCall& call) {
  constexpr int64_t kMaxSplits = 64;
  const int64_t splits = std::min(call.k / kMinSplitDepth, kMaxSplits), results = call.m * call.n;
  const Scratch<T> partial(splits * results);
  for (int64_t item = 0; item < call.batch; ++item) {
    run_block<T>(call, item, {0, call.m}, {0, call.n}, [&](const GemmBlock<T>& whole, const T* bias) {
      parallel_for(splits, 2 * static_cast<double>(results * call.k) >= kParallelFlops, [&](int64_t split) {
        const Range k_range = partition(call.k, splits, split);
        GemmBlock<T> slice = whole;
        slice.k = k_range.size();
        slice.a.data += k_range.begin * whole.a.column_stride;
        slice.b.data += k_range.begin * whole.b.row_stride;
        slice.out = split == 0 ? whole.out : &partial[split * results];
        gemm_tiled(slice, split == 0 ? bias : nullptr, false, is_uncached<T>(call));
      });
      parallel_ranges(results, splits, [&](Range part) {
        T* const out = whole.out + part.begin;
        for (int64_t split = 1; split < splits; ++split)
          std::transform(out, out + part.size(), &partial[split * results + part.begin], out, std::plus());
      });
    });
  }
}

template <class T>
const char* float_gemm(const GemmCall& call) {
  const EigenKernels<T>& eigen = kernels().eigen->of<T>();
  if (call.k <= kMaxSmallGemm && call.n <= kMaxSmallGemm) {
    gemm_small<T>(call);
    return "loops";
  }
  if (call.n == 1 || (call.m == 1 && call.b.column_stride != 1)) {
    for_each_block<T>(call, kVectorBlock,
                      [&](const GemmBlock<T>& block, const T* bias) { gemv_block(eigen, block, bias, call.n > 1); });
    return "eigen-vector";
  }
  if (call.m * call.n <= kMaxTiledElements && call.k >= 4 * kMinSplitDepth && call.batch < 8) {
    gemm_split_k<T>(call);
    return "tiles";
  }
  // Each block packs b again, so use few. No sum depends on the blocks, so their number may follow the thread count.
  const int64_t min_blocks = wanted_tasks() / 4;
  if (call.k * call.n <= kMaxTiledElements || call.m <= 4 * kTileRows) {
    for_each_block<T>(call, {96, 256, 2 * min_blocks},
                      [uncached = is_uncached<T>(call)](const GemmBlock<T>& block, const T* bias) {
                        gemm_tiled(block, bias, false, uncached);
                      });
    return "tiles";
  }
  for_each_block<T>(call, {528, 256, min_blocks}, gemm_packed<T>);
  return "panels";
}

}  // namespace

template <class T>
void gemm_tiled(const GemmBlock<T>& block, const T* bias, bool accumulate, bool uncached) {
  const FloatKernels<T>& floats = kernels().floats->of<T>();
  constexpr int64_t kPanelBytes = 24 << 10;
  alignas(64) T panel[kPanelBytes / sizeof(T)];
  // A right factor that fits in L1 is read in place, and each microkernel call covers all its columns.
  const bool fits = !uncached && block.b.column_stride == 1 && block.b.row_stride == block.n &&
                    block.k * block.n <= std::ssize(panel);
  const int64_t panel_width = floats.tile_vectors * floats.lanes, width = fits ? block.n : panel_width;
  const int64_t depth = block.k * panel_width <= std::ssize(panel)
                            ? block.k
                            : ceil_div(block.k, ceil_div(block.k, std::ssize(panel) / panel_width));
  // A tall GEMM streams through the rows of a and of the output. A weight gradient streams through a and b along k.
  const bool prefetches_rows = uncached && block.a.column_stride == 1 && block.m > 4 * kTileRows;
  const bool prefetches_along_k = uncached && block.a.row_stride == 1 && block.b.column_stride == 1 && depth < block.k;
  const int64_t column_tiles = ceil_div(block.n, width), row_tiles = ceil_div(block.m, kTileRows);
  for (int64_t k = 0; k < block.k; k += depth) {
    int64_t call_index = 0;
    for (int64_t column = 0; column < block.n; column += width) {
      GemmMicrokernel<T> args{nullptr,
                              block.a.row_stride,
                              block.a.column_stride,
                              block.b.data + k * block.b.row_stride + column * block.b.column_stride,
                              block.b.row_stride,
                              std::min(depth, block.k - k),
                              std::min(width, block.n - column),
                              bias != nullptr ? bias + column : nullptr,
                              accumulate || k > 0,
                              nullptr,
                              block.out_stride};
      const bool is_transposed = block.b.column_stride != 1;
      if (is_transposed || (args.b_stride > width && block.m > kTileRows)) {
        if (is_transposed) floats.transpose(args.b, block.b.column_stride, args.columns, args.depth, panel, width);
        for (int64_t i = 0; i < args.depth && !is_transposed; ++i)
          std::copy_n(args.b + i * args.b_stride, args.columns, panel + i * width);
        args.b = panel;
        args.b_stride = width;
      }
      // The last tiles divide the remaining rows evenly, since a tile with few rows is limited by FMA latency.
      for (Range rows{0, 0}; rows.end < block.m;) {
        const int64_t rows_left = block.m - rows.end;
        const int64_t tiles_left = ceil_div(rows_left, kTileRows);
        rows = {rows.end, rows.end + (tiles_left < kTileRows ? ceil_div(rows_left, tiles_left) : kTileRows)};
        args.a = block.a.data + rows.begin * block.a.row_stride + k * block.a.column_stride;
        args.out = block.out + rows.begin * block.out_stride + column;
        if (prefetches_along_k) {
          const auto prefetch_of = [&](const T* first, int64_t stride) {
            return prefetch_chunk(first, (k + depth) * stride, depth * stride, call_index, column_tiles * row_tiles,
                                  depth);
          };
          args.prefetch[0] = prefetch_of(block.a.data, block.a.column_stride);
          args.prefetch[1] = prefetch_of(block.b.data, block.b.row_stride);
          ++call_index;
        } else if (prefetches_rows && k == 0 && column == 0) {
          const auto prefetch_of = [&](const T* first, int64_t stride) {
            return prefetch_chunk(first, 3 * kTileRows * stride, kTileRows * stride, 0, 1, depth);
          };
          args.prefetch[0] = prefetch_of(args.a, block.a.row_stride);
          args.prefetch[1] = prefetch_of(args.out, block.out_stride);
        }
        floats.gemm_microkernel[rows.size() - 1](args);
      }
    }
  }
}

template void gemm_tiled(const GemmBlock<float>&, const float*, bool, bool);
template void gemm_tiled(const GemmBlock<double>&, const double*, bool, bool);

const char* CpuBackend::run(const GemmCall& call) {
  if (is_narrow(call.dtype)) return run_in_tiles(*this, call);
  return dispatch<BuiltInTypes>(call.dtype, [&]<class T>(T) {
    if constexpr (std::is_floating_point_v<T>) {
      return float_gemm<T>(call);
    } else {
      for_each_block<T>(call, kIntegerBlock, integer_block<T>);
      return static_cast<const char*>("loops");
    }
  });
}

}  // namespace tapewatch::detail::cpu
