// Runs a test on each instruction set and device.
#pragma once

#include <tapewatch/tapewatch.h>

#include <functional>

namespace testing {

// Calls `test` with each instruction set that this processor has in turn. A failure names it.
void on_each_instruction_set(const std::function<void()>& test);

// Calls `test` with the CPU for each instruction set, and then with a CUDA device if there is one.
void on_each_target(const std::function<void(tapewatch::Device)>& test);

// A CUDA device, real or emulated, if there is one; else the CPU.
tapewatch::Device best_device();

}  // namespace testing
