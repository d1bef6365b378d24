// The rules that judge the times and counts of backward.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "profile/analysis/statistics.h"
#include "profile/export/wording.h"
#include "profile/findings/graph_rules.h"

namespace tapewatch::detail {
namespace {

using Work = Evidence::Work;
using Claims = RuleContext::Claims;
using Kind = Work::Kind;

// The share of the roofline that a fix can be expected to reach.
constexpr double kGoodShare = 0.5;

template <class Test>
Claims claims_where(const RuleContext& context, const Test& test) {
  Claims claims;
  for (const Work& work : context.evidence.work) {
    if (context.left_of(work) > 0 && test(work)) claims.push_back({&work});
  }
  return claims;
}

template <class Test, class Key>
auto claims_by(const RuleContext& context, const Test& test, const Key& key_of) {
  std::map<std::invoke_result_t<Key, const Work&>, Claims> groups;
  for (const RuleContext::Claim& claim : claims_where(context, test)) groups[key_of(*claim.work)].push_back(claim);
  return groups;
}

// Sums a member over the claims, each scaled to its part of the unclaimed work.
double total(const RuleContext& context, const Claims& claims, double Work::*member) {
  double sum = 0;
  for (const auto& [work, fraction] : claims) sum += work->*member * context.left_of(*work) * fraction;
  return sum;
}

Series plus(Series values, double term) {
  for (double& value : values) value = std::max(value + term, 0.0);
  return values;
}

// Identifies an op with one set of shapes on one line, in however many scopes and passes it runs.
auto call_of(const Work& work) { return std::tuple(work.place, work.name, work.shapes, work.order); }

std::string name_of(const Work& work) {
  return printable(work.name) + (work.shapes.empty() ? "" : " " + compact(work.shapes));
}

// Whether the log has passes from this line, and each is for all the samples already.
bool is_batched(const OpGraph& graph, const Place& place) {
  bool is_logged = false;
  for (const OpGraph::Op& op : graph.ops) {
    if (op.family != OpFamily::Pass || op.origin.line != place.line || op.origin.file != place.file) continue;
    if (may_be_for_a_sample(op)) return false;
    is_logged = true;
  }
  return is_logged;
}

}  // namespace

void find_grad_loops(RuleContext& context) {
  constexpr double kLeastPasses = 8;
  const std::vector<Evidence::Passes>& all = context.evidence.passes;
  double recorded = 0;
  for (const Evidence::Passes& passes : all) recorded += passes.recorded_nodes;
  for (size_t index = 0; index < all.size(); ++index) {
    const Evidence::Passes& loop = all[index];
    const double passes = median(loop.passes), graphs = std::max(passes - median(loop.repeats), 1.0);
    if (passes < kLeastPasses * graphs || loop.call == "gradcheck" || loop.call == "gradgradcheck") continue;
    if (context.evidence.graph && is_batched(*context.evidence.graph, loop.place)) continue;
    // Dropping the needless passes also drops the nodes that they recorded, and a later pass's overhead for them.
    const double needless = 1 - graphs / passes;
    const double later = recorded > 0 ? needless * loop.recorded_nodes / recorded : 0;
    const auto nodes_in = [&](size_t pass, int least_order) {
      const auto counts = [&](const Work& work) {
        return work.kind == Kind::Node && work.pass == pass && work.order >= least_order;
      };
      return total(context, claims_where(context, counts), &Work::nodes);
    };
    Claims claims = claims_where(context, [](const Work& /*work*/) { return true; });
    for (auto& [work, fraction] : claims) {
      if (work->pass == index) {
        fraction = needless;
      } else if (work->kind == Kind::Node) {
        fraction = work->order > 1 ? later : 0;
      } else {
        fraction = later * nodes_in(work->pass, 2) / std::max(nodes_in(work->pass, 1), 1.0);
      }
    }
    const bool is_ours = loop.call == "jacobian" || loop.call == "hessian";
    context.warn("grad-loop", loop.place,
                 {fmt::format("{} passes cross {}.", counted(passes),
                              graphs > 1 ? fmt::format("only {} graphs", counted(graphs)) : "one graph"),
                  fmt::format("if the samples are independent, {} needs only one pass for each output of a sample.",
                              is_ours ? "the option .batch_dim" : "jacobian(output, input, {.batch_dim = 0})"),
                  "tw::autograd::jacobian(output, input, {.batch_dim = 0})"},
                 context.ms_of(claims), claims);
  }
}

void find_unused_gradients(RuleContext& context) {
  constexpr double kNoteworthyBytes = 1 << 20;
  constexpr size_t kMostListed = 4;
  const std::vector<Evidence::Leaf>& leaves = context.evidence.unread_leaves;
  const Claims claims = claims_where(context, [](const Work& work) { return work.is_unread; });
  const Series saving = context.ms_of(claims);
  const auto steps = std::ranges::count_if(saving, [](double ms) { return ms > 0; });
  if (leaves.empty() || steps < 2) return;

  const bool is_one = leaves.size() == 1;
  std::string listed;
  double bytes = 0;
  for (size_t i = 0; i < leaves.size(); ++i) {
    bytes += leaves[i].bytes;
    if (i < kMostListed)
      listed += fmt::format("{}{} at {}", i > 0 ? ", " : "", compact(leaves[i].shape),
                            place_text(leaves[i].place.file, leaves[i].place.line));
  }
  if (leaves.size() > kMostListed) listed += fmt::format(" and {} more", leaves.size() - kMostListed);
  const Place& place = std::ranges::max_element(leaves, {}, &Evidence::Leaf::bytes)->place;
  const Advice advice{
      fmt::format("In {} steps nobody read the gradient{} of {}.", steps, is_one ? "" : "s", listed),
      fmt::format("drop requires_grad there, or give {0} to an optimizer. Ignore this if you read {0} later.",
                  is_one ? "it" : "them"),
      "x.requires_grad_(false)"};
  if (!context.warn("unused-grad", place, advice, saving, claims) && bytes >= kNoteworthyBytes)
    context.add("unused-grad", Report::Finding::Severity::Note, place, advice, median(saving));
}

void find_slow_kernels(RuleContext& context) {
  constexpr double kLeastCallMs = 0.1, kPoorShare = 0.1;
  // Gathers, scatters and transcendental functions have limits of their own, which the roofline does not know.
  const auto is_judged = [](const Work& work) {
    const bool has_model = work.cost_model == CostModel::Declared ||
                           (work.cost_model == CostModel::Counted && !work.algorithm.empty() && work.order == 1);
    return work.kind == Kind::Node && has_model && !work.is_fused && work.flops > 0 && work.bytes > 0 &&
           work.roof_ms > 0;
  };
  for (const auto& [call, claims] : claims_by(context, is_judged, call_of)) {
    const Work& work = *claims[0].work;
    const Series ms = context.ms_of(claims);
    const double roof = total(context, claims, &Work::roof_ms), calls = total(context, claims, &Work::nodes);
    // The CPU's ceiling is for operands that are in the cache, as they seldom are in the middle of a step.
    const double fair_ms =
        std::max(roof, (context.evidence.on_device ? 1 : 3) * total(context, claims, &Work::memory_ms));
    if (median(ms) < kLeastCallMs * calls || fair_ms >= kPoorShare * median(ms)) continue;
    std::string message =
        fmt::format("{} reaches {} of this machine's roofline", name_of(work), percent(roof / median(ms)));
    if (!work.algorithm.empty()) message += fmt::format(", with the algorithm \"{}\"", printable(work.algorithm));
    if (work.forward_call_ms > 0)
      message += fmt::format(", and takes {:.1f}x its forward", median(ms) / calls / work.forward_call_ms);
    const char* fix =
        work.cost_model == CostModel::Declared ? "look at its kernel, or at the counts that it gives add_cost."
        : context.evidence.on_device
            ? "set allow_tf32 or time_candidates in cuda::Settings, or pad the channels to a multiple of 8."
            : "make the operands contiguous, put a long dim last, or pad the channels to a multiple of 16.";
    context.warn("slow-kernel", work.place, {message + ".", fix}, plus(ms, -fair_ms / kGoodShare), claims);
  }
}

void find_lopsided_functions(RuleContext& context) {
  constexpr double kLeastForwardMs = 0.05, kLeastRatio = 5, kUsualRatio = 2;
  const auto is_judged = [](const Work& work) {
    return work.cost_model == CostModel::Missing && !work.is_fused && work.forward_call_ms >= kLeastForwardMs;
  };
  for (const auto& [call, claims] : claims_by(context, is_judged, call_of)) {
    const Work& work = *claims[0].work;
    const Series ms = context.ms_of(claims);
    const double forward_ms = work.forward_call_ms * total(context, claims, &Work::nodes);
    if (median(ms) < kLeastRatio * forward_ms) continue;
    context.warn("lopsided", work.place,
                 {fmt::format("The backward of {} takes {:.0f}x its forward; 2x is usual.", name_of(work),
                              median(ms) / forward_ms),
                  "look at its backward, and skip what needs_input_grad() does not ask for. If the work is real, "
                  "declare it with add_cost()."},
                 plus(ms, -kUsualRatio * forward_ms), claims);
  }
}

void find_gradient_sums(RuleContext& context) {
  constexpr int64_t kLeastFanIn = 16;
  constexpr double kLeastShare = 0.25;
  const auto is_hub = [](const Work& work) {
    return work.kind == Kind::Sums && !work.is_replayed && work.fan_in >= kLeastFanIn;
  };
  const Claims sums = claims_where(context, is_hub);
  if (const Series ms = context.ms_of(sums); context.is_mostly_over(ms, kLeastShare)) {
    const Work& worst =
        *std::ranges::max_element(sums, {}, [](const RuleContext::Claim& claim) { return mean(claim.work->ms); })->work;
    // Loops that could be batched have been claimed by now, so what is left is mostly a recurrent weight.
    context.add("grad-sums", Report::Finding::Severity::Note, worst.place,
                {fmt::format("{} gradients are summed into a tensor from this line. Such sums take {} of backward.",
                             counted(static_cast<double>(worst.fan_in)), percent(median(ms) / context.backward_ms())),
                 "if it is a recurrent weight, use a larger batch or one Function for the whole loop; "
                 "else stack the inputs, and apply it once."},
                median(ms));
  }

  const Claims allocations = claims_where(context, [](const Work& work) { return work.kind == Kind::Allocator; });
  const Series ms = plus(context.ms_of(allocations), total(context, allocations, &Work::fault_ms));
  // In the first step the cache is still filling, and a program that keeps more and more needs new memory.
  const Series& peaks = context.evidence.peak_bytes;
  const double fresh_bytes = total(context, allocations, &Work::bytes) * static_cast<double>(ms.size() - 1);
  const bool grows = !peaks.empty() && peaks.back() - peaks.front() > fresh_bytes / 2;
  if (!context.evidence.is_warm || grows || !context.is_mostly_over(ms, kLeastShare)) return;
  context.warn(
      "grad-sums", allocations[0].work->place,
      {fmt::format("Each backward takes {} from the system anew, in {} calls. With the page faults that is about {} of "
                   "its time.",
                   scaled(total(context, allocations, &Work::bytes), " B"),
                   counted(total(context, allocations, &Work::nodes)),
                   percent(std::min(median(ms) / context.backward_ms(), 1.0))),
       "let buffers be reused: keep shapes the same from step to step, and do not call empty_cache() in the loop."},
      ms, allocations);
}

void find_syncs(RuleContext& context) {
  constexpr double kLeastSyncs = 10, kLeastShare = 0.2;
  for (const Evidence::Waits& waits : context.evidence.waits) {
    if (median(waits.syncs) < kLeastSyncs || !context.is_mostly_over(waits.idle_ms, kLeastShare)) continue;
    context.warn("syncs", waits.place,
                 {fmt::format("{} waits for the device {} times a step, and leaves it idle for {} ms.",
                              printable(waits.op), counted(median(waits.syncs)), figure(median(waits.idle_ms))),
                  "move item() and cpu() out of the loop, and use where() in place of indexing with a mask."},
                 waits.idle_ms, {});
  }
}

}  // namespace tapewatch::detail
