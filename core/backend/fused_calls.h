// Calls that a back end may have a fused kernel for. All arrays are contiguous reals, and not empty.
#pragma once

#include <cstdint>

#include "tapewatch/dtype.h"

namespace tapewatch::detail {

// Along the middle dim of [outer, extent, inner]. With a gradient, `in` is the earlier result, and `out` becomes the
// input's gradient; it may be the array of `gradient`.
struct SoftmaxCall {
  ScalarType dtype;
  bool is_log;
  int64_t outer, extent, inner;
  const void *in, *gradient;
  void* out;
};

// An array [batch, groups, channels, length] with parameters [groups, channels]. Each group of each sample has a mean
// and a variance; or `across_batch`, where a group is one channel, each group has.
struct NormShape {
  int64_t batch, groups, channels, length;
  bool across_batch;
};

struct NormCall {
  ScalarType dtype;
  NormShape shape;
  double eps;
  const void* in;
  const void *gain, *offset;  // or null
  void *out, *mean, *variance;
  void* scale;     // 1 / sqrt(variance + eps), which fits even where the variance does not
  void* standard;  // the result before the gain and the offset; or null
};

struct NormBackwardCall {
  ScalarType dtype;
  NormShape shape;
  const void *gradient, *standard, *scale;
  const void* gain;  // or null
  // Each may be null. The first may be the array of `gradient`. `grad_weight` is the gain's gradient across the batch,
  // and else its terms, in the input's shape. `grad_bias` is for across the batch only.
  void *grad_input, *grad_weight, *grad_bias;
};

class FusedLines {
 public:
  virtual void softmax(const SoftmaxCall& call) = 0;
  virtual void normalise(const NormCall& call) = 0;
  virtual void norm_backward(const NormBackwardCall& call) = 0;

 protected:
  ~FusedLines() = default;
};

}  // namespace tapewatch::detail
