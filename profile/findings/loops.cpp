// The rules for loops: work that is done again, work that grows with each iteration, and calls that could be batched.
#include <cmath>
#include <set>
#include <unordered_map>

#include "profile/findings/graph_rules.h"

namespace tapewatch::detail {
namespace {

constexpr size_t kLeastIterations = 8;

// Groups of ops by a hash, each in the order of the calls.
using Groups = std::unordered_map<uint64_t, std::vector<const Op*>>;

uint64_t line_of(const Op& op) {
  return mixed(std::hash<std::string_view>()(op.name),
               {reinterpret_cast<uintptr_t>(op.origin.file), static_cast<uint64_t>(op.origin.line)});
}

// For each op, an id that is shared by the calls that take ever longer prefixes of the same sequence, or 0.
std::vector<uint64_t> prefix_ids(const std::vector<Op>& ops) {
  std::vector<uint64_t> ids(ops.size());
  const auto id_of = [&](const OpInput& input) -> uint64_t {
    // A reduction mixes the new part with the old ones, so the ops after it get other values. So does a softmax.
    const bool mixes = input.source != nullptr && input.source->family == OpFamily::Reduction;
    const uint64_t from_source = input.source != nullptr && !mixes ? ids[input.source->index] : 0;
    const Op* view = input.maker;
    while (view != nullptr && view->is_view && !view->is({"narrow", "slice", "index"})) view = view->inputs[0].maker;
    if (view == nullptr || !view->is_view) return from_source;
    return mixed(from_source != 0 ? from_source : view->inputs[0].base, {static_cast<uint64_t>(input.layout.offset)});
  };
  for (const Op& op : ops) {
    if (op.is_view || op.is_in_place || op.inputs.empty() || op.family == OpFamily::Other ||
        op.family >= OpFamily::Solver)
      continue;
    uint64_t& id = ids[op.index];
    if (op.family == OpFamily::Join && op.inputs.size() > 1) {
      // Either the last result is joined with something new, or a list that has grown is joined again.
      const auto last = std::ranges::find_if(op.inputs, [&](const OpInput& input) {
        return input.source != nullptr && line_of(*input.source) == line_of(op) &&
               input.numel() == input.source->numel();
      });
      id = last != op.inputs.end() ? ids[last->source->index] : mixed(line_of(op), {op.inputs[0].value, op.segment});
    } else if (!op.is({"softmax", "log_softmax", "dropout"}) &&
               std::ranges::any_of(op.inputs, [&](const OpInput& input) { return id_of(input) != 0; })) {
      // An input that is new in each iteration, such as a query, makes the work new too.
      id = mixed(line_of(op), {op.segment});
      for (const OpInput& input : op.inputs) id = mixed(id, {id_of(input) != 0 ? id_of(input) : input.value});
    }
  }
  return ids;
}

// Whether a call's time is mostly fixed cost: its roofline time is below that of 4 one-element nodes, or 2 us.
bool is_tiny(const GraphContext& context, const Op& op) {
  const OpCost& cost = context.cost(op);
  const double small_ms = 1e-3 * std::max(4 * context.evidence.node_us, 2.0) * (cost.calls + cost.nodes);
  // The user's code may be slow though it counts no work.
  return !cost.is_replayed && cost.roof_ms < small_ms && cost.ms() < (cost.is_counted ? 25 : 2) * small_ms;
}

// Whether the op reads a whole weight to multiply it with a few vectors. A batch would read it once.
bool is_thin_product(const Op& op) {
  constexpr double kMostVectors = 4;
  return op.family == OpFamily::Product && std::ranges::any_of(op.inputs, [&](const OpInput& input) {
           const bool is_shared = input.source == nullptr ? input.maker == nullptr || input.is_parameter
                                                          : input.source->uses.size() >= kLeastIterations;
           return is_shared && input.layout.rank() == 2 && op.flops <= 2 * kMostVectors * input.numel();
         });
}

double fixed_ms(const GraphContext& context, const Op& op) {
  const OpCost& cost = context.cost(op);
  const double timer_ms = 1e-3 * context.evidence.timer_us * (cost.calls + cost.nodes);
  return is_tiny(context, op) ? cost.ms() - timer_ms - 2 * cost.roof_ms : 0.75 * cost.ms();
}

constexpr const char* kReplayCode =
    "tw::Replay step([&](const auto& inputs) { /* the whole step */ return std::vector{loss}; });";

// How many times as fast a replayed step would be. It leaves about a twentieth of a tiny op's fixed cost.
std::string replay_gain(const GraphContext& context) {
  constexpr double kRemovedShare = 0.95;
  double untimed_ms = context.step_ms(), removed_ms = 0;
  for (const Op& op : context.graph.ops) {
    untimed_ms -= 1e-3 * context.evidence.timer_us * (context.cost(op).calls + context.cost(op).nodes);
    if (is_tiny(context, op)) removed_ms += kRemovedShare * std::max(fixed_ms(context, op), 0.0);
  }
  const double gain = untimed_ms > 0 ? 1 / (1 - std::min(removed_ms / untimed_ms, kRemovedShare)) : 1;
  return fmt::format("up to {:.{}f}x as fast", gain, gain < 3 ? 1 : 0);
}

// Tiny ops that wait for each other are no mistake, so they only get a note.
void note_chains(GraphContext& context, const Savings& independent) {
  constexpr double kLeastNodes = 500, kLeastShare = 0.4;
  std::map<size_t, double> calls;
  for (const Op& op : context.graph.ops) calls[op.counters] += context.cost(op).calls;
  for (const auto& [op, ms] : independent) calls[op->counters] -= context.cost(*op).calls;
  Instances instances;
  double nodes = 0;
  for (const Op& op : context.graph.ops) {
    if (calls[op.counters] < 4 * kLeastIterations || !is_tiny(context, op)) continue;
    nodes += context.cost(op).nodes;
    instances.add(op.origin, {{&op, fixed_ms(context, op)}});
  }
  Report::Finding* note = nodes < kLeastNodes || !context.evidence.is_warm
                              ? nullptr
                              : context.report("tiny-ops", instances, kLeastShare, Report::Finding::Severity::Note);
  if (note == nullptr) return;
  note->message.insert(
      0, fmt::format("{} small nodes are mostly fixed cost, and the iterations feed each other.", counted(nodes)));
  note->fix = fmt::format("replay the step, which fuses them and makes it {}, or run more samples at once.",
                          replay_gain(context));
  note->code = kReplayCode;
}

}  // namespace

void find_recomputation(GraphContext& context) {
  constexpr size_t kLeastRepeats = 3;
  const auto group_of = [](const Op& op) { return mixed(op.value, {op.segment}); };
  Groups groups;
  for (const Op& op : context.graph.ops) {
    if (!op.is_view && std::ranges::none_of(op.uses, &OpGraph::Use::writes)) groups[group_of(op)].push_back(&op);
  }
  Instances instances;
  for (const Op& op : context.graph.ops) {
    const std::vector<const Op*>& same = groups[group_of(op)];
    if (same.size() < kLeastRepeats || same[0] != &op) continue;
    Savings savings;
    for (const Op* again : same) context.save(savings, *again, again == &op ? 0 : 1);
    if (Advice* advice = instances.add(same.back()->origin, savings)) {
      *advice = {fmt::format("{} computes the same result from the same operands {} times in a step.", op.name,
                             counted(static_cast<double>(same.size()))),
                 "compute it once, before the loop, and reuse the result.",
                 fmt::format("const Tensor once = {}(...);", op.name)};
    }
  }
  context.report("recomputed", instances);
}

void find_regrowth(GraphContext& context) {
  const std::vector<Op>& ops = context.graph.ops;
  const std::vector<uint64_t> ids = prefix_ids(ops);
  Groups groups;
  for (const Op& op : ops) {
    if (ids[op.index] != 0) groups[ids[op.index]].push_back(&op);
  }
  std::erase_if(groups, [](const auto& group) {
    const std::vector<const Op*>& calls = group.second;
    return calls.size() < kLeastIterations || calls.back()->bytes < 2 * calls[0]->bytes ||
           !std::ranges::is_sorted(calls, {}, &Op::bytes);
  });
  Instances instances;
  for (const Op& first : ops) {
    const auto group = groups.find(ids[first.index]);
    if (group == groups.end() || group->second[0] != &first) continue;
    const std::vector<const Op*>& calls = group->second;
    // A copy is needed if an op reads all of it for new work, as attention reads its cache.
    const auto is_needed = [&](const OpGraph::Use& use) {
      return first.family == OpFamily::Join && !groups.contains(ids[use.op->index]) &&
             2 * use.input->numel() > use.input->source->numel();
    };
    Savings savings;
    double bytes = 0;
    for (const Op* call : calls) {
      bytes += call->bytes;
      if (call != calls.back() && std::ranges::none_of(call->uses, is_needed)) context.save(savings, *call, 1);
    }
    if (Advice* advice = instances.add(first.origin, savings)) {
      const bool joins = first.family == OpFamily::Join;
      *advice = {
          fmt::format(
              "{} runs {} times on an input that grows, and each time goes over all the earlier parts again: {} where "
              "{} would do, which is quadratic.",
              first.name, counted(static_cast<double>(calls.size())), scaled(bytes, " B"),
              scaled(calls.back()->bytes, " B")),
          joins ? "collect the parts in a vector, and join them once after the loop."
                : "apply it to the new part only and keep the earlier results, or once after the loop. For sums, use "
                  "cumsum().",
          joins ? "parts.push_back(part);  // then cat(parts)"
                : fmt::format("results.push_back({}(part, ...));", first.name)};
    }
  }
  context.report("regrowth", instances);
}

void find_buffer_copies(GraphContext& context) {
  constexpr double kLeastRatio = 8;
  Groups groups;
  for (const Op& op : context.graph.ops) {
    if (op.inputs.empty() || !op.is({"index_put", "index_add", "scatter", "scatter_add", "scatter_reduce", "clone"}))
      continue;
    // The buffer must be the last iteration's, and of no use to anything else. A clone is followed by a small write.
    const Op* last = op.inputs[0].source;
    const Op* write = op.name == "clone" ? last : &op;
    if (last == nullptr || last->sole_user() != &op || write->inputs.size() < 2) continue;
    if (op.name == "clone") last = last->is_in_place ? last->inputs[0].source : nullptr;
    if (last != nullptr && line_of(*last) == line_of(op) &&
        kLeastRatio * write->inputs.back().numel() <= op.inputs[0].numel())
      groups[mixed(line_of(op), {op.segment})].push_back(&op);
  }
  Instances instances;
  for (const auto& [key, calls] : groups) {
    if (calls.size() < kLeastIterations) continue;
    const Op& op = *calls[0];
    Savings savings;
    for (const Op* call : calls) context.save(savings, *call, 1 - 1 / kLeastRatio);
    if (Advice* advice = instances.add(op.origin, savings)) {
      *advice = {
          fmt::format(
              "{} copies the whole buffer {} in each of {} iterations, to change a small part, which is quadratic.",
              op.name, shape_text(op.inputs[0]), counted(static_cast<double>(calls.size() + 1))),
          "write in place, or collect the parts and stack them once after the loop.",
          fmt::format("buffer.{}_(...);", op.name == "clone" ? "index_put" : op.name)};
    }
  }
  context.report("regrowth", instances);
}

void find_tiny_ops(GraphContext& context) {
  constexpr double kLeastCalls = 100, kLeastShare = 0.25;
  // Calls of one line at one level do not depend on each other. Equal calls do not count, as a benchmark repeats them.
  const auto group_of = [](const Op& op) { return mixed(op.counters, {op.level, op.update}); };
  std::unordered_map<uint64_t, std::set<uint64_t>> groups;
  for (const Op& op : context.graph.ops) groups[group_of(op)].insert(op.value);
  struct Line {
    double calls = 0, ms = 0, width = 0;
    const Op* example = nullptr;
  };
  std::map<size_t, Line> lines;
  Savings savings;
  double calls = 0, ms = 0, all_ms = 0;
  for (const Op& op : context.graph.ops) {
    const auto width = static_cast<double>(groups[group_of(op)].size());
    if (width < kLeastIterations || op.family >= OpFamily::Update || context.cost(op).is_replayed ||
        !(is_tiny(context, op) || is_thin_product(op)))
      continue;
    savings.emplace_back(&op, std::max(fixed_ms(context, op), 0.0) * (1 - 1 / width));
    Line& line = lines[op.counters];
    line = {line.calls + context.cost(op).calls, line.ms + savings.back().second, std::max(line.width, width), &op};
    calls += context.cost(op).calls;
    ms += savings.back().second;
    all_ms += context.cost(op).ms();
  }
  // A helper that the loop's body calls twice has more calls than the loop has iterations, so the fewest are blamed.
  std::erase_if(lines, [&, count = static_cast<double>(lines.size())](const auto& line) {
    return line.second.ms < 0.25 * ms / count;
  });
  Instances instances;
  if (!lines.empty() && calls * context.steps_per_update() >= kLeastCalls) {
    const Line& line = std::ranges::min_element(lines, {}, [](const auto& each) {
                         return std::pair(std::round(8 * each.second.calls), -each.second.ms);
                       })->second;
    const Op& op = *line.example;
    // A loop with a backward() for each sample takes many steps.
    const double steps = calls >= kLeastCalls ? 1 : context.steps_per_update();
    *instances.add(op.origin, savings) = {
        fmt::format("{} small calls take {} us each with backward, and {} of that is fixed cost. At least {} "
                    "iterations of this line's loop do not depend on each other.",
                    counted(calls * steps), figure(1e3 * all_ms / calls), percent(ms / all_ms),
                    counted(std::min(line.width, line.calls * steps))),
        fmt::format("give the iterations a batch dim{}, or replay the step as it is, which makes it {}.{}",
                    op.origin.shapes == Timer::kOtherShapes ? ", with padding" : "", replay_gain(context),
                    context.evidence.on_device ? " The CPU may be faster." : " A GPU would not help."),
        kReplayCode};
  }
  if (context.report("tiny-ops", instances, kLeastShare) == nullptr) note_chains(context, savings);
}

}  // namespace tapewatch::detail
