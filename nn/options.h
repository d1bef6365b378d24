// Reads, writes and checks the listed options of any optimizer.
#pragma once

#include "tapewatch/optim.h"

namespace tapewatch::detail {

inline constexpr const char* kOptionsInStep =
    "the step uses an optimizer's options here, and a replay would not. Do that between the steps, or use an "
    "LRScheduler. In an optimizer of your own, use update_each()";

using OptionEntry = optim::OptimizerOptions::Entry;

// A flag is 0 or 1.
double value_of(const OptionEntry& entry);
void assign(const OptionEntry& entry, double value);

// Throws unless the value is finite and not negative. Layers and schedules use it too.
void check_option(const char* name, double value, bool may_be_negative = false);
void check_options(optim::OptimizerOptions& options);
// Gives the options that are not set the values of `defaults`, which has the same type.
void inherit_options(optim::OptimizerOptions& options, optim::OptimizerOptions& defaults);

}  // namespace tapewatch::detail
