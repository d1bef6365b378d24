#include "cuda/conv/cudnn_choice.h"

#include <algorithm>
#include <cmath>

#include "tapewatch/error.h"

namespace tapewatch::detail::gpu {
namespace {

// With more, the launches and the halos would cost more than a slower engine.
constexpr int64_t kMostParts = 256;

// From the device's total memory. Its free memory would make results vary from run to run.
int64_t workspace_limit(const cuda::Settings& settings) {
  if (settings.workspace_bytes >= 0) return settings.workspace_bytes;
  size_t free = 0, total = 0;
  check(cudaMemGetInfo(&free, &total), "measure the device's memory");
  return static_cast<int64_t>(total / 8);
}

ConvSplit coarsest_split(const ConvProblem& whole) {
  for (int64_t parts = 1; parts <= kMostParts; ++parts) {
    if (const ConvSplit split(whole, parts); !split.usual_part().is_too_large()) return split;
  }
  return {whole, 1};
}

}  // namespace

SplitPlan::Outcome SplitPlan::run(const StreamGuard& work, Cudnn& cudnn, const ConvCall& call) const {
  std::optional<Scratch<std::byte>> memory;
  try {
    memory.emplace(work, memory_bytes());
  } catch (const Error&) {
    return {false, ""};
  }
  return {true, split.run(work, call, memory->data(), [&](const ConvCall& part, bool is_usual) {
            return cudnn.run(work, is_usual ? usual : last, part, memory->data() + split.scratch_bytes());
          })};
}

PlanSearch::PlanSearch(const StreamGuard& work, Cudnn& cudnn, const ConvCall& call, const cuda::Settings& settings)
    : work_(work),
      cudnn_(cudnn),
      call_(call),
      settings_(settings),
      most_bytes_(workspace_limit(settings)),
      coarsest_(coarsest_split(ConvProblem::of(call))) {}

std::vector<SplitPlan> PlanSearch::working_plans(size_t most, bool with_catch_all, const std::string& only) {
  std::vector<SplitPlan> found;
  for (const Proposal& proposal : proposals_for(coarsest_.usual_part())) {
    if (found.size() == most || (proposal.is_catch_all() && !with_catch_all)) break;
    if (!only.empty() && proposal.name != only) continue;
    if (std::optional<SplitPlan> plan = working_plan(proposal)) found.push_back(std::move(*plan));
  }
  return found;
}

// Those that the settings allow.
const std::vector<Proposal>& PlanSearch::proposals_for(const ConvProblem& part) {
  const auto& [d, h, w] = part.shape.axes;
  const auto [entry, is_new] = proposals_.try_emplace({part.alignment, part.shape.batch, d.out, h.out, w.out});
  std::vector<Proposal>& proposals = entry->second;
  if (!is_new) return proposals;
  proposals = cudnn_.propose(part);
  std::erase_if(proposals, [&](const Proposal& proposal) {
    return (proposal.rounds_inputs && !(settings_.allow_tf32 && part.dtype == kFloat32)) ||
           (proposal.is_nondeterministic && !settings_.allow_nondeterministic);
  });
  std::ranges::stable_sort(proposals, {}, &Proposal::is_catch_all);
  return proposals;
}

// An engine's best settings depend on the shape, so cuDNN is asked anew.
std::optional<Plan> PlanSearch::plan_part(const ConvProblem& part, int64_t engine) {
  for (const Proposal& proposal : proposals_for(part)) {
    if (proposal.engine != engine) continue;
    if (Plan plan = cudnn_.plan(proposal); plan.descriptor != nullptr) return plan;
  }
  return {};
}

std::optional<SplitPlan> PlanSearch::plan_split(const Proposal& proposal, const ConvSplit& split) {
  const std::optional<Plan> usual =
      split.parts() == coarsest_.parts() ? cudnn_.plan(proposal) : plan_part(split.usual_part(), proposal.engine);
  if (!usual || usual->descriptor == nullptr) return {};
  const std::optional<Plan> last = split.is_even() ? usual : plan_part(split.last_part(), proposal.engine);
  if (!last) return {};
  return SplitPlan{proposal.name + (split.parts() > 1 ? fmt::format("/{}", split.parts()) : ""), split, *usual, *last};
}

// The fast engines transpose their arrays into the workspace, so smaller parts need less of it.
std::optional<SplitPlan> PlanSearch::working_plan(const Proposal& proposal) {
  ConvSplit split = coarsest_;
  while (std::optional<SplitPlan> plan = plan_split(proposal, split)) {
    const int64_t bytes = plan->memory_bytes();
    if (bytes <= most_bytes_) {
      const SplitPlan::Outcome outcome = plan->run(work_, cudnn_, call_);
      if (outcome.had_memory) return outcome.ran() ? plan : std::nullopt;
      most_bytes_ = bytes / 2;
    }
    const double wanted = std::ceil(static_cast<double>(split.parts()) * static_cast<double>(bytes) /
                                    static_cast<double>(most_bytes_ + 1));
    if (wanted > kMostParts) break;
    const ConvSplit finer(ConvProblem::of(call_), std::max(static_cast<int64_t>(wanted), split.parts() + 1));
    if (finer.parts() <= split.parts()) break;
    split = finer;
  }
  return {};
}

}  // namespace tapewatch::detail::gpu
