// The inner loops, as one table of function pointers per instruction set.
//
// Note [Instruction sets]
// The files named *.isa.cpp are compiled once per instruction set, each time with other flags. If two builds defined a
// function of the same name, the linker could pick one that the processor cannot run. So those files keep everything,
// Eigen included, in a namespace per set, and use no standard containers. Blocking, packing and threading stay outside
// them, in baseline code. tests/cpu/symbols.sh checks the objects' symbols.
#pragma once

#include <cstdint>

#include "core/backend/matrix_calls.h"
#include "core/dtype.h"
#include "core/kernels/functor.h"
#include "cpu/depthwise/plane_kernels.h"
#include "cpu/reduce/axis_kernels.h"

namespace tapewatch::detail {
struct RandomBits;
}

namespace tapewatch::detail::cpu {

// An elementwise kernel on contiguous arrays. If bit i of `repeated` is set, input i is one broadcast element.
using ElementwiseFunction = void (*)(int64_t count, void* out, const void* const* inputs, unsigned repeated);

// Indexed by formula, then by ScalarType. Null where a formula does not exist for a dtype, and for narrow ones.
struct FunctorKernels {
  ElementwiseFunction formulas[1 + kMaxGradients][kDTypeCount];
};

// From a narrow dtype to float32, and back.
struct Conversions {
  ElementwiseFunction widen, round;
};
struct NarrowKernels {
  const Conversions& of(ScalarType dtype) const { return dtype == kFloat16 ? float16 : bfloat16; }

  Conversions float16, bfloat16;
};

inline constexpr int64_t kCacheLineBytes = 64;

// A stream of software prefetches into L2, which a kernel advances in its inner loop. The address is an integer because
// it may lie outside any array.
struct Prefetch {
  uintptr_t address, step;
};

// A microkernel keeps a tile of the output in registers: up to kTileRows rows of up to `tile_vectors` vectors.
inline constexpr int kTileRows = 6;
inline constexpr int kMaxTileVectors = 4;

// The GEMM microkernel's arguments: out[r][c] = start + sum over k of a[r][k] * b[k][c], for one tile's rows and all
// `columns`. `start` is the old value of out if `accumulate`, else bias[c], else 0.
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
  Prefetch prefetch[2] = {};  // for later calls; advanced once for each k
};

// The implicit GEMM microkernel's arguments: out[r][c] += sum over k of a[row_offsets[r] + depth_offsets[k]] * b[k][c],
// for one tile. b and out are contiguous, with rows of `vectors` vectors.
template <class T>
struct IndirectMicrokernel {
  const T* a;
  const int64_t *row_offsets, *depth_offsets;
  const T* b;
  int64_t depth, vectors;
  T* out;
  Prefetch prefetch = {};  // advanced once for each k
};

struct CacheLines {
  const char* first;
  int64_t count;
};
// Memory that the direct convolution needs next. Each register tile takes one entry from the queue and prefetches one
// cache line per iteration, which hides the latency behind the arithmetic.
struct PrefetchQueue {
  const CacheLines *next, *end;
};

// The direct convolution microkernel's arguments. `positions` is a multiple of the lanes.
// out[r][p] = bias[r] + sum over t of weights[t][r] * in[offsets[t] + p]
template <class T>
struct ConvMicrokernel {
  const T* weights;  // kTileRows per tap
  const T* bias;
  const T* in;
  const int64_t* offsets;  // one per tap, then kPrefetchTaps more that are only prefetched
  int64_t taps, positions;
  T* out;
  int64_t out_stride;
};
inline constexpr int64_t kPrefetchTaps = 6;

// The same for the weight gradient: sums[t][r] += rows[r][p] * in[offsets[t] + p] over all p, with a sum per lane.
template <class T>
struct ConvWeightMicrokernel {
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
  // The microkernels are indexed by the tile's number of rows, minus 1.
  void (*gemm_microkernel[kTileRows])(const GemmMicrokernel<T>&);
  void (*indirect_microkernel[kTileRows])(const IndirectMicrokernel<T>&);
  void (*conv_microkernel[kTileRows])(const ConvMicrokernel<T>&, PrefetchQueue&);
  void (*conv_weight_microkernel[kTileRows])(const ConvWeightMicrokernel<T>&, PrefetchQueue&);
  // out[c][r] = in[r][c]
  void (*transpose)(const T* in, int64_t in_stride, int64_t rows, int64_t columns, T* out, int64_t out_stride);
  double (*sum)(const T* values, int64_t count);
  void (*add_to_sums)(double* sums, const T* values, int64_t count);
  // Runs only multiply-adds, to measure the peak rate. Returns the FLOPs.
  int64_t (*spin)(int64_t rounds);
};

template <class T>
struct EigenKernels {
  // GEMV, for n = 1 and contiguous b and out.
  void (*gemv)(const GemmBlock<T>&);
};

// LU and Cholesky for matrices too large for core/kernels/small_matrices.h. SolveCall describes the LU factors.
template <class T>
struct FactorKernels {
  int64_t (*factor_lu)(T* a, int64_t n, int32_t* pivots, T& determinant);
  void (*solve_lu)(const T* lu, int64_t n, const int32_t* pivots, T* rhs, int64_t k, bool transposed);
  int64_t (*factor_cholesky)(T* a, int64_t n);
};

// Some CSR rows of one batch item of an EdgeCall. `row_offsets` and `at_rows` point to the first of these rows.
template <class T>
struct EdgeJob {
  struct Arrays {
    T *at_rows, *at_neighbours, *weights;
  };

  const int64_t *row_offsets, *neighbours, *edges;
  int64_t rows, channels;
  int64_t begin, end;    // only the edges at these CSR positions count
  int64_t prefetch_end;  // edges before this position prefetch the neighbour kPrefetchEdges ahead
  Arrays arrays, winners;
  bool rows_are_targets;
  // If not 0, each row prefetches the same row of the next batch item, which lies this many bytes further on.
  uintptr_t next_item_rows = 0, next_item_neighbours = 0;
};

inline constexpr int64_t kPrefetchEdges = 12;

template <class T>
struct EdgeKernels {
  using Kernel = void (*)(const EdgeJob<T>&);
  Kernel sum, sum_of_winners, max, min;  // SpMM
  Kernel dot, dot_of_winners;            // SDDMM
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

struct LinearSampleJob;
struct WinogradKernels;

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
  const NarrowKernels* narrow;
  const WinogradKernels* winograd;
  void (*factorise)(const FactoriseCall&, int64_t begin, int64_t end);  // that range of the batch
  void (*random_bits)(uint64_t seed, uint64_t first_block, int64_t blocks, RandomBits* out);
  void (*sample_linear)(const LinearSampleJob&);
};

}  // namespace tapewatch::detail::cpu
