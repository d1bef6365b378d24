// Searches cuDNN's engine configs for plans that run, and splits the convolution if it is too large.
#include "cuda/conv/cudnn_choice.h"

#include <algorithm>
#include <cmath>

#include "tapewatch/error.h"

namespace tapewatch::detail::gpu {
namespace {

// With more parts, the launches and the halos would cost more than a slower engine.
constexpr int64_t kMaxParts = 256;

// The split into the fewest parts that cuDNN can index.
ConvSplit coarsest_split(const ConvProblem& whole) {
  for (int64_t parts = 1; parts <= kMaxParts; ++parts) {
    if (const ConvSplit split(whole, parts); !split.usual_part().is_too_large()) return split;
  }
  return {whole, 1};
}

}  // namespace

SplitPlan::Outcome SplitPlan::run(const StreamGuard& guard, const ConvCall& call) const {
  std::optional<Scratch<std::byte>> memory;
  try {
    memory.emplace(guard, memory_bytes());
  } catch (const Error&) {
    return {false, ""};
  }
  return {true, split.run(guard, call, memory->data(), [&](const ConvCall& part, bool is_usual) {
            return run_plan(guard, guard.cudnn(), is_usual ? usual : last, part,
                            memory->data() + split.scratch_bytes());
          })};
}

PlanSearch::PlanSearch(const StreamGuard& guard, const ConvCall& call, const cuda::Settings& settings)
    : guard_(guard),
      cudnn_(guard.cudnn()),
      call_(call),
      settings_(settings),
      max_bytes_(Cudnn::workspace_limit(settings)),
      coarsest_(coarsest_split(ConvProblem::of(call))) {}

std::vector<SplitPlan> PlanSearch::working_plans(size_t max_count, bool with_catch_all, const std::string& only) {
  std::vector<SplitPlan> found;
  for (const EngineConfig& config : configs_for(coarsest_.usual_part())) {
    if (found.size() == max_count || (config.is_catch_all() && !with_catch_all)) break;
    if (!only.empty() && config.name != only) continue;
    if (std::optional<SplitPlan> plan = working_plan(config)) found.push_back(std::move(*plan));
  }
  return found;
}

// The part's engine configs that the settings allow, with the catch-all engine last. For a narrow dtype, those on
// tensor cores come first. The result is cached.
const std::vector<EngineConfig>& PlanSearch::configs_for(const ConvProblem& part) {
  const auto& [d, h, w] = part.shape.axes;
  const auto [entry, is_new] = configs_.try_emplace({part.alignment, part.shape.batch, d.out, h.out, w.out});
  std::vector<EngineConfig>& configs = entry->second;
  if (!is_new) return configs;
  configs = engine_configs(cudnn_, part);
  std::erase_if(configs, [&](const EngineConfig& config) {
    return (config.rounds_inputs && !(settings_.allow_tf32 && part.dtype == kFloat32)) ||
           (config.is_nondeterministic && !settings_.allow_nondeterministic);
  });
  std::ranges::stable_sort(configs, {}, [&](const EngineConfig& config) {
    return std::pair(config.is_catch_all(), is_narrow(part.dtype) && !config.uses_tensor_cores);
  });
  return configs;
}

// Plans a part on the given engine. An engine's best config depends on the shape, so the heuristics are queried again.
std::optional<Plan> PlanSearch::plan_part(const ConvProblem& part, int64_t engine) {
  for (const EngineConfig& config : configs_for(part)) {
    if (config.engine != engine) continue;
    if (Plan plan = cudnn_.plan(config); plan.descriptor != nullptr) return plan;
  }
  return {};
}

std::optional<SplitPlan> PlanSearch::plan_split(const EngineConfig& config, const ConvSplit& split) {
  const std::optional<Plan> usual =
      split.parts() == coarsest_.parts() ? cudnn_.plan(config) : plan_part(split.usual_part(), config.engine);
  if (!usual || usual->descriptor == nullptr) return {};
  const std::optional<Plan> last = split.is_even() ? usual : plan_part(split.last_part(), config.engine);
  if (!last) return {};
  return SplitPlan{config.name + (split.parts() > 1 ? fmt::format("/{}", split.parts()) : ""), split, *usual, *last};
}

// Splits the convolution more finely until the workspace fits. The fast engines transpose their arrays into the
// workspace, so smaller parts need less of it.
std::optional<SplitPlan> PlanSearch::working_plan(const EngineConfig& config) {
  ConvSplit split = coarsest_;
  while (std::optional<SplitPlan> plan = plan_split(config, split)) {
    const int64_t bytes = plan->memory_bytes();
    if (bytes <= max_bytes_) {
      const SplitPlan::Outcome outcome = plan->run(guard_, call_);
      if (outcome.had_memory) return outcome.ran() ? plan : std::nullopt;
      max_bytes_ = bytes / 2;
    }
    const double wanted = std::ceil(static_cast<double>(split.parts()) * static_cast<double>(bytes) /
                                    static_cast<double>(max_bytes_ + 1));
    if (wanted > kMaxParts) break;
    const ConvSplit finer(ConvProblem::of(call_), std::max(static_cast<int64_t>(wanted), split.parts() + 1));
    if (finer.parts() <= split.parts()) break;
    split = finer;
  }
  return {};
}

}  // namespace tapewatch::detail::gpu
