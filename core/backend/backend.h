// What a device must be able to do. Kernels see pointers, shapes and strides, never a Tensor or the tape.
//
// Note [Asynchronous devices]
// A back end may queue its calls and return at once, as long as they take effect in order. So:
// - the host never dereferences a device pointer, and reads only through copy_to_host, which waits;
// - numbers, shapes and strides are on the host, and valid only during the call;
// - deallocate is ordered like any call: earlier work still sees the memory.
// Callers have checked their arguments, and never pass an empty output.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"
#include "core/kernels/functor.h"
#include "core/layout.h"
#include "tapewatch/device.h"

namespace tapewatch::detail {

// out[i] = formula(inputs[0][i], ...). The output may be one of the inputs, but overlaps none in any other way.
struct ElementwiseCall {
  ElementwiseKernel kernel;
  ScalarType dtype;  // of the inputs that are not masks
  int64_t numel;
  void* out;
  const void* inputs[kMaxElementwiseInputs];
  unsigned numbers;  // bit i: input i is one Element on the host, valid during the call
  // Null if all the arrays are contiguous.
  const struct ElementwiseLayout* layout;
};

struct ElementwiseLayout {
  IntArrayRef sizes;
  // Null for an array that is contiguous.
  const int64_t* out_strides;
  const int64_t* input_strides[kMaxElementwiseInputs];
};

struct StridedArray {
  void* data;
  ScalarType dtype;
  const int64_t* strides;
};

// Squares are formed in double. The root is taken after the division.
enum class SumOf : uint8_t { Values, Squares, SquaresThenRoot };

// The input is float32, float64 or int64 and not empty; the output has its dtype and is contiguous.
struct SumCall {
  IntArrayRef sizes;
  StridedArray in;
  DimSet reduced;
  double divisor;  // of each sum of reals
  void* out;
  SumOf terms = SumOf::Values;  // the others are for reals
  int64_t repeats = 1;          // how often each term counts
};

// One of the two inner strides is 1, and the other at least the extent that it steps over.
struct MatrixBatch {
  const void* data;
  int64_t batch_stride, row_stride, column_stride;
};

// out[batch, m, n] = a[batch, m, k] b[batch, k, n] + bias[n], with k > 0. The output and the bias are contiguous.
struct GemmCall {
  ScalarType dtype;
  int64_t batch, m, n, k;
  MatrixBatch a, b;
  const void* bias;  // or null
  void* out;
};

struct ConvAxis {
  int64_t in, out, kernel, stride, padding, dilation;
};

// Contiguous and not empty: x [batch, in_channels, D, H, W], w [out_channels, in_channels / groups, KD, KH, KW] and
// y [batch, out_channels, D', H', W'].
struct ConvShape {
  // One channel to many is left out: it is better off with tiles of output channels.
  bool is_depthwise() const { return groups == in_channels && (groups > 1 || out_channels == 1); }

  int64_t batch, in_channels, out_channels, groups;
  ConvAxis axes[3];
};

// Each pass reads two of the three arrays and writes the third.
enum class ConvPass : uint8_t { Forward, InputGradient, WeightGradient };

struct ConvCall {
  ConvPass pass;
  ScalarType dtype;
  ConvShape shape;
  void *x, *w, *y;
  const void* bias;  // or null; for Forward only
};

// A contiguous array, seen as [outer, extent, inner]. A line runs along the middle dim.
struct AxisShape {
  int64_t outer, extent, inner;
};

struct AxisCall {
  ScalarType dtype;
  AxisShape lines;
  const void* in;
  void* out;
  int64_t* indices;
};

// Note [Errors in data]
// The back end checks indices and pivots, since only it can read them. An index that is out of range touches no memory.
// The error is thrown at once on the CPU, and on a device at the next wait that throws.

// Ties picked[block, i, c] to table[block, index[i], c], or `per_element` to table[block, index[block, i, c], c].
// All are contiguous, and the table has these lines.
struct IndexCall {
  int64_t indices() const { return per_element ? lines.outer * count * lines.inner : count; }
  // The same picks, with the table as one line.
  IndexCall flattened(const int64_t* positions) const {
    return {dtype, {1, lines.outer * lines.extent * lines.inner, 1}, indices(), positions, table, picked, false};
  }

  ScalarType dtype;
  AxisShape lines;
  int64_t count;
  const int64_t* index;
  void *table, *picked;
  bool per_element;
};

enum class ReduceOp : uint8_t { Add, Replace, Max, Min };

// positions[i] += index[i] * stride. An index that is out of range leaves a position that is.
struct RavelIndexCall {
  int64_t count;
  const int64_t* index;
  int64_t extent, stride;
  bool wraps;  // negative indices count from the end
  int64_t* positions;
};

// For contiguous reals [planes, D, H, W]. Each window has an element, and gets its first maximum's place in the plane.
struct MaxPoolIndicesCall {
  ScalarType dtype;
  int64_t planes;
  ConvAxis axes[3];
  const void* in;
  int64_t* positions;
};

// Up to this many rows, factoring a matrix again costs little more than reading its factors back.
inline constexpr int64_t kMostRefactoredRows = 24;

// Replaces each row of sides [batch, k, n] with the solution for it, where k may be 0. It overwrites a [batch, n, n],
// above kMostRefactoredRows with the LU factors of each transpose, stored by columns. So a lower triangular matrix with
// the pivots 1 to n counts as factored.
struct SolveCall {
  ScalarType dtype;
  int64_t batch, n, k;
  void *a, *rhs;
  int32_t* pivots;  // [batch, n], in the back end's own form
  void* determinants = nullptr;
  bool must_be_regular = false;  // if not, a singular matrix gives solutions that are not finite
  // An earlier call has left `a` and `pivots`, and they stay as they are. Only then may it solve with the transposes.
  bool is_factored = false, is_transposed = false;
};

inline constexpr const char* kIndexOutOfRange = "index {} is out of range for a dim of size {}";

enum class Distribution : uint8_t { Uniform, Normal, Integers };

// Fills a contiguous array of reals, or of int64 for Integers, as core/kernels/philox.h lays down, so that all devices
// draw the same numbers.
struct RandomCall {
  Distribution distribution;
  double first = 0, second = 0;  // the bounds, or the mean and the deviation
  int64_t low = 0, high = 0;     // the bounds for Integers
  uint64_t seed = 0, first_block = 0;
  ScalarType dtype = kFloat32;
  int64_t numel = 0;
  void* out = nullptr;
};

// See core/backend/fused_calls.h, core/backend/graph_calls.h, core/kernels/splats.h and core/kernels/optimizer_step.h.
class FusedLines;
struct CooToCsrCall;
struct EdgeCall;
struct RasterCall;
struct RasterGradients;
struct OptimizerStepCall;

class Backend {
 public:
  explicit Backend(Device device) : device_(device) {}
  virtual ~Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;

  Device device() const { return device_; }
  // Host threads that run the kernels.
  virtual int threads() const { return 1; }
  // Runs nothing but multiply-adds on all of them for a moment, and returns the FLOPs; 0 if it has no such kernel.
  virtual int64_t spin(ScalarType /*dtype*/) { return 0; }

  virtual void* allocate(size_t bytes) = 0;
  virtual void deallocate(void* data, size_t bytes) noexcept = 0;
  // The host's memory is free for other use when these return. The second throws as synchronize does.
  virtual void copy_from_host(void* to, const void* from, size_t bytes) = 0;
  virtual void copy_to_host(void* to, const void* from, size_t bytes) = 0;
  // Both wait for queued work; the first also throws what that work ran into.
  virtual void synchronize() = 0;
  virtual void wait_quietly() noexcept = 0;

  virtual void map(const ElementwiseCall& call) = 0;
  virtual void convert(IntArrayRef sizes, StridedArray out, StridedArray in) = 0;
  // out[i] = start + i * step, in double if either is a real.
  virtual void sequence(void* out, ScalarType dtype, int64_t count, Scalar start, Scalar step) = 0;
  virtual void random(const RandomCall& call) = 0;
  virtual void sum(const SumCall& call) = 0;
  // The values and indices [outer, inner] of each line's first maximum or minimum. NaN counts as both.
  virtual void extremum(const AxisCall& call, bool largest) = 0;
  // The products [outer, inner] of lines of reals. Given the products' gradient, it writes that of the input instead.
  virtual void multiply(const AxisCall& call, const void* gradient) = 0;
  // These two take reals and int64. The second sorts stably, with NaN as the largest, where inner is 1. It gives only
  // indices, the first `kept` of each line.
  virtual void cumsum(const AxisCall& call, bool backwards) = 0;
  virtual void sort(const AxisCall& call, bool descending, int64_t kept) = 0;
  virtual void max_pool_indices(const MaxPoolIndicesCall& call) = 0;
  // The coordinates of the true elements of a contiguous mask with at least one dim, in order: [count, rank].
  virtual void nonzero(const bool* mask, IntArrayRef sizes, int64_t* out) = 0;

  // Null if this back end has none. Those ops are then composed of others.
  virtual FusedLines* fused_lines() { return nullptr; }

  // See Note [Errors in data].
  virtual void locate(const RavelIndexCall& call) = 0;
  // Where each picked element lies if the table has this layout. It reads only the indices.
  virtual void find_offsets(const IndexCall& call, const Layout& table, int64_t* offsets) = 0;
  virtual void gather(const IndexCall& call) = 0;
  // Into the table, in the order of the indices. `is_last`, unless null, learns which have no later equal.
  virtual void scatter(const IndexCall& call, ReduceOp combine, bool* is_last) = 0;
  virtual void solve(const SolveCall& call) = 0;
  // Replaces the lower triangles of contiguous matrices with their factors. The rest is zero, and stays so.
  virtual void cholesky(ScalarType dtype, int64_t batch, int64_t n, void* matrices) = 0;

  virtual void group(const CooToCsrCall& call) = 0;
  // at_rows = weight * at_neighbours, combined over each row's edges by Add, Max or Min; 0 without any.
  virtual void spmm(const EdgeCall& call, ReduceOp combine) = 0;
  // weights = at_rows * at_neighbours, summed over the channels.
  virtual void sddmm(const EdgeCall& call) = 0;

  // In turn they write idx, the image, and the gradients. The first waits on a device.
  virtual void rasterize_points(const RasterCall& call) = 0;
  virtual void composite(const RasterCall& call) = 0;
  virtual void composite_backward(const RasterCall& call, const RasterGradients& gradients) = 0;

  virtual void update(const OptimizerStepCall& call) = 0;

  // These return the name of the algorithm that they chose.
  virtual const char* product(const GemmCall& call) = 0;
  virtual const char* convolve(const ConvCall& call) = 0;

 private:
  Device device_;
};

// Throws if this build or this machine lacks the device. Back ends live as long as the process.
Backend& backend_for(Device device);
Backend& host_backend();

}  // namespace tapewatch::detail
