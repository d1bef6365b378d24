// Everywhere that an op can run.
#pragma once

#include <tapewatch/tapewatch.h>

#include <functional>

namespace testing {

// Calls `test` with each instruction set that this processor has in turn. A failure names it.
void on_each_instruction_set(const std::function<void()>& test);

// The same, and then on a CUDA device if there is one.
void on_each_target(const std::function<void(tapewatch::Device)>& test);

// A CUDA device, real or emulated, if there is one; else the CPU.
tapewatch::Device best_device();

}  // namespace testing
