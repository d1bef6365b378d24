// Plans and runs one pass of a convolution with cuDNN's graph API.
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
  // cuDNN stores sizes in 32 bits, and all but its slowest engines also use 32-bit offsets.
  bool is_too_large() const;

  ConvPass pass;
  ScalarType dtype;
  ConvShape shape;
  int64_t alignment;  // of all three arrays, up to 16 bytes
  bool channels_last = false;
};

// An engine and its tuning knobs, as cuDNN's heuristics propose them for a problem.
struct EngineConfig {
  // Engine 0 takes any problem, and can be a hundred times slower than the others.
  bool is_catch_all() const { return engine == 0; }

  int64_t engine;
  std::string name;  // "cudnn:ENGINE", with ".2" and so on for an engine's later configs
  bool uses_tensor_cores, rounds_inputs, is_nondeterministic;
  Descriptor descriptor;
  std::vector<Descriptor> problem;  // keeps alive the descriptors that the config refers to
};

struct Plan {
  EngineConfig config;
  Descriptor descriptor;  // null if cuDNN could not build a plan from the config
  int64_t workspace_bytes;
};

class Cudnn {
 public:
  explicit Cudnn(const StreamGuard& guard);

  // The heuristics' configs, best first, and then the fallbacks. Empty if cuDNN cannot do the problem.
  std::vector<EngineConfig> engine_configs(const ConvProblem& problem) const;
  Plan plan(const EngineConfig& config) const;
  // Does not add the bias. Returns cuDNN's error, or an empty string on success.
  std::string run(const StreamGuard& guard, const Plan& plan, const ConvCall& call, void* workspace);

  // The reason why engine_configs() omits tensor-core engines for this shape, or an empty string if it does not.
  static std::string known_bug(const ConvShape& shape);

 private:
  cudnnHandle_t handle_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

}  // namespace tapewatch::detail::gpu
