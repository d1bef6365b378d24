// Runs a kernel: its blocks one after another, and a block's threads as fibers.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <span>

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emulator {

struct KernelRecord;
KernelRecord& add_kernel(const char* mangled_name);
// The body of a kernel's thread. `arguments` is a copy that was made at the launch.
using ThreadFunction = void (*)(const void* arguments);
cudaError_t launch(const cudaLaunchConfig_t& config, KernelRecord& kernel, int bound, ThreadFunction thread,
                   std::span<const std::byte> arguments);
void run_grid(dim3 grid, dim3 block, ThreadFunction thread, const void* arguments);

// The functions below act for the kernel thread that is running.

int lane();
// __syncthreads(). All threads must wait at the same source line.
void meet_block(int line);
enum class WarpOp : uint8_t { Sync, Shuffle, Match };
// Waits for all lanes of `mask`, and returns this lane's result of the warp operation.
uint64_t meet_warp(WarpOp op, unsigned mask, uint64_t value, int source_lane);
void* shared_array(const void* identity, size_t bytes, size_t alignment);
void set_atomic(bool in_atomic);
// The device's clock. Each reading moves it on, so a kernel can spin until some time has passed.
uint64_t device_nanoseconds();

}  // namespace emulator
