// The inner loops, as one table per instruction set.
//
// Note [Instruction sets]
// The files named *.isa.cpp are compiled once per set, each time with other flags. A function that two builds share by
// name could be linked from the wrong one, so there everything lives in a namespace of the set's own, Eigen included,
// and uses no containers. Tiling, packing and threads stay outside, in baseline code. A test checks the objects'
// symbols.
#pragma once

#include <cstdint>

#include "core/dtype.h"
#include "core/kernels/functor.h"
#include "cpu/depthwise/plane_kernels.h"
#include "cpu/graph/spmm_kernels.h"
#include "cpu/reduce/axis_kernels.h"

namespace tapewatch::detail::cpu {

// On contiguous arrays. Bit i of `repeated`: input i is a single element that stands for all.
using ElementwiseFunction = void (*)(int64_t count, void* out, const void* const* inputs, unsigned repeated);

// By formula, then by ScalarType. Null where a formula does not exist for a dtype.
struct FunctorKernels {
  ElementwiseFunction formulas[1 + kMaxGradients][kDTypeCount];
};

// A register tile is up to kTileRows rows of up to `tile_vectors` vectors.
inline constexpr int kTileRows = 6;
inline constexpr int kMostTileVectors = 4;

// out[r][c] = start + sum over k of a[r][k] * b[k][c], for one tile's rows and all `columns`.
// `start` is what out holds if `accumulate`, else bias[c], else 0.
template <class T>
struct GemmMicrokernel {
  const T* a;
  int64_t a_row_stride, a_depth_stride;
  const T* b;
  int64_t b_stride;
  int64_t depth, columns;
  const T* bias;
  bool accumulate;
  T* out;
  int64_t out_stride;
  // Memory that later strips need. With each term, the line at `address` is fetched, and that moves on by `step` bytes.
  struct Coming {
    uintptr_t address, step;
  } coming[2] = {};
};

// out[r][c] += sum over k of a[row_offsets[r] + depth_offsets[k]] * b[k][c], for one tile. The rows of b and out are
// `vectors` long, with no gaps.
template <class T>
struct IndirectMicrokernel {
  const T* a;
  const int64_t *row_offsets, *depth_offsets;
  const T* b;
  int64_t depth, vectors;
  T* out;
  const char* ahead;  // is fetched meanwhile, and moves by this many bytes for each k:
  int64_t ahead_step;
};

// Cache lines that will be needed after a kernel. Each of its tiles takes one entry of a list, and fetches a line per
// step, which hides the wait for memory behind the arithmetic.
inline constexpr int64_t kLineBytes = 64;
struct CacheLines {
  const char* first;
  int64_t count;
};
struct LinesAhead {
  const CacheLines *next, *end;
};

// out[r][p] = bias[r] + sum over t of weights[t][r] * in[offsets[t] + p]. `positions` is a multiple of the lanes.
// This many more offsets follow those of the taps, for fetching ahead.
inline constexpr int64_t kTapsAhead = 6;
template <class T>
struct ConvMicrokernel {
  const T* weights;  // kTileRows per tap
  const T* bias;
  const T* in;
  const int64_t* offsets;
  int64_t taps, positions;
  T* out;
  int64_t out_stride;
};

// sums[t][r] += rows[r][p] * in[offsets[t] + p] over all p, one partial sum per lane.
template <class T>
struct TapSums {
  const T* rows;
  int64_t row_stride;
  const T* in;
  const int64_t* offsets;
  int64_t taps, positions;
  T* sums;  // kTileRows vectors per tap
};

// Row-major or column-major.
template <class T>
struct Matrix {
  const T* data;
  int64_t row_stride, column_stride;
};

// out[m, n] += a[m, k] b[k, n]
template <class T>
struct GemmBlock {
  int64_t m, n, k;
  Matrix<T> a, b;
  T* out;
  int64_t out_stride;
};

template <class T>
struct FloatKernels {
  int lanes;
  int tile_vectors;
  // By the tile's rows, less one.
  void (*gemm_microkernel[kTileRows])(const GemmMicrokernel<T>&);
  void (*indirect_microkernel[kTileRows])(const IndirectMicrokernel<T>&);
  void (*conv_microkernel[kTileRows])(const ConvMicrokernel<T>&, LinesAhead&);
  void (*tap_sums[kTileRows])(const TapSums<T>&, LinesAhead&);
  // out[c][r] = in[r][c]
  void (*transpose)(const T* in, int64_t in_stride, int64_t rows, int64_t columns, T* out, int64_t out_stride);
  double (*sum)(const T* values, int64_t count);
  void (*add_to_sums)(double* sums, const T* values, int64_t count);
  // Runs nothing but multiply-adds, to measure the ceiling. Returns how many FLOPs that was.
  int64_t (*spin)(int64_t rounds);
};

template <class T>
struct EigenKernels {
  // `workspace` is aligned and holds (m + n + 64) * kEigenDepth elements.
  void (*product)(const GemmBlock<T>&, T* workspace);
  // For n = 1 and contiguous b and out.
  void (*matrix_times_vector)(const GemmBlock<T>&);
};
inline constexpr int64_t kEigenDepth = 256;

// For large matrices, in place of core/kernels/small_matrices.h. See SolveCall for the factors.
template <class T>
struct FactorKernels {
  int64_t (*factor_lu)(T* a, int64_t n, int32_t* pivots, T& determinant);
  void (*solve_lu)(const T* lu, int64_t n, const int32_t* pivots, T* rhs, int64_t k, bool transposed);
  int64_t (*factor_cholesky)(T* a, int64_t n);
};

template <template <class> class Kernels>
struct PerFloatType {
  Kernels<float> float32;
  Kernels<double> float64;

  template <class T>
  const Kernels<T>& of() const {
    if constexpr (std::is_same_v<T, float>) {
      return float32;
    } else {
      return float64;
    }
  }
};

struct InstructionSet {
  const char* name;
  const FunctorKernels* functors;  // in the order of functors::All
  const PerFloatType<FloatKernels>* floats;
  const PerFloatType<PlaneKernels>* planes;
  const PerFloatType<EdgeKernels>* edges;
  const PerFloatType<EigenKernels>* eigen;
  const PerFloatType<FactorKernels>* factors;
  const PerFloatType<ReductionKernels>* reductions;
  const PerFloatType<NormKernels>* norms;
};

}  // namespace tapewatch::detail::cpu
