// Matrix products. Each result is summed on one thread, in an order that the shapes fix, so it is the same on any
// number of them.
#include "cpu/gemm/gemm.h"

#include <algorithm>
#include <functional>

#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/offsets.h"
#include "tapewatch/runtime.h"

namespace tapewatch::detail::cpu {
namespace {

using host_cache::Scratch;

struct BlockSize {
  int64_t rows, columns;
  int64_t fewest = 8;  // blocks, so that there are enough for the threads
};
// Eigen packs both factors for each block, which pays only for large ones. Its tiles are 3 vectors wide.
constexpr BlockSize kEigenBlock = {516, 192}, kTiledBlock = {96, 256}, kVectorBlock = {252, 256},
                    kIntegerBlock = {48, 64};
constexpr int64_t kMostForTiles = 128 * 128;  // elements of b, or of the result
constexpr int64_t kFewestTermsInAShare = 256;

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

// Calls `run(block, bias)` for blocks of at most the given size that together are the whole output.
template <class T, class Run>
void for_each_block(const GemmCall& call, BlockSize most, const Run& run) {
  const double flops = 2 * static_cast<double>(call.batch * call.m * call.n) * static_cast<double>(call.k);
  constexpr int64_t kFewestRows = 4 * kTileRows;
  if (call.m <= most.rows && call.n <= most.columns && (flops < kParallelFlops || call.batch >= most.fewest)) {
    // A matrix costs as much as some hundred elements before its first term.
    return parallel_ranges(call.batch, 256 + call.m * call.n / 16 * call.k, [&](Range items) {
      for (int64_t item = items.begin; item < items.end; ++item)
        run_block<T>(call, item, {0, call.m}, {0, call.n}, run);
    });
  }
  // Smaller blocks where there would be too few for the threads.
  const int64_t across = ceil_div(call.n, most.columns);
  const int64_t down =
      std::max(ceil_div(call.m, most.rows), std::min(ceil_div(most.fewest, across * call.batch), call.m / kFewestRows));
  const int64_t blocks = call.batch * down * across;
  const int64_t tasks = std::clamp<int64_t>(static_cast<int64_t>(std::min(4 * flops / kParallelFlops, 1e9)), 1, blocks);
  parallel_for(tasks, flops >= kParallelFlops, [&](int64_t task) {
    const Range mine = partition(blocks, tasks, task);
    for (int64_t block = mine.begin; block < mine.end; ++block) {
      const int64_t column = block / down % across * most.columns;
      run_block<T>(call, block / (down * across), partition(call.m, down, block % down),
                   {column, std::min(column + most.columns, call.n)}, run);
    }
  });
}

template <class T>
void start_from_bias(const GemmBlock<T>& block, const T* bias) {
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

// A single row times a matrix is that matrix's transpose times a column.
template <class T>
void vector_block(const EigenKernels<T>& eigen, GemmBlock<T> block, const T* bias, bool single_row) {
  start_from_bias(block, bias);
  if (single_row) {
    block = {block.n,
             1,
             block.k,
             {block.b.data, block.b.column_stride, block.b.row_stride},
             {block.a.data, block.a.column_stride, 1},
             block.out,
             1};
  }
  // In pieces, for the accuracy of long sums and to have the vector contiguous.
  constexpr int64_t kPiece = 2048;
  T vector[kPiece];
  for (int64_t k = 0; k < block.k; k += kPiece) {
    GemmBlock<T> piece = block;
    piece.k = std::min(kPiece, block.k - k);
    piece.a.data += k * block.a.column_stride;
    piece.b.data = vector;
    copy_run(vector, 1, block.b.data + k * block.b.row_stride, block.b.row_stride, piece.k);
    eigen.matrix_times_vector(piece);
  }
}

template <class T>
bool is_uncached(const GemmCall& call) {
  constexpr int64_t kCachedFactorBytes = 4 << 20;
  return call.batch * (call.m * call.k + call.k * call.n + call.m * call.n) * int64_t{sizeof(T)} > kCachedFactorBytes;
}

// The `part`-th of `parts` strips fetches its share of the `count` elements that lie `ahead` of `now`.
template <class T>
typename GemmMicrokernel<T>::Coming share_to_fetch(const T* now, int64_t ahead, int64_t count, int64_t part,
                                                   int64_t parts, int64_t depth) {
  const auto step = static_cast<uintptr_t>(std::min(ceil_div(count * int64_t{sizeof(T)}, parts * depth), kLineBytes));
  return {reinterpret_cast<uintptr_t>(now) + ahead * sizeof(T) + part * depth * step, step};
}

// A weight's gradient over a large batch has too few results for blocks. Its terms are cut into shares instead.
template <class T>
void gemm_split_k(const GemmCall& call) {
  constexpr int64_t kMostShares = 16;
  const int64_t shares = std::min(call.k / kFewestTermsInAShare, kMostShares), results = call.m * call.n;
  const Scratch<T> partial(shares * results);
  for (int64_t item = 0; item < call.batch; ++item) {
    run_block<T>(call, item, {0, call.m}, {0, call.n}, [&](const GemmBlock<T>& whole, const T* bias) {
      parallel_for(shares, 2 * static_cast<double>(results * call.k) >= kParallelFlops, [&](int64_t share) {
        const Range terms = partition(call.k, shares, share);
        GemmBlock<T> part = whole;
        part.k = terms.size();
        part.a.data += terms.begin * whole.a.column_stride;
        part.b.data += terms.begin * whole.b.row_stride;
        part.out = share == 0 ? whole.out : &partial[share * results];
        gemm_tiled(part, share == 0 ? bias : nullptr, false, is_uncached<T>(call));
      });
      for (int64_t share = 1; share < shares; ++share)
        std::transform(whole.out, whole.out + results, &partial[share * results], whole.out, std::plus());
    });
  }
}

template <class T>
const char* float_gemm(const GemmCall& call) {
  const EigenKernels<T>& eigen = kernels().eigen->of<T>();
  if (call.k <= kTinyFactor && call.n <= kTinyFactor) {
    gemm_small<T>(call);
    return "loops";
  }
  if (call.n == 1 || (call.m == 1 && call.b.column_stride != 1)) {
    for_each_block<T>(call, kVectorBlock,
                      [&](const GemmBlock<T>& block, const T* bias) { vector_block(eigen, block, bias, call.n > 1); });
    return "eigen-vector";
  }
  if (call.m * call.n <= kMostForTiles && call.k >= 8 * kFewestTermsInAShare && call.batch < 8) {
    gemm_split_k<T>(call);
    return "tiles";
  }
  if (call.k * call.n <= kMostForTiles || call.m <= 4 * kTileRows) {
    for_each_block<T>(call, kTiledBlock, [uncached = is_uncached<T>(call)](const GemmBlock<T>& block, const T* bias) {
      gemm_tiled(block, bias, false, uncached);
    });
    return "tiles";
  }
  if (kernels().floats->of<T>().tile_vectors == kMostTileVectors) {
    // Each block packs b anew. No sum depends on where these are cut, so there are only as many as the threads need.
    for_each_block<T>(call, {528, 256, 2 * get_num_threads()}, gemm_packed<T>);
    return "panels";
  }
  for_each_block<T>(call, kEigenBlock, [&](const GemmBlock<T>& block, const T* bias) {
    const Scratch<T> workspace((block.m + block.n + 64) * kEigenDepth);
    start_from_bias(block, bias);
    eigen.product(block, workspace.data());
  });
  return "eigen";
}

}  // namespace

template <class T>
void gemm_tiled(const GemmBlock<T>& block, const T* bias, bool accumulate, bool uncached) {
  const FloatKernels<T>& floats = kernels().floats->of<T>();
  constexpr int64_t kPanelBytes = 24 << 10;
  alignas(64) T panel[kPanelBytes / sizeof(T)];
  const int64_t width = floats.tile_vectors * floats.lanes;
  const int64_t depth =
      block.k * width <= std::ssize(panel) ? block.k : ceil_div(block.k, ceil_div(block.k, std::ssize(panel) / width));
  // A tall product moves down the rows of a and of the output; a weight's gradient along the terms of a and b.
  const bool fetches_rows = uncached && block.a.column_stride == 1 && block.m > 4 * kTileRows;
  const bool fetches_terms = uncached && block.a.row_stride == 1 && block.b.column_stride == 1 && depth < block.k;
  const int64_t strips_across = ceil_div(block.n, width), strips_down = ceil_div(block.m, kTileRows);
  for (int64_t k = 0; k < block.k; k += depth) {
    int64_t done = 0;
    for (int64_t column = 0; column < block.n; column += width) {
      GemmMicrokernel<T> strip{nullptr,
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
      if (is_transposed || (strip.b_stride > width && block.m > kTileRows)) {
        if (is_transposed) floats.transpose(strip.b, block.b.column_stride, strip.columns, strip.depth, panel, width);
        for (int64_t i = 0; i < strip.depth && !is_transposed; ++i)
          std::copy_n(strip.b + i * strip.b_stride, strip.columns, panel + i * width);
        strip.b = panel;
        strip.b_stride = width;
      }
      // The last strips share the rows evenly, so that none has too few to keep the processor busy.
      for (Range rows{0, 0}; rows.end < block.m;) {
        const int64_t left = block.m - rows.end;
        const int64_t strips = ceil_div(left, kTileRows);
        rows = {rows.end, rows.end + (strips < kTileRows ? ceil_div(left, strips) : kTileRows)};
        strip.a = block.a.data + rows.begin * block.a.row_stride + k * block.a.column_stride;
        strip.out = block.out + rows.begin * block.out_stride + column;
        if (fetches_terms) {
          const auto share = [&](const T* first, int64_t stride) {
            return share_to_fetch(first, (k + depth) * stride, depth * stride, done, strips_across * strips_down,
                                  depth);
          };
          strip.coming[0] = share(block.a.data, block.a.column_stride);
          strip.coming[1] = share(block.b.data, block.b.row_stride);
          ++done;
        } else if (fetches_rows && k == 0 && column == 0) {
          const auto share = [&](const T* first, int64_t stride) {
            return share_to_fetch(first, 3 * kTileRows * stride, kTileRows * stride, 0, 1, depth);
          };
          strip.coming[0] = share(strip.a, block.a.row_stride);
          strip.coming[1] = share(strip.out, block.out_stride);
        }
        floats.gemm_microkernel[rows.size() - 1](strip);
      }
    }
  }
}

template void gemm_tiled(const GemmBlock<float>&, const float*, bool, bool);
template void gemm_tiled(const GemmBlock<double>&, const double*, bool, bool);

const char* CpuBackend::run(const GemmCall& call) {
  return dispatch<AllTypes>(call.dtype, [&]<class T>(T) {
    if constexpr (std::is_floating_point_v<T>) {
      return float_gemm<T>(call);
    } else {
      for_each_block<T>(call, kIntegerBlock, integer_block<T>);
      return static_cast<const char*>("loops");
    }
  });
}

}  // namespace tapewatch::detail::cpu
