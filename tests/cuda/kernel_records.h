// Times of the device that owe nothing to our timer.
#pragma once

#include <optional>

namespace testing {

// The median length of spin(milliseconds) in CUPTI's records. Empty if CUPTI is missing or does not work here.
std::optional<double> traced_spin_ms(double milliseconds);

// The median, on a busy stream.
double empty_event_pair_ms();

}  // namespace testing
