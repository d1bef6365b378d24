// Running the workers.
#pragma once

#include <tapewatch/device.h>

#include <string>
#include <vector>

struct Worker {
  std::string program;
  tapewatch::Device device;
  bool is_float64;
};

// What is compared. libtorch's program is empty if there is none.
struct Workers {
  Worker ours, libtorch;
  // Its times mean nothing, so there each workload runs only once.
  bool is_emulated;
};

struct Measurement {
  double ms = 0, checksum = 0, flops = 0, bytes = 0, peak_bytes = 0;
};

// In one process. `length` is the least steps and milliseconds. Throws if the worker fails.
std::vector<Measurement> measure_each(const Worker& worker, const std::vector<std::string>& names, int64_t size,
                                      const std::string& variant, const char* length);

// Empty if the sums of the gradients' norms agree.
std::string disagreement(const Measurement& ours, const Measurement& other, bool with_tf32);

std::vector<std::string> list_everyday_ops(const Worker& worker);
