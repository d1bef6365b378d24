// Everywhere that an op can run.
#pragma once

#include <tapewatch/tapewatch.h>

#include <functional>

namespace testing {

// Calls `test` with each instruction set that this processor has in turn. A failure names it.
void on_each_instruction_set(const std::function<void()>& test);

// The same, and then with each other back end.
void on_each_target(const std::function<void(tapewatch::Device)>& test);

// One of two devices that behave as a GPU does: calls are queued until the host waits, and the host faults on their
// pointers. The CPU's kernels do the work.
tapewatch::Device deferred_device(int index = 0);
size_t queued_calls(int index = 0);

}  // namespace testing
