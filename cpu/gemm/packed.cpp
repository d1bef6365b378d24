// Large products with the register tiles of AVX-512, where Eigen's kernel is far from the ceiling. Panels of b are
// packed for the second-level cache, and each strip of a passes over all of them while it is in the first.
#include "core/memory/host_cache.h"
#include "cpu/gemm/gemm.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {
namespace {

template <class T>
class PackedGemm {
 public:
  explicit PackedGemm(const GemmBlock<T>& block)
      : block_(block),
        width_(floats_.tile_vectors * floats_.lanes),
        panels_(round_up(block.n, width_) * kMostDepth),
        turned_(kTurnedRows * kTurnedStride) {}

  void run(const T* bias) const {
    const int64_t cuts = ceil_div(block_.k, kMostDepth);
    for (int64_t cut = 0; cut < cuts; ++cut) {
      const Range terms = partition(block_.k, cuts, cut);
      pack(terms);
      for (int64_t row = 0; row < block_.m; row += kTurnedRows)
        multiply_rows({row, std::min(row + kTurnedRows, block_.m)}, terms, bias);
    }
  }

 private:
  static constexpr int64_t kMostDepth = 1024 / sizeof(T), kPerLine = kLineBytes / sizeof(T);
  // A transposed a is turned this many rows at a time. The stride keeps them apart in the cache.
  static constexpr int64_t kTurnedRows = 8 * kTileRows, kTurnedStride = kMostDepth + kPerLine;

  void pack(Range terms) const {
    const Matrix<T>& b = block_.b;
    const T* const first = b.data + terms.begin * b.row_stride;
    if (b.column_stride != 1) {
      const int64_t lanes = floats_.lanes;
      for (int64_t column = 0; column < block_.n; column += lanes) {
        for (int64_t next = column + lanes; next < std::min(column + 2 * lanes, block_.n); ++next)
          fetch(first + next * b.column_stride, terms.size());
        floats_.transpose(first + column * b.column_stride, b.column_stride, std::min(lanes, block_.n - column),
                          terms.size(), &panels_[column / width_ * width_ * terms.size() + column % width_], width_);
      }
      return;
    }
    constexpr int64_t kRowsAhead = 2;
    for (int64_t k = 0; k < terms.size(); ++k) {
      if (k + kRowsAhead < terms.size()) fetch(first + (k + kRowsAhead) * b.row_stride, block_.n);
      for (int64_t column = 0; column < block_.n; column += width_) {
        std::copy_n(first + k * b.row_stride + column, std::min(width_, block_.n - column),
                    &panels_[column * terms.size() + k * width_]);
      }
    }
  }

  void multiply_rows(Range rows, Range terms, const T* bias) const {
    const Matrix<T>& a = block_.a;
    const T* const corner = a.data + rows.begin * a.row_stride + terms.begin * a.column_stride;
    const bool is_transposed = a.column_stride != 1;
    if (is_transposed)
      floats_.transpose(corner, a.column_stride, terms.size(), rows.size(), turned_.data(), kTurnedStride);
    const int64_t stride = is_transposed ? kTurnedStride : a.row_stride;

    // Between tiles, the part of a that comes next is fetched a little at a time.
    const int64_t calls = ceil_div(rows.size(), kTileRows) * ceil_div(block_.n, width_);
    const int64_t next_rows = std::min(kTurnedRows, block_.m - rows.end);
    const int64_t runs = is_transposed && next_rows > 0 ? terms.size() : next_rows,
                  runs_per_call = ceil_div(runs, calls);
    int64_t run = 0;
    for (int64_t row = 0; row < rows.size(); row += kTileRows) {
      for (int64_t column = 0; column < block_.n; column += width_) {
        for (const int64_t end = std::min(run + runs_per_call, runs); run < end; ++run) {
          fetch(corner + rows.size() * a.row_stride + run * (is_transposed ? a.column_stride : a.row_stride),
                is_transposed ? next_rows : terms.size());
        }
        floats_.gemm_microkernel[std::min<int64_t>(kTileRows, rows.size() - row) - 1](
            {(is_transposed ? turned_.data() : corner) + row * stride, stride, 1, &panels_[column * terms.size()],
             width_, terms.size(), std::min(width_, block_.n - column), bias != nullptr ? bias + column : nullptr,
             terms.begin > 0, block_.out + (rows.begin + row) * block_.out_stride + column, block_.out_stride});
      }
    }
  }

  static void fetch(const T* first, int64_t count) {
    for (int64_t i = 0; i < count; i += kPerLine) __builtin_prefetch(first + i, 0, 2);
  }

  const FloatKernels<T>& floats_ = kernels().floats->of<T>();
  const GemmBlock<T>& block_;
  int64_t width_;
  host_cache::Scratch<T> panels_, turned_;
};

}  // namespace

template <class T>
void gemm_packed(const GemmBlock<T>& block, const T* bias) {
  PackedGemm<T>(block).run(bias);
}

template void gemm_packed(const GemmBlock<float>&, const float*);
template void gemm_packed(const GemmBlock<double>&, const double*);

}  // namespace tapewatch::detail::cpu
