// The usual case of grid sampling, in vectors. See Note [Instruction sets].
#pragma once

#include "core/backend/sampling_calls.h"

namespace tapewatch::detail::cpu {

// The forward pass or the grid's gradient, for some points and channels of one sample. The filter is linear, there is
// no higher derivative, each axis has two pixels or more, and a plane has fewer than 2^31.
struct LinearSampleJob {
  const GridShape& shape;
  int64_t points, channels;
  const float *x, *grid;
  const float* y;  // null in the forward pass
  float* out;      // the grid's gradient is added to this
  bool* is_done;   // set for each point. Those that are not inside the input are left to the caller.
};

}  // namespace tapewatch::detail::cpu
