// The rules for the form of an operand: needless copies, a stray float64, and strides.
#include "profile/findings/graph_rules.h"

namespace tapewatch::detail {
namespace {

using Op = OpGraph::Op;
using Input = OpGraph::Input;

// How many times larger a copy is than what it copies. 0 for other ops.
double copies_in(const Op& op) {
  const bool is_copy =
      op.is({"repeat", "contiguous", "reshape", "flatten", "clone", "to", "cat", "stack", "index_select", "index"});
  if (!is_copy || op.is_view || op.inputs.empty()) return 0;
  std::map<uint64_t, double> sizes;
  for (const Input& input : op.inputs) {
    if (op.family == OpFamily::Join || sizes.empty()) sizes[input.value] = input.distinct();
  }
  double own = 0;
  for (const auto& [value, size] : sizes) own += size;
  return own > 0 ? op.numel() / own : 0;
}

// Whether the op does the same to each row of this input, so that equal rows give equal results.
bool maps_rows(const Op& op, const Input& input) {
  if (&input != op.inputs.data() || op.is_in_place || op.name == "dropout") return false;
  if (op.family == OpFamily::Product) return op.inputs[1].layout.rank() <= 2;
  return op.inputs.size() == 1 ? op.family == OpFamily::Elementwise : op.name == "layer_norm";
}

// Adds what the users of `op` would save if its result were not repeated. Returns whether they all could do without.
bool save_in_users(const GraphContext& context, const Op& op, double repeated, Savings& savings, int depth = 0) {
  constexpr int kDeepest = 16;
  bool can_all = !op.uses.empty();
  for (const auto& [user, input] : op.uses) {
    double elements = user->numel();
    for (const Input& each : user->inputs) elements += each.distinct();
    if (maps_rows(*user, *input) && depth < kDeepest) {
      context.save(savings, *user, repeated);
      save_in_users(context, *user, repeated, savings, depth + 1);
    } else if (user->family == OpFamily::Solver && input == user->inputs.data()) {
      context.save(savings, *user, repeated);
    } else if (user->family == OpFamily::Product ||
               (op.family != OpFamily::Pick && !user->is_in_place && user->family == OpFamily::Elementwise)) {
      context.save(savings, *user, repeated * input->numel() / elements);
    } else if (op.family != OpFamily::Pick && user->family == OpFamily::Pick) {
      context.save(savings, *user, repeated);
    } else {
      can_all = false;
    }
  }
  return can_all;
}

// Whether the input has repeats that a copy made, or that expand() did.
bool is_repeated(const Input& input, double least) {
  return input.numel() >= least * input.distinct() ||
         (input.source != nullptr && input.source->family != OpFamily::Pick && copies_in(*input.source) >= least);
}

}  // namespace

void find_copies(GraphContext& context) {
  constexpr double kLeastCopies = 4, kLeastJoined = 2.0 / 3;
  Instances instances;
  for (const Op& op : context.graph.ops) {
    if (op.is_view || op.inputs.empty() || !op.result) continue;
    const Input& first = op.inputs[0];
    const auto blamed = [](const Input& input, const Op& otherwise) {
      return input.is_made_by("expand") ? *input.origin : otherwise.origin;
    };
    Savings savings;
    if (const double copies = copies_in(op);
        copies >= kLeastCopies && save_in_users(context, op, 1 - 1 / copies, savings)) {
      context.save(savings, op, 1);
      if (Advice* advice = instances.add(blamed(first, op), savings)) {
        const bool picks = op.family == OpFamily::Pick;
        *advice = {fmt::format("{} makes {:.0f} copies of a shared operand w {}, {} in all, for {}.", op.name, copies,
                               shape_text(first_slice(first.layout, first.layout.repeated_dims()).sizes),
                               scaled(op.numel() * static_cast<double>(size_of(op.dtype)), " B"),
                               call_text(op.uses[0].op->origin)),
                   picks ? "apply each slice of w once, to all the rows that share it, and pick afterwards."
                         : "pass w itself and let the op broadcast it. Work on w alone needs doing only once.",
                   picks                                        ? "x.matmul(w).index_select(0, indices)"
                   : op.uses[0].op->family == OpFamily::Product ? "x.matmul(w)"
                   : op.uses[0].op->family == OpFamily::Pick    ? "w.index_select(0, indices.flatten())"
                                                                : fmt::format("x.{}(w)", op.uses[0].op->name)};
      }
    } else if (op.name == "gather" && first.numel() >= kLeastCopies * std::max(first.distinct(), op.numel()) &&
               first.needs_gradient) {
      context.save(savings = {}, op, 0.75);
      if (first.maker != nullptr) context.save(savings, *first.maker, 1);
      if (Advice* advice = instances.add(blamed(first, op), savings)) {
        *advice = {fmt::format("gather picks single elements from a shared operand w, which is expanded to {}.",
                               shape_text(first)),
                   "pick whole rows from w itself.", "w.index_select(0, indices.flatten())"};
      }
    } else if (const Op* user = op.sole_user(); op.name == "cat" && user != nullptr &&
                                                maps_rows(*user, *op.uses[0].input) &&
                                                user->family == OpFamily::Product) {
      const Input& largest = *std::ranges::max_element(op.inputs, {}, &Input::numel);
      if (!is_repeated(largest, kLeastCopies) || largest.numel() < kLeastJoined * op.numel()) continue;
      savings.clear();
      for (const Op* each : {&op, user}) context.save(savings, *each, largest.numel() / op.numel());
      if (Advice* advice = instances.add(op.origin, savings)) {
        *advice = {fmt::format("cat repeats a shared operand s as {}, and {} multiplies each of the copies.",
                               shape_text(largest), call_text(user->origin)),
                   "split the weight, multiply s once, and let the sum broadcast it.",
                   "linear(x, w_x, bias) + linear(s, w_s)"};
      }
    }
  }
  context.report("copies", instances);
}

// A cast to float64 shows that it is meant, unless a parameter is cast only to match a constant.
void find_promotions(GraphContext& context) {
  const std::vector<Op>& ops = context.graph.ops;
  double balance = 0;
  for (const Op& op : ops) {
    for (const Input& input : op.inputs)
      balance += !input.is_parameter ? 0 : input.dtype == kFloat32 ? input.numel() : -input.numel();
  }
  if (balance <= 0) return;  // the model itself is in float64

  Instances instances;
  std::vector<const Op*> promoted_at(ops.size());
  std::vector<bool> is_meant(ops.size());
  for (const Op& op : ops) {
    if (op.is_view) continue;
    const Input *narrow = nullptr, *wide = nullptr;
    for (const Input& input : op.inputs) {
      const Op* source = input.source;
      const bool casts_parameter = source != nullptr && source->name == "to" && source->inputs[0].is_parameter &&
                                   source->inputs[0].dtype == kFloat32 && op.family != OpFamily::Elementwise;
      if (input.dtype == kFloat32 || (input.dtype == kFloat64 && casts_parameter)) {
        narrow = &input;
      } else if (input.dtype == kFloat64 && source != nullptr && promoted_at[source->index] != nullptr) {
        promoted_at[op.index] = promoted_at[source->index];
      } else if (input.dtype == kFloat64 && source != nullptr && is_meant[source->index]) {
        is_meant[op.index] = true;
      } else if (input.dtype == kFloat64) {
        wide = &input;
      }
    }
    if (op.name == "to" && op.dtype == kFloat64 && narrow != nullptr) is_meant[op.index] = true;
    const bool promotes = promoted_at[op.index] == nullptr && !is_meant[op.index] && narrow != nullptr &&
                          wide != nullptr && op.dtype == kFloat64 && !op.is_in_place;
    if (promotes) promoted_at[op.index] = &op;
    if (promoted_at[op.index] == nullptr) continue;
    Savings savings;
    context.save(savings, op, 0.5);
    Advice* advice = instances.add(promoted_at[op.index]->origin, promotes ? Savings() : savings);
    if (advice != nullptr && promotes) {
      *advice = {
          fmt::format(
              "{} promotes a float32 {} to float64, because c {}{} is float64. The ops that follow stay in float64.",
              op.name, shape_text(*narrow), shape_text(*wide),
              wide->origin ? ", from " + call_text(*wide->origin) + "," : ""),
          "make c float32 where it is created. If you need float64, cast the other operand with to().",
          "c = c.to(tw::kFloat32);"};
    }
    if (promotes) instances.add(op.origin, savings);
  }
  context.report("float64", instances);
}

void find_strided_operands(GraphContext& context) {
  // Operands are seldom in the cache, so only the time beyond this multiple of the roofline is put down to the layout.
  constexpr double kUsualRoofs = 6;
  Instances instances;
  for (const Op& op : context.graph.ops) {
    const auto input = std::ranges::find_if(op.inputs, [&](const Input& each) { return is_strided(op, each); });
    if (input == op.inputs.end() || context.cost(op).roof_ms == 0) continue;
    const Origin& view = input->origin ? *input->origin : op.origin;
    if (Advice* advice = instances.add(view, {{&op, context.cost(op).ms() - kUsualRoofs * context.cost(op).roof_ms}})) {
      *advice = {
          fmt::format(
              "This line's view x {} has the strides {}. It costs nothing here, but {} reads it out of order, at {} of "
              "its roofline.",
              shape_text(*input), shape_text(input->layout.strides), call_text(op.origin),
              percent(context.cost(op).roof_ms / context.cost(op).ms())),
          "store the tensor in the layout that it is used in, or copy it once if several ops read it.",
          "x = x.contiguous();"};
    }
  }
  context.report("layout", instances, 0.1, Report::Finding::Severity::Note);
}

}  // namespace tapewatch::detail
