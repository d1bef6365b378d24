// The rules for how a program uses the tape: anomaly mode, graphs that serve nothing, and passes over the same nodes.
#include "profile/analysis/statistics.h"
#include "profile/findings/graph_rules.h"

namespace tapewatch::detail {
namespace {

using Work = Evidence::Work;

// The growth per step, if it is at least that in both halves of the steps. Else 0.
double steady_growth(const Series& bytes) {
  const auto third = std::ssize(bytes) / 3;
  if (third == 0) return 0;
  const auto level = [&](ptrdiff_t start) { return median({bytes.begin() + start, bytes.begin() + start + third}); };
  const ptrdiff_t last = std::ssize(bytes) - third, middle = last / 2;
  const double early = (level(middle) - level(0)) / static_cast<double>(middle);
  return std::max(std::min(early, (level(last) - level(middle)) / static_cast<double>(last - middle)), 0.0);
}

bool is_needless(const OpGraph& graph, const Op& op) {
  return op.is_recorded && !op.is_reached && op.step < graph.settled_steps && op.family != OpFamily::Pass;
}

// The last op that takes a tensor with a graph from an earlier step, as a running total does. Null if there is none.
const Op* last_carrier(const OpGraph& graph) {
  const Op* carrier = nullptr;
  for (const Op& op : graph.ops) {
    const auto is_old = [&](const OpInput& input) {
      return input.needs_gradient && !input.is_parameter && input.source != nullptr && input.source->step < op.step &&
             input.source->counters == op.counters;
    };
    if (op.is_recorded && std::ranges::any_of(op.inputs, is_old)) carrier = &op;
  }
  return carrier;
}

}  // namespace

bool may_be_for_a_sample(const Op& pass) {
  constexpr int kMostOps = 8;
  if (pass.root == nullptr || pass.inputs[0].numel() > 1) return true;  // the seed may pick one
  const Op* op = pass.root;
  for (int depth = 0; depth < kMostOps && op != nullptr && !op->inputs.empty(); ++depth, op = op->inputs[0].maker) {
    // A view that was only given to the pass has no known shape, but is a single number.
    const IntArrayRef whole = op->inputs[0].layout.sizes;
    const double part = op->result ? op->numel() : 1;
    if (op->is_view && !whole.empty() && whole[0] > 1 && part * static_cast<double>(whole[0]) == op->inputs[0].numel())
      return true;
  }
  return false;
}

void find_anomaly_mode(GraphContext& context) {
  constexpr double kLeastShare = 0.1;
  const Work* example = nullptr;
  double ms = 0, checks = 0;
  for (const std::vector<Work>* all : {&context.evidence.forward, &context.evidence.work}) {
    for (const Work& work : *all) {
      if (work.kind != Work::Kind::Anomaly) continue;
      example = &work;
      ms += work.typical_ms;
      checks += work.nodes;
    }
  }
  if (example == nullptr || !context.evidence.is_warm) return;
  // A guard in a std::optional has a line of the standard library's, so the first op is named instead.
  const std::vector<Op>& ops = context.graph.ops;
  const auto first = std::ranges::find_if(ops, &Op::is_recorded);
  const bool is_hidden = example->place.file.find("/c++/") != std::string::npos && first != ops.end();
  Report::Finding& added = context.add(
      "anomaly-mode", is_hidden ? place_at(first->origin) : example->place,
      {fmt::format("Anomaly mode is on {} this line. It searches {} tensors a step for a NaN, which is {} of the time.",
                   is_hidden ? "at" : "since", counted(checks), percent(ms / context.step_ms())),
       "switch it off once you have found the NaN, or remove the DetectAnomalyGuard.",
       "tw::autograd::AnomalyMode::set_enabled(false);"},
      ms);
  added.rows = {example->row};
  if (ms < kLeastShare * context.step_ms()) added.severity = Report::Finding::Severity::Note;
}

void find_needless_graphs(GraphContext& context) {
  constexpr double kLeastShare = 0.4, kLeastBytes = 1 << 18, kNodeBytes = 200;
  const OpGraph& graph = context.graph;
  double needless_ms = 0, recorded_ms = 0, bytes = 0, nodes = 0;
  const Op *first = nullptr, *last = nullptr;
  std::map<size_t, bool> serves_backward;
  for (const Op& op : graph.ops) serves_backward[op.counters] |= op.is_reached;
  for (const Op& op : graph.ops) {
    if (op.is_recorded && op.step < graph.settled_steps) recorded_ms += context.cost(op).forward_ms;
    if (!is_needless(graph, op)) continue;
    needless_ms += context.cost(op).forward_ms;
    bytes += kNodeBytes + (op.is_view ? 0 : op.numel() * static_cast<double>(size_of(op.dtype)));
    ++nodes;
    if (first == nullptr) first = &op;
    // A line that only the needless graph runs is nearer to the mistake than the model's own lines.
    if (last == nullptr || serves_backward[last->counters] || !serves_backward[op.counters]) last = &op;
  }
  if (last == nullptr) return;
  const auto steps = static_cast<double>(graph.settled_steps);
  const double growth = steady_growth(context.evidence.peak_bytes) + steady_growth(context.evidence.tape_bytes);
  const bool explains_growth = growth <= 4 * bytes / steps || last_carrier(graph) != nullptr;
  const bool piles_up = growth >= std::max(kLeastBytes / 4, bytes / steps / 4) && explains_growth;
  if (!piles_up && (needless_ms < kLeastShare * recorded_ms || bytes / steps < kLeastBytes)) return;
  context
      .add(
          "needless-graph", place_at(last->origin),
          {fmt::format("{} ops a step are recorded, from {} to this line, but no backward pass has reached them. Their "
                       "graph holds up to {}{}.",
                       counted(nodes / steps), call_text(first->origin), scaled(bytes / steps, " B"),
                       piles_up ? fmt::format(", and memory grows by {} a step", scaled(growth, " B")) : ""),
           "run them under a NoGradGuard, or detach() what you keep. If you differentiate only the best of several "
           "results, compute that one again.",
           "const tw::NoGradGuard no_grad;"},
          1e-3 * context.evidence.node_us * nodes / steps)
      .stake_bytes = bytes / steps;
}

// A graph that stays alive holds its saved tensors after retain_graph, and otherwise only its nodes.
void find_kept_graphs(GraphContext& context) {
  constexpr double kLeastBytes = 1 << 16, kLeastNodeBytes = 50;
  const Evidence& evidence = context.evidence;
  if (evidence.passes.empty() || context.has_found("graph-growth") || context.has_found("needless-graph")) return;
  const Evidence::Passes& pass = *std::ranges::max_element(evidence.passes, {}, &Evidence::Passes::retained_bytes);
  const double node_growth = steady_growth(evidence.tape_bytes),
               growth = steady_growth(evidence.peak_bytes) + node_growth;
  const bool keeps_tensors = pass.retained_bytes > 0 && growth >= std::max(pass.retained_bytes / 2, kLeastBytes);
  const bool keeps_nodes = node_growth >= std::max(kLeastNodeBytes * median(evidence.growth.nodes), kLeastBytes);
  if ((!keeps_tensors && !keeps_nodes) || median(evidence.growth.old_nodes) > median(evidence.growth.nodes) / 2) return;
  const Op* carrier = last_carrier(context.graph);
  context
      .add(
          "kept-graphs", carrier != nullptr ? place_at(carrier->origin) : pass.place,
          {fmt::format(
               "Memory grows by {} a step, about the size of a step's graph: the graphs of earlier steps stay alive{}.",
               scaled(growth, " B"), keeps_tensors ? ", and retain_graph leaves them their saved tensors" : ""),
           "store a detach() or the item() of a loss or an output, and use retain_graph only for a second pass.",
           carrier != nullptr ? "total += loss.detach();" : "history.push_back(loss.detach());"},
          0)
      .stake_bytes = growth;
}

void find_repeated_passes(GraphContext& context) {
  const auto try_passes = [&](const char* kind, bool Op::*is_later, int Op::*later, int least, const Advice& advice) {
    Savings savings;
    int most = 0;
    std::map<size_t, std::pair<int, const Op*>> lines;
    for (const Op& op : context.graph.ops) {
      if (op.*is_later && (op.adds || may_be_for_a_sample(op)))
        lines[op.counters] = {lines[op.counters].first + 1, &op};
      const int needed = std::max(op.passes - op.*later, 1);
      if (op.passes <= needed) continue;
      savings.emplace_back(&op, context.cost(op).backward_ms * (1 - static_cast<double>(needed) / op.passes));
      most = std::max(most, op.passes / needed);
    }
    if (most < least || lines.empty()) return;
    Instances instances;
    const Op& pass =
        *std::ranges::max_element(lines, {}, [](const auto& line) { return line.second.first; })->second.second;
    *instances.add(pass.origin, savings) = {fmt::format(fmt::runtime(advice.message), most, pass.name), advice.fix,
                                            advice.code};
    context.report(kind, instances);
  };
  try_passes("repeated-passes", &Op::adds, &Op::adding_passes, 2,
             {"Up to {} calls of {}() go through the same graph, and their gradients are added up.",
              "sum the losses, and differentiate once.", "stack(losses).sum().backward();"});
  if (context.has_found("grad-loop")) return;
  try_passes(
      "grad-loop", &Op::restarts, &Op::restarting_passes, 8,
      {"{} calls of {}() cross the same graph, each for a gradient of its own.",
       "if the samples are independent, one pass over their sum gives the gradients of all their inputs at once.",
       "tw::autograd::jacobian(output, input, {.batch_dim = 0})"});
}

}  // namespace tapewatch::detail
