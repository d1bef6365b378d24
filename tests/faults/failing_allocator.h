// Fault injection for host allocations, which the linker's --wrap redirects to failing_allocator.cpp.
#pragma once

#include <cstdint>

namespace faults {

// After `spared` more allocations, the next `failing` ones fail.
void fail_allocations(int64_t spared, int64_t failing);
// Stops injecting failures, and returns how many allocations failed.
int64_t stop_failing();

}  // namespace faults
