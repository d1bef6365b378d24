// Resizing along one axis, as a product with a banded matrix. The gradient uses its transpose, and so also gathers.
#include <numeric>

#include "core/kernels/interpolation.h"
#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {
namespace {

// The matrix in CSR form, without its zeros, so that an infinity reaches only the results that depend on it.
template <class T>
class ResampleMatrix {
 public:
  struct Entry {
    int64_t column;
    T weight;
  };

  explicit ResampleMatrix(const ResampleCall& call)
      : rows(call.is_transposed ? call.shape.extent : call.size),
        columns(call.is_transposed ? call.size : call.shape.extent),
        offsets_(rows + 2),
        entries_((call.filter == Filter::Cubic ? 4 : 2) * call.size +
                 (call.filter == Filter::Area ? call.shape.extent : 0)) {
    const host_cache::Scratch<ResampleWindow<T>> windows(call.size);
    for (int64_t i = 0; i < call.size; ++i) windows[i] = {call, i};
    const auto for_each_entry = [&](const auto& visit) {
      for (int64_t i = 0; i < call.size; ++i) {
        for (int64_t j = windows[i].first; j < windows[i].end; ++j) {
          if (const T weight = windows[i].weight_of(j); weight != 0)
            visit(call.is_transposed ? j : i, Entry{call.is_transposed ? i : j, weight});
        }
      }
    };
    // A counting sort by row. The counts are stored two places late, and filling moves each offset back by one.
    std::fill_n(offsets_.data(), rows + 2, 0);
    for_each_entry([&](int64_t row, Entry /*entry*/) { ++offsets_[row + 2]; });
    std::partial_sum(offsets_.data(), offsets_.data() + rows + 2, offsets_.data());
    for_each_entry([&](int64_t row, Entry entry) { entries_[offsets_[row + 1]++] = entry; });
  }

  // Computes one row's result for `count` vectors, which are `in_step` and `out_step` apart. Their own elements are
  // `stride` apart.
  [[gnu::always_inline]] void multiply_row(int64_t row, const T* in, T* out, int64_t count, int64_t stride,
                                           int64_t in_step, int64_t out_step) const {
    const Entry *const first = &entries_[offsets_[row]], *const end = &entries_[offsets_[row + 1]];
    const auto with_terms = [&]<int kTerms>() __attribute__((always_inline)) {
      const T* sources[kTerms];
      T weights[kTerms];
      TW_UNROLLED (k, kTerms) sources[k] = in + first[k].column * stride, weights[k] = first[k].weight;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) {
        T sum = weights[0] * sources[0][i * in_step];
        TW_UNROLLED (k, kTerms - 1) sum += weights[k + 1] * sources[k + 1][i * in_step];
        out[i * out_step] = sum;
      }
    };
    if (end - first == 1) return with_terms.template operator()<1>();
    if (end - first == 2) return with_terms.template operator()<2>();
    if (end - first == 4) return with_terms.template operator()<4>();
    double sums[kMostVectors];
    std::fill_n(sums, count, 0);
    for (const Entry* entry = first; entry != end; ++entry) {
      for (int64_t i = 0; i < count; ++i) sums[i] += entry->weight * in[entry->column * stride + i * in_step];
    }
    for (int64_t i = 0; i < count; ++i) out[i * out_step] = static_cast<T>(sums[i]);
  }

  static constexpr int64_t kMostVectors = 1024;
  int64_t rows, columns;

 private:
  host_cache::Scratch<int64_t> offsets_;
  host_cache::Scratch<Entry> entries_;
};

template <class T>
void resample(const ResampleCall& call) {
  const ResampleMatrix<T> matrix(call);
  const int64_t outer = call.shape.outer, inner = call.shape.inner, rows = matrix.rows, columns = matrix.columns;
  const auto* const in = static_cast<const T*>(call.in);
  T* const out = static_cast<T*>(call.out);
  // Along the last dim, each row of the matrix is used for several outer indices at once.
  const int64_t block = inner == 1 ? 8 : matrix.kMostVectors, blocks = ceil_div(inner == 1 ? outer : inner, block);
  const int64_t cost = (inner == 1 ? block : std::min(inner, block)) * (1 + columns / rows);
  parallel_ranges((inner == 1 ? 1 : outer) * blocks * rows, cost, [&](Range tasks) {
    for (int64_t next = tasks.begin; next < tasks.end;) {
      const int64_t item = next / rows / blocks, first = next / rows % blocks * block, begin = next % rows;
      const int64_t end = std::min(rows, begin + tasks.end - next);
      for (int64_t row = begin; row < end; ++row) {
        if (inner == 1) {
          matrix.multiply_row(row, in + first * columns, out + first * rows + row, std::min(block, outer - first), 1,
                              columns, rows);
        } else {
          matrix.multiply_row(row, in + item * columns * inner + first, out + (item * rows + row) * inner + first,
                              std::min(block, inner - first), inner, 1, 1);
        }
      }
      next += end - begin;
    }
  });
}

}  // namespace

void CpuBackend::run(const ResampleCall& call) {
  dispatch<Floats>(call.dtype, [&]<class T>(T) { resample<T>(call); });
}

}  // namespace tapewatch::detail::cpu
