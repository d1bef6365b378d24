// What tests can ask of the emulator beyond CUDA's own API.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

namespace emulator {

// Calls that have left their stream. They run only when the host waits for them.
int64_t finished_calls();
// Of the launches since the last call.
int64_t most_blocks_launched();
// Of each device. Returns the old value.
size_t set_memory_size(size_t bytes);
// Of the current device, with what pools keep.
size_t used_memory();
// After that many more, allocations of device memory fail until the second call, which returns how many did.
void refuse_allocations_after(int64_t spared);
int64_t stop_refusing_allocations();
// cuDNN's next executions fail, as some plans do on a device.
void refuse_cudnn_executions(int count);
// As cudnnGetVersion() gives it; 0 for the real one.
void fake_cudnn_version(size_t version);
// Returns and resets the call counts of the solvers and of CUB, by name. "tensor cores" counts cuDNN's plans with those.
std::map<std::string, int> take_routines();
// While on, calls are checked and planned but not carried out, so that problems of any size take no time.
void skip_work(bool skips);
// What recording an event costs the host.
void set_event_cost(uint64_t nanoseconds);

}  // namespace emulator
