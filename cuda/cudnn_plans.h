// One pass of a convolution on cuDNN's graph API.
#pragma once

#include <cudnn.h>

#include <memory>
#include <string>
#include <vector>

#include "cuda/cuda_backend.h"

namespace tapewatch::detail::gpu {

using Descriptor = std::shared_ptr<void>;

// The most that all three arrays are aligned to, up to 16 bytes. A plan relies on it.
int64_t alignment_of(const ConvCall& call);

// One way to compute a problem, as cuDNN's heuristics propose it.
struct Proposal {
  std::string name;  // "cudnn:ENGINE", and ".2" and so on for an engine's later settings
  bool rounds_inputs, is_nondeterministic;
  Descriptor config;
  std::vector<Descriptor> problem;  // what the config refers to
};

struct Plan {
  Proposal proposal;
  Descriptor descriptor;  // null if cuDNN could not make the plan after all
  int64_t workspace_bytes;
};

class Cudnn {
 public:
  explicit Cudnn(const Submission& work);

  // Best first, and then those that cuDNN falls back on. Empty if it cannot do the problem.
  std::vector<Proposal> propose(const ConvCall& call) const;
  Plan plan(const Proposal& proposal) const;
  // Without the bias. Returns why cuDNN refused, or nothing.
  std::string run(const Submission& work, const Plan& plan, const ConvCall& call);

 private:
  cudnnHandle_t handle_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

}  // namespace tapewatch::detail::gpu
