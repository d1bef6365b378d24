// Deterministic measures of cost: FLOPs, bytes touched and peak memory.
#pragma once

#include <cstdint>
#include <functional>

namespace testing {

struct Cost {
  int64_t flops, touched;  // summed over the kernel calls
  int64_t allocated;       // the peak of additional host memory, including kernels' scratch memory
};

Cost cost_of(const std::function<void()>& action);

}  // namespace testing
