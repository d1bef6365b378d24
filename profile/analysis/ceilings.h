// What this machine can do, measured briefly and kept for the process.
#pragma once

#include "core/backend/backend.h"
#include "tapewatch/report.h"

namespace tapewatch::detail {

// Measures what is not known yet for this device and thread count; with `again`, measures it all and keeps the better.
// Bandwidths go up to calls of `largest_bytes`, so this never needs more memory than such a call did. What cannot be
// measured is 0. Nothing that it does is seen by a Profiler.
Report::Ceilings ceilings_of(Backend& backend, double largest_bytes, bool again = false);

// CUDA must not be used after main() has returned. From this call on, the thread gets a device's ceilings as they
// stand.
void stop_measuring_devices();

// The least time of a call that does this much.
double roof_ms(const Report::Ceilings& ceilings, double flops, double bytes, bool is_double);

}  // namespace tapewatch::detail
