// Shares the bundles of cpu/reduce/axis_kernels.h among the threads.
#pragma once

#include "core/backend/backend.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {

// `passes` over the lines are as much work as the kernel.
template <class T, class Job>
void run_lane_groups(void (*kernel)(const Job&, int64_t, int64_t), const Job& job, AxisShape lines, int64_t passes) {
  const int64_t lanes = kernels().floats->of<T>().lanes;
  parallel_ranges(lines.outer * ceil_div(lines.inner, lanes), passes * lines.extent * std::min(lines.inner, lanes),
                  [&](Range lane_groups) { kernel(job, lane_groups.begin, lane_groups.end); });
}

}  // namespace tapewatch::detail::cpu
