// Which of cuDNN's plans can run a convolution, under the settings and in the memory that there is.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cuda/conv/split.h"

namespace tapewatch::detail::gpu {

// One engine's plans for the whole of a convolution, or for its parts.
struct SplitPlan {
  struct Outcome {
    bool ran() const { return had_memory && error.empty(); }
    bool had_memory;
    std::string error;
  };

  int64_t memory_bytes() const { return split.scratch_bytes() + std::max(usual.workspace_bytes, last.workspace_bytes); }
  // Without the bias.
  Outcome run(const StreamGuard& guard, Cudnn& cudnn, const ConvCall& call) const;

  std::string name;  // the proposal's, and "/" and the count of parts if there are several
  ConvSplit split;
  Plan usual, last;
};

class PlanSearch {
 public:
  PlanSearch(const StreamGuard& guard, Cudnn& cudnn, const ConvCall& call, const cuda::Settings& settings);

  // In cuDNN's order, but with the catch-all engine last or not at all. Each has been run once, because cuDNN refuses
  // some plans only then. A pass overwrites its result, so that is safe. `only`, unless empty, names one proposal.
  std::vector<SplitPlan> working_plans(size_t max_count, bool with_catch_all, const std::string& only = "");

 private:
  const std::vector<EngineConfig>& configs_for(const ConvProblem& part);
  std::optional<Plan> plan_part(const ConvProblem& part, int64_t engine);
  std::optional<SplitPlan> plan_split(const EngineConfig& config, const ConvSplit& split);
  std::optional<SplitPlan> working_plan(const EngineConfig& config);

  const StreamGuard& guard_;
  Cudnn& cudnn_;
  const ConvCall& call_;
  const cuda::Settings& settings_;
  int64_t max_bytes_;
  ConvSplit coarsest_;  // that cuDNN can index
  std::map<std::vector<int64_t>, std::vector<EngineConfig>> configs_;
};

}  // namespace tapewatch::detail::gpu
