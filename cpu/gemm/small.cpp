// GEMM with a right operand of at most 4 x 4, as in transforms of points and batches of small matrices. Unrolled scalar
// loops are used because vectors would be mostly empty.
#include <array>
#include <utility>

#include "cpu/gemm/gemm.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {
namespace {

// `rows` indexes the rows of the whole batch, flattened.
template <class T, int kDepth, int kColumns>
void gemm_small_rows(const GemmCall& given, Range rows) {
  const GemmCall call = given;  // a local copy, which stores cannot alias
  T bias_values[kColumns] = {};
  if (call.bias != nullptr) std::copy_n(static_cast<const T*>(call.bias), kColumns, bias_values);
  T* out = static_cast<T*>(call.out) + rows.begin * kColumns;
  for (int64_t item = rows.begin / call.m, row = rows.begin % call.m, remaining = rows.size(); remaining > 0;
       ++item, row = 0) {
    const T* const b = static_cast<const T*>(call.b.data) + item * call.b.batch_stride;
    T b_values[kDepth][kColumns];
    for (int k = 0; k < kDepth; ++k) {
      for (int c = 0; c < kColumns; ++c) b_values[k][c] = b[k * call.b.row_stride + c * call.b.column_stride];
    }
    for (; row < call.m && remaining > 0; ++row, --remaining, out += kColumns) {
      const T* const a = static_cast<const T*>(call.a.data) + item * call.a.batch_stride + row * call.a.row_stride;
      T sums[kColumns] = {};
      for (int k = 0; k < kDepth; ++k) {
        for (int c = 0; c < kColumns; ++c) sums[c] += a[k * call.a.column_stride] * b_values[k][c];
      }
      for (int c = 0; c < kColumns; ++c) out[c] = sums[c] + bias_values[c];
    }
  }
}

template <class T, size_t... kShape>
constexpr auto small_gemm_kernels(std::index_sequence<kShape...> /*unused*/) {
  return std::array{gemm_small_rows<T, kShape / kMaxSmallGemm + 1, kShape % kMaxSmallGemm + 1>...};
}

}  // namespace

template <class T>
void gemm_small(const GemmCall& call) {
  static constexpr auto kKernels = small_gemm_kernels<T>(std::make_index_sequence<kMaxSmallGemm * kMaxSmallGemm>());
  const auto kernel = kKernels[(call.k - 1) * kMaxSmallGemm + call.n - 1];
  parallel_ranges(call.batch * call.m, call.k * call.n, [&](Range rows) { kernel(call, rows); });
}

template void gemm_small<float>(const GemmCall&);
template void gemm_small<double>(const GemmCall&);

}  // namespace tapewatch::detail::cpu
