// One pass of a convolution on cuDNN's graph API.
#pragma once

#include <cudnn.h>

#include <memory>
#include <string>
#include <vector>

#include "cuda/cuda_backend.h"

namespace tapewatch::detail::gpu {

using Descriptor = std::shared_ptr<void>;

// All that a plan depends on.
struct ConvProblem {
  static ConvProblem of(const ConvCall& call);
  // cuDNN keeps sizes in 32 bits, and all but its slowest engines also offsets.
  bool is_too_large() const;

  ConvPass pass;
  ScalarType dtype;
  ConvShape shape;
  int64_t alignment;  // of all three arrays, up to 16 bytes
  bool channels_last = false;
};

// One way to compute a problem, as cuDNN's heuristics propose it.
struct EngineConfig {
  // Engine 0 takes any problem, and can be a hundred times slower than the others.
  bool is_catch_all() const { return engine == 0; }

  int64_t engine;
  std::string name;  // "cudnn:ENGINE", and ".2" and so on for an engine's later settings
  bool uses_tensor_cores, rounds_inputs, is_nondeterministic;
  Descriptor descriptor;
  std::vector<Descriptor> problem;  // what the config refers to
};

struct Plan {
  EngineConfig config;
  Descriptor descriptor;  // null if cuDNN could not make the plan after all
  int64_t workspace_bytes;
};

class Cudnn {
 public:
  explicit Cudnn(const StreamGuard& guard);

  // Best first, and then those that cuDNN falls back on. Empty if it cannot do the problem.
  std::vector<EngineConfig> engine_configs(const ConvProblem& problem) const;
  Plan plan(const EngineConfig& config) const;
  // Without the bias. Returns why cuDNN refused, or nothing.
  std::string run(const StreamGuard& guard, const Plan& plan, const ConvCall& call, void* workspace);

  // Why propose() leaves out the tensor cores for this shape, or nothing.
  static std::string known_bug(const ConvShape& shape);

 private:
  cudnnHandle_t handle_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

}  // namespace tapewatch::detail::gpu
