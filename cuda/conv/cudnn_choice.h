// Finds the cuDNN plans that can run a convolution, given the settings and the available memory.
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
    bool had_memory;    // false if the workspace could not be allocated
    std::string error;  // from cuDNN; empty on success
  };

  int64_t memory_bytes() const { return split.scratch_bytes() + std::max(usual.workspace_bytes, last.workspace_bytes); }
  // Does not add the bias.
  Outcome run(const StreamGuard& guard, const ConvCall& call) const;

  std::string name;  // the config's name, then "/" and the number of parts if there are several
  ConvSplit split;
  Plan usual, last;
};

class PlanSearch {
 public:
  PlanSearch(const StreamGuard& guard, const ConvCall& call, const cuda::Settings& settings);

  // Returns up to `max_count` plans in cuDNN's order, with the catch-all engine last or left out. Each has been run
  // once, because some plans fail only when executed. That is safe, since a pass overwrites its result. If `only` is
  // not empty, only the config of that name is tried.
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
  ConvSplit coarsest_;  // the fewest parts that cuDNN can index
  std::map<std::vector<int64_t>, std::vector<EngineConfig>> configs_;
};

}  // namespace tapewatch::detail::gpu
