// Products whose right factor is at most 4 x 4: transforms of points, and batches of small matrices. Unrolled loops
// beat vectors that would be mostly empty.
#include <array>
#include <utility>

#include "cpu/gemm/gemm.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {
namespace {

// `rows` count through the whole batch.
template <class T, int kDepth, int kColumns>
void gemm_small_rows(const GemmCall& given, Range rows) {
  const GemmCall call = given;  // so that no store can change it
  T start[kColumns] = {};
  if (call.bias != nullptr) std::copy_n(static_cast<const T*>(call.bias), kColumns, start);
  T* out = static_cast<T*>(call.out) + rows.begin * kColumns;
  for (int64_t item = rows.begin / call.m, row = rows.begin % call.m, left = rows.size(); left > 0; ++item, row = 0) {
    const T* const b = static_cast<const T*>(call.b.data) + item * call.b.batch_stride;
    T right[kDepth][kColumns];
    for (int k = 0; k < kDepth; ++k) {
      for (int c = 0; c < kColumns; ++c) right[k][c] = b[k * call.b.row_stride + c * call.b.column_stride];
    }
    for (; row < call.m && left > 0; ++row, --left, out += kColumns) {
      const T* const a = static_cast<const T*>(call.a.data) + item * call.a.batch_stride + row * call.a.row_stride;
      T sums[kColumns] = {};
      for (int k = 0; k < kDepth; ++k) {
        for (int c = 0; c < kColumns; ++c) sums[c] += a[k * call.a.column_stride] * right[k][c];
      }
      for (int c = 0; c < kColumns; ++c) out[c] = sums[c] + start[c];
    }
  }
}

template <class T, size_t... kShape>
constexpr auto tiny_kernels(std::index_sequence<kShape...> /*unused*/) {
  return std::array{gemm_small_rows<T, kShape / kTinyFactor + 1, kShape % kTinyFactor + 1>...};
}

}  // namespace

template <class T>
void gemm_small(const GemmCall& call) {
  static constexpr auto kKernels = tiny_kernels<T>(std::make_index_sequence<kTinyFactor * kTinyFactor>());
  const auto kernel = kKernels[(call.k - 1) * kTinyFactor + call.n - 1];
  parallel_ranges(call.batch * call.m, call.k * call.n, [&](Range rows) { kernel(call, rows); });
}

template void gemm_small<float>(const GemmCall&);
template void gemm_small<double>(const GemmCall&);

}  // namespace tapewatch::detail::cpu
