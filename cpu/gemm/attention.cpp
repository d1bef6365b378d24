// Attention in blocks of queries and keys that stay in the cache, with an online softmax (FlashAttention, Dao et al.,
// arXiv:2205.14135). Backward computes each block's weights again.
#include <cmath>
#include <numeric>

#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/gemm/gemm.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/offsets.h"

namespace tapewatch::detail::cpu {
namespace {

constexpr int64_t kQueryBlock = 192, kKeyBlock = 192;

template <class T>
Matrix<T> transposed(Matrix<T> matrix) {
  return {matrix.data, matrix.column_stride, matrix.row_stride};
}

// One item of the batch.
template <class T>
class AttentionHead {
 public:
  AttentionHead(const AttentionCall& call, int64_t item) : call_(call), item_(item) {}

  void forward(Range rows) const {
    const int64_t width = call_.width;
    T *const out = query_rows(call_.out, rows, width), *const statistics = query_rows(call_.statistics, rows, 2);
    T largest[kQueryBlock];
    double sums[kQueryBlock] = {};
    std::fill_n(largest, rows.size(), -INFINITY);
    std::fill_n(out, rows.size() * width, 0);
    for (int64_t key = 0; key < keys_seen_by(rows); key += kKeyBlock) {
      const Range keys{key, std::min(key + kKeyBlock, keys_seen_by(rows))};
      const Matrix<T> weights = compute_scores(rows, keys);
      for (int64_t r = 0; r < rows.size(); ++r) {
        const T before = largest[r], sum = kernels_.exponentiate(&scores_[r * kStride], keys.size(), largest[r]);
        if (key > 0 && largest[r] > before) {
          const T shrink = std::exp(before - largest[r]);
          sums[r] *= shrink;
          for (int64_t c = 0; c < width; ++c) out[r * width + c] *= shrink;
        }
        sums[r] += sum;
      }
      gemm_tiled<T>({rows.size(), width, keys.size(), weights, values_of(keys), out, width}, nullptr, true);
    }
    for (int64_t r = 0; r < rows.size(); ++r) {
      statistics[2 * r] = sums[r] != 0 ? largest[r] : 0;
      const T factor = statistics[2 * r + 1] = sums[r] != 0 ? static_cast<T>(1 / sums[r]) : 0;
      for (int64_t c = 0; c < width; ++c) out[r * width + c] *= factor;
    }
  }

  // A split takes every so many blocks of keys, which balances the work of causal attention.
  void backward(int64_t split) const {
    const int64_t depth = call_.depth, width = call_.width;
    const host_cache::Scratch<T> slopes(kQueryBlock * kStride), means(call_.queries);
    const Range all{0, call_.queries};
    const T *const g = query_rows(call_.gradient, all, width), *const out = query_rows(call_.out, all, width);
    for (int64_t r = 0; r < call_.queries; ++r)
      means[r] = std::transform_reduce(g + r * width, g + (r + 1) * width, out + r * width, T{0}, std::plus(),
                                       [](T a, T b) { return a != 0 ? a * b : 0; });
    T* const grad_q = query_rows(call_.grad_q, all, depth) + split * call_.batch * call_.queries * depth;
    std::fill_n(grad_q, call_.queries * depth, 0);
    for (int64_t key = split * kKeyBlock; key < call_.keys; key += call_.splits * kKeyBlock) {
      const int64_t end = std::min(key + kKeyBlock, call_.keys);
      T* const grad_k = static_cast<T*>(call_.grad_k) + (item_ * call_.keys + key) * depth;
      T* const grad_v = static_cast<T*>(call_.grad_v) + (item_ * call_.keys + key) * width;
      std::fill_n(grad_k, (end - key) * depth, 0);
      std::fill_n(grad_v, (end - key) * width, 0);
      for (int64_t row = call_.is_causal ? key : 0; row < call_.queries; row += kQueryBlock) {
        const Range rows{row, std::min(row + kQueryBlock, call_.queries)}, keys{key, std::min(end, keys_seen_by(rows))};
        const int64_t m = rows.size(), n = keys.size();
        const Matrix<T> weights = compute_scores(rows, keys), grad_out{g + row * width, width, 1};
        const Matrix<T> grad_scores{slopes.data(), kStride, 1};
        gemm_tiled<T>({m, n, width, grad_out, transposed(values_of(keys)), slopes.data(), kStride}, nullptr, false);
        for (int64_t r = 0; r < m; ++r)
          kernels_.attention_backward(&scores_[r * kStride], &slopes[r * kStride], n,
                                      query_rows(call_.statistics, rows, 2) + 2 * r, means[row + r]);
        gemm_tiled<T>({n, width, m, transposed(weights), grad_out, grad_v, width}, nullptr, true);
        gemm_tiled<T>({n, depth, m, transposed(grad_scores), queries_of(rows), grad_k, depth}, nullptr, true);
        gemm_tiled<T>({m, depth, n, grad_scores, keys_of(keys), grad_q + row * depth, depth}, nullptr, true);
      }
    }
  }

 private:
  static constexpr int64_t kStride = kKeyBlock + 16;  // padded against cache conflicts between the rows

  template <class Data>
  auto* query_rows(Buffer<Data> array, Range rows, int64_t length) const {
    return static_cast<std::conditional_t<std::is_const_v<Data>, const T, T>*>(array) +
           (item_ * call_.queries + rows.begin) * length;
  }
  // This head's part of a strided operand, from that row and column on.
  template <class Element>
  Matrix<Element> part_of(const void* data, const Layout& layout, int64_t row, int64_t column = 0) const {
    const int rows = layout.rank() - 2;
    const int64_t position = (item_ * layout.sizes[rows] + row) * layout.sizes.back() + column;
    return {static_cast<const Element*>(data) + offset_of(layout, position), layout.strides[rows],
            layout.strides.back()};
  }
  Matrix<T> queries_of(Range rows) const { return {query_rows(call_.q, rows, call_.depth), call_.depth, 1}; }
  Matrix<T> keys_of(Range keys) const { return part_of<T>(call_.k, call_.k_layout, keys.begin); }
  Matrix<T> values_of(Range keys) const { return part_of<T>(call_.v, call_.v_layout, keys.begin); }
  int64_t keys_seen_by(Range rows) const { return call_.is_causal ? std::min(rows.end, call_.keys) : call_.keys; }

  Matrix<T> compute_scores(Range rows, Range keys) const {
    gemm_tiled<T>(
        {rows.size(), keys.size(), call_.depth, queries_of(rows), transposed(keys_of(keys)), scores_.data(), kStride},
        nullptr, false);
    if (call_.mask != nullptr) call_.is_mask_bool ? apply_mask<uint8_t>(rows, keys) : apply_mask<T>(rows, keys);
    for (int64_t r = 0; call_.is_causal && r < rows.size() && rows.begin + r < keys.end; ++r)
      std::fill(&scores_[r * kStride + std::max<int64_t>(rows.begin + r + 1 - keys.begin, 0)],
                &scores_[r * kStride + keys.size()], -INFINITY);
    return {scores_.data(), kStride, 1};
  }

  template <class Element>
  void apply_mask(Range rows, Range keys) const {
    const Matrix<Element> mask = part_of<Element>(call_.mask, call_.mask_layout, rows.begin, keys.begin);
    for (int64_t r = 0; r < rows.size(); ++r) {
      T* __restrict const row = &scores_[r * kStride];
      for (int64_t c = 0; c < keys.size(); ++c) {
        const Element entry = mask.data[r * mask.row_stride + c * mask.column_stride];
        row[c] = std::is_same_v<Element, T> ? row[c] + entry : entry != 0 ? row[c] : -INFINITY;
      }
    }
  }

  const AttentionCall& call_;
  int64_t item_;
  const NormKernels<T>& kernels_ = kernels().norms->of<T>();
  host_cache::Scratch<T> scores_{std::min(call_.queries, kQueryBlock) * kStride};
};

}  // namespace

void CpuBackend::run(const AttentionCall& call) {
  const bool is_forward = call.gradient == nullptr;
  const int64_t parts = is_forward ? ceil_div(call.queries, kQueryBlock) : call.splits;
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    parallel_for(call.batch * parts, static_cast<double>(call.cost().flops) >= kParallelFlops, [&](int64_t task) {
      const AttentionHead<T> head(call, task / parts);
      is_forward ? head.forward(partition_in_units(call.queries, kQueryBlock, parts, task % parts))
                 : head.backward(task % parts);
    });
  });
}

}  // namespace tapewatch::detail::cpu
