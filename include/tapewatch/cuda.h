// CUDA devices: streams, memory and the choice of algorithms. Declared in every build. An index of -1 means cuda:0.
#pragma once

#include <cstdint>
#include <string>

#include "tapewatch/call_site.h"

struct CUstream_st;

namespace tapewatch::cuda {

// False, and 0, without a driver or in a build without CUDA.
bool is_available();
int device_count();
std::string device_name(int index = -1, TAPEWATCH_SITE);

// Waits for the work queued on the device's stream, and throws what that work ran into.
void synchronize(int index = -1, TAPEWATCH_SITE);

// The same type as cudaStream_t.
using Stream = CUstream_st*;

// The stream on which all threads queue the device's work. Launch your own kernels on it.
Stream stream(int index = -1, TAPEWATCH_SITE);
// Later work goes to `replacement`, after all earlier work. It must live until it is replaced in turn.
void set_stream(Stream replacement, int index = -1, TAPEWATCH_SITE);

// In bytes.
struct MemoryStats {
  int64_t allocated = 0;  // by tensors and by kernels' workspaces
  int64_t peak_allocated = 0;
  int64_t reserved = 0;  // taken from the driver, with what is kept for reuse
};

MemoryStats memory_stats(int index = -1, TAPEWATCH_SITE);
void reset_peak_memory(int index = -1, TAPEWATCH_SITE);
// Waits for the device, and returns what is kept for reuse to the driver.
void empty_cache(int index = -1, TAPEWATCH_SITE);

// For the whole process. With the defaults, results are in full precision and repeat to the bit.
struct Settings {
  // Lets float32 products and convolutions round their inputs to 10 bits of mantissa.
  bool allow_tf32 = false;
  bool allow_nondeterministic = false;
  // Times the candidates once for each shape of convolution and keeps the fastest, in place of the fixed rule.
  bool time_candidates = false;
  // The most working memory for one pass of a convolution on cuDNN. With -1, an eighth of the device's memory.
  int64_t workspace_bytes = -1;
  // Force a candidate: "direct", "depthwise", "cudnn", or one plan by its name in the report, such as "cudnn:23".
  std::string conv_forward{}, conv_input_gradient{}, conv_weight_gradient{};
};

Settings settings();
void set_settings(const Settings& settings, TAPEWATCH_SITE);

}  // namespace tapewatch::cuda
