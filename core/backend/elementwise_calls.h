// The calls that compute each element on its own. See Note [Calls].
#pragma once

#include "core/backend/buffer.h"
#include "core/dtype.h"
#include "core/generator.h"
#include "core/kernels/functor.h"
#include "core/layout.h"

namespace tapewatch::detail {

// The shape of an elementwise loop, and the strides of each of its arrays. Array 0 is the output.
struct LoopShape {
  LoopShape() {}  // NOLINT(modernize-use-equals-default): `LoopShape{}` would then zero all strides
  // Sorts the dims into the order of the output's memory, and coalesces them. Null strides mean a contiguous array.
  LoopShape(IntArrayRef whole, ArrayRef<const int64_t*> given);

  // Compares only the arrays in use.
  bool operator==(const LoopShape& other) const;
  // The elements of an array, where those that are broadcast count once.
  int64_t distinct_elements(int array) const;

  Dims sizes;  // empty only after the default constructor
  int arrays = 0;
  int64_t strides[1 + kMaxElementwiseInputs][kMaxRank];
};

// out[i] = formula(inputs[0][i], ...). The output may be one of the inputs, but overlaps none in any other way.
struct ElementwiseCall {
  ElementwiseCall(ElementwiseKernel formula, ScalarType type) : kernel(formula), dtype(type) {}
  // For inputs that are all arrays. The strides are as LoopShape takes them, or left out if all arrays are contiguous.
  ElementwiseCall(ElementwiseKernel formula, ScalarType type, Buffer<void> output, ArrayRef<Buffer<const void>> arrays,
                  IntArrayRef sizes, ArrayRef<const int64_t*> strides = {});

  bool operator==(const ElementwiseCall& other) const;
  bool is_scalar(int input) const { return contains(scalar_inputs, input); }
  // With all arrays contiguous and of one size, the shape is left empty, which keeps small ops cheap.
  bool is_dense() const { return shape.sizes.empty(); }
  // The shape, also of a dense call. Scalars have strides of 0.
  LoopShape loop_shape() const;

  Cost cost() const;
  void for_each_buffer(auto& visit) const {
    for (int i = 0; i < kernel.arity; ++i) {
      if (!is_scalar(i)) visit.reads(inputs[i]);
    }
    visit.writes(out);
  }

  ElementwiseKernel kernel;
  ScalarType dtype;           // of the inputs that are not masks
  uint8_t scalar_inputs = 0;  // bit i is set if input i is scalars[i]
  int64_t numel;
  Buffer<void> out;
  Buffer<const void> inputs[kMaxElementwiseInputs];
  Element scalars[kMaxElementwiseInputs];  // of compute_type(dtype)
  LoopShape shape;
};

// Copies between two different dtypes.
struct ConvertCall {
  bool operator==(const ConvertCall&) const = default;
  Cost cost() const;
  void for_each_buffer(auto& visit) const { visit.reads(in), visit.writes(out); }

  ScalarType out_dtype, in_dtype;
  Buffer<void> out;
  Buffer<const void> in;
  LoopShape shape;
};

// out[i] = start + (first + i) * step, computed in double if either is a float. The dtype is not narrow.
struct ArangeCall {
  bool operator==(const ArangeCall& other) const;
  Cost cost() const { return {0, count * size_of(dtype)}; }
  void for_each_buffer(auto& visit) const { visit.writes(out); }

  ScalarType dtype;
  int64_t count;
  Scalar start, step;
  Buffer<void> out;
  int64_t first = 0;
};

enum class Distribution : uint8_t { Uniform, Normal, Integers };

// Fills a contiguous array of floats, or of int64 for Integers. All devices draw the same values, as
// core/kernels/philox.h defines them.
struct RandomCall {
  bool operator==(const RandomCall&) const = default;
  Cost cost() const { return {0, numel * size_of(dtype)}; }
  void for_each_buffer(auto& visit) const { visit.reads(start), visit.writes(out); }

  Distribution distribution;
  double first = 0, second = 0;  // the bounds, or the mean and the standard deviation
  int64_t low = 0, high = 0;     // the bounds for Integers
  RandomPosition position{};
  ScalarType dtype = kFloat32;
  int64_t numel = 0;
  Buffer<void> out{};
  // If not null, this gives the seed, and `position.block` counts from its block. So a replayed call draws new values.
  Buffer<const RandomPosition> start{};
};

// Throws an error with the cause if the flag is true. See Note [Errors in data].
struct CheckCall {
  bool operator==(const CheckCall&) const = default;
  static Cost cost() { return {0, 1}; }
  void for_each_buffer(auto& visit) const { visit.reads(has_failed); }

  Buffer<const bool> has_failed;
  const char* cause;  // a string literal without braces
};

}  // namespace tapewatch::detail
