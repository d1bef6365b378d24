// Divides the lane groups of cpu/reduce/axis_kernels.h among the threads.
#pragma once

#include "core/backend/backend.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {

// The kernel costs as much as `passes` passes over the array.
template <class T, class Job>
void run_lane_groups(void (*kernel)(const Job&, int64_t, int64_t), const Job& job, AxisShape shape, int64_t passes) {
  const int64_t lanes = kernels().floats->of<T>().lanes;
  parallel_ranges(shape.outer * ceil_div(shape.inner, lanes), passes * shape.extent * std::min(shape.inner, lanes),
                  [&](Range lane_groups) { kernel(job, lane_groups.begin, lane_groups.end); });
}

}  // namespace tapewatch::detail::cpu
