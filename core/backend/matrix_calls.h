// The calls for matrix products, attention, linear algebra and windows. See Note [Calls].
#pragma once

#include "core/backend/buffer.h"
#include "core/dtype.h"
#include "core/layout.h"

namespace tapewatch::detail {

// Row-major or column-major with a leading dimension, as in BLAS.
struct MatrixBatch {
  bool operator==(const MatrixBatch&) const = default;

  Buffer<const void> data;
  int64_t batch_stride, row_stride, column_stride;
};

// out[batch, m, n] = a[batch, m, k] b[batch, k, n] + bias[n], with k > 0. The output and the bias are contiguous.
struct GemmCall {
  bool operator==(const GemmCall&) const = default;
  Cost cost() const;
  void for_each_buffer(auto& visit) const { visit.reads(a.data, b.data, bias), visit.writes(out); }

  ScalarType dtype;
  int64_t batch, m, n, k;
  MatrixBatch a, b;
  Buffer<const void> bias;  // may be null
  Buffer<void> out;
};

// out = softmax(q k^T + mask) v, for q [batch, queries, depth] and out [batch, queries, width]. Backward is the same
// call with a `gradient`. In a narrow dtype the scores are multiplied by `scale`, and all arrays are contiguous and
// aligned to 16 bytes.
struct AttentionCall {
  bool operator==(const AttentionCall&) const = default;
  Cost cost() const;
  void for_each_buffer(auto& visit) const {
    visit.reads(q, k, v, mask, gradient), visit.writes(grad_q, grad_k, grad_v);
    gradient != nullptr ? visit.reads(out, statistics) : visit.writes(out, statistics);
  }

  ScalarType dtype;
  int64_t batch, queries, keys, depth, width;
  bool is_causal, is_mask_bool;
  Buffer<const void> q, k, v, mask;        // the mask may be null
  Layout k_layout, v_layout, mask_layout;  // with all the batch dims; the rows of k and v are contiguous
  Buffer<void> out;
  // [batch, queries, 2]: each row's largest score, and 1 over its sum of weights. In a narrow dtype it is float32
  // [batch, queries]: each row's logsumexp.
  Buffer<void> statistics;
  double scale = 1;
  Buffer<const void> gradient{};
  // The gradients are contiguous. The keys are divided into `splits` parts, each with a grad_q of its own.
  Buffer<void> grad_q{}, grad_k{}, grad_v{};
  int64_t splits = 1;
};

// Up to this many rows, factoring a matrix again costs little more than reading its factors back.
inline constexpr int64_t kMostRefactoredRows = 24;

// Solves a [batch, n, n] for each row of rhs [batch, k, n], in place; k may be 0. `a` is overwritten. Above
// kMostRefactoredRows it then holds the LU factors of each transpose, column-major. At any size, its diagonal then
// holds the pivots. See Note [Errors in data].
struct SolveCall {
  bool operator==(const SolveCall&) const = default;
  Cost cost() const;
  void for_each_buffer(auto& visit) const {
    visit.reads(a, rhs), visit.writes(rhs, determinants);
    is_factored ? visit.reads(pivots) : visit.writes(a, pivots);
  }

  ScalarType dtype;
  int64_t batch, n, k;
  Buffer<void> a, rhs;
  Buffer<int32_t> pivots;  // [batch, n], in the back end's own form; if null, `a` is lower triangular and `is_factored`
  Buffer<void> determinants{};
  bool must_be_regular = false;  // if false, a singular matrix gives solutions that are not finite
  bool is_factored = false;      // `a` and `pivots` come from an earlier call, and are only read
  bool is_transposed = false;    // solves with the transposes; needs `is_factored`
};

// Replaces the lower triangles of contiguous matrices with their Cholesky factors. The upper triangles must be zero.
struct CholeskyCall {
  bool operator==(const CholeskyCall&) const = default;
  Cost cost() const { return {batch * n * n * n / 3, 2 * batch * n * n * size_of(dtype)}; }
  void for_each_buffer(auto& visit) const { visit.reads(matrices), visit.writes(matrices); }

  ScalarType dtype;
  int64_t batch, n;
  Buffer<void> matrices;
};

enum class Factorisation : uint8_t { Qr, Eigh, Svd };

// Factors column-major float64 matrices [m, n], and overwrites them. For Eigh and Svd they are square and finite, and
// the vectors may be null.
// - Qr leaves R in the upper triangle, and writes the first `columns` of Q to `left`.
// - Eigh reads the lower triangle, and writes the ascending eigenvalues and `left`.
// - Svd writes the descending singular values, U to `left`, and V to `right`.
struct FactoriseCall {
  bool operator==(const FactoriseCall&) const = default;
  Cost cost() const;
  void for_each_buffer(auto& visit) const { visit.reads(a), visit.writes(a, left, values, right, failures); }

  Factorisation kind;
  int64_t batch, m, n, columns;
  Buffer<double> a, left, values, right;
  Buffer<int32_t> failures;  // [batch]; not 0 if the iteration did not converge
};

// One spatial axis of a convolution or a pool, with the sizes of the input and the output. An adaptive pool has the
// stride 0, and its kernel is about the size of a window.
struct ConvAxis {
  bool operator==(const ConvAxis&) const = default;
  int64_t padded_size() const { return checked_add(in, checked_mul(2, padding)); }
  // From a window's first element to one past its last.
  int64_t dilated_kernel() const { return checked_add(checked_mul(dilation, kernel - 1), 1); }
  // Whether the windows lie end to end, and cover the input exactly.
  bool is_tiled() const {
    return dilation == 1 && (out == 1 || stride == kernel) && padding == 0 && in == out * kernel;
  }
  // A stride or a dilation that is never used may have any size. Resetting it to 1 spares the kernels that case.
  void reset_unused_steps() {
    if (out == 1) stride = 1;
    if (kernel == 1) dilation = 1;
  }

  int64_t in, out, kernel, stride, padding, dilation;
};
// Kernels always see three axes. An op with fewer has this as its leading ones.
inline constexpr ConvAxis kUnusedAxis = {1, 1, 1, 1, 0, 1};

// The product of one size, such as &ConvAxis::out, over the axes from `first` to before `end`.
inline int64_t volume_of(const ConvAxis (&axes)[3], int64_t ConvAxis::*size, int first = 0, int end = 3) {
  int64_t volume = 1;
  for (int axis = first; axis < end; ++axis) volume *= axes[axis].*size;
  return volume;
}

// The arrays are dense and not empty: x [batch, in_channels, D, H, W], w [out_channels, in_channels / groups, KD,
// KH, KW] and y [batch, out_channels, D', H', W'].
struct ConvShape {
  bool operator==(const ConvShape&) const = default;

  // A single input channel with many output channels does not count, because the dense kernels are faster for it.
  bool is_depthwise() const { return groups == in_channels && (groups > 1 || out_channels == 1); }
  Layout x_layout() const { return layout_of(batch, in_channels, &ConvAxis::in); }
  Layout w_layout() const { return layout_of(out_channels, in_channels / groups, &ConvAxis::kernel); }
  Layout y_layout() const { return layout_of(batch, out_channels, &ConvAxis::out); }

  int64_t batch, in_channels, out_channels, groups;
  ConvAxis axes[3];
  bool channels_last = false;  // for all three arrays; on the CPU, only with a narrow dtype

 private:
  Layout layout_of(int64_t count, int64_t channels, int64_t ConvAxis::*size) const;
};

// Each pass reads two of x, w and y, and writes the third.
enum class ConvPass : uint8_t { Forward, InputGradient, WeightGradient };

struct ConvCall {
  bool operator==(const ConvCall&) const = default;
  Cost cost() const;
  void for_each_buffer(auto& visit) const {
    switch (pass) {
      case ConvPass::Forward: return visit.reads(x, w, bias), visit.writes(y);
      case ConvPass::InputGradient: return visit.reads(y, w), visit.writes(x);
      case ConvPass::WeightGradient: return visit.reads(x, y), visit.writes(w);
    }
  }

  ConvPass pass;
  ScalarType dtype;
  ConvShape shape;
  Buffer<void> x, w, y;
  Buffer<const void> bias;  // may be null; only Forward reads it
};

// Finds the first maximum of each window, and its position within its plane. The input is contiguous floats
// [planes, D, H, W], and no window holds only padding. Backward reads the positions, and turns the gradient of the
// maxima, `in`, into that of the input.
struct MaxPoolCall {
  bool operator==(const MaxPoolCall&) const = default;
  Cost cost() const;
  void for_each_buffer(auto& visit) const {
    visit.reads(in), is_backward ? visit.reads(positions) : visit.writes(positions), visit.writes(out);
  }

  ScalarType dtype;
  int64_t planes;
  ConvAxis axes[3];
  bool is_backward;
  Buffer<const void> in{};
  Buffer<int64_t> positions{};
  Buffer<void> out{};
};

}  // namespace tapewatch::detail
