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
  const Input& first = op.inputs[0];
  const auto is_other = [&](const Input& input) { return input.value != first.value; };
  const bool joins_others = op.family == OpFamily::Join && std::ranges::any_of(op.inputs, is_other);
  return joins_others || first.distinct() == 0 ? 0 : op.numel() / first.distinct();
}

// What is known of a tensor with repeats.
struct Repeats {
  double share;      // of its elements that are repeats
  bool are_samples;  // its slices along the first dim are all equal
};

// Whether the op does the same to each row or sample of this input, so that equal ones give equal results.
bool maps_rows(const Op& op, const Input& input, bool are_samples = false) {
  if (op.is_in_place || op.name == "dropout") return false;
  if (op.family == OpFamily::Elementwise) {
    return std::ranges::all_of(op.inputs, [&](const Input& other) {
      return other.value == input.value ||
             (are_samples && (other.layout.rank() < input.layout.rank() || other.layout.sizes[0] == 1));
    });
  }
  if (&input != op.inputs.data()) return false;
  if (op.family == OpFamily::Product) return op.inputs[1].layout.rank() <= 2;
  return op.name == "layer_norm" || (are_samples && (op.family == OpFamily::Window || op.family == OpFamily::RowWise));
}

// Adds what the users of `op` would save if its result were not repeated. Returns whether they all could do without.
bool save_in_users(const GraphContext& context, const Op& op, Repeats repeats, Savings& savings) {
  constexpr size_t kMostOps = 256;
  bool can_all = !op.uses.empty();
  for (const auto& [user, input] : op.uses) {
    double elements = user->numel();
    for (const Input& each : user->inputs) elements += each.distinct();
    const bool are_samples =
        repeats.are_samples && input->layout.rank() > 0 && input->layout.sizes[0] == (*op.result)[0];
    const bool is_first = input == user->inputs.data();
    if (maps_rows(*user, *input, are_samples) && savings.size() < kMostOps) {
      context.save(savings, *user, repeats.share);
      save_in_users(context, *user, {repeats.share, are_samples}, savings);
    } else if (is_first &&
               (user->family == OpFamily::Solver || (op.family != OpFamily::Pick && user->family == OpFamily::Pick))) {
      context.save(savings, *user, repeats.share);
    } else if (user->family == OpFamily::Product ||
               (op.family != OpFamily::Pick && !user->is_in_place && user->family == OpFamily::Elementwise)) {
      context.save(savings, *user, repeats.share * input->numel() / elements);
    } else {
      can_all = false;
    }
  }
  return can_all;
}

bool has_equal_samples(const Input& input) {
  return input.layout.rank() > 1 && contains(input.layout.repeated_dims(), 0);
}

// Whether a copy's result is one sample many times over.
bool repeats_a_sample(const Op& op) {
  if (op.result->size() < 2 || (*op.result)[0] < 2) return false;
  const bool keeps_samples = has_equal_samples(op.inputs[0]) && op.inputs[0].layout.sizes[0] == (*op.result)[0];
  return op.name == "repeat" ? op.numbers[0] == static_cast<double>((*op.result)[0])
                             : op.family == OpFamily::Copy && keeps_samples;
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
        copies >= kLeastCopies && save_in_users(context, op, {1 - 1 / copies, repeats_a_sample(op)}, savings)) {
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
    } else if (has_equal_samples(first) && static_cast<double>(first.layout.sizes[0]) >= kLeastCopies &&
               maps_rows(op, first, true)) {
      const auto samples = static_cast<double>(first.layout.sizes[0]);
      context.save(savings = {}, op, 1 - 1 / samples);
      save_in_users(context, op, {1 - 1 / samples, true}, savings);
      if (Advice* advice = instances.add(blamed(first, op), savings)) {
        *advice = {fmt::format("A shared operand x is expanded to {} before {}, so that op and those after it work on "
                               "{} equal copies.",
                               shape_text(first), call_text(op.origin), counted(samples)),
                   "work on the one sample, and let a later op broadcast the result.", "y = f(x.narrow(0, 0, 1));"};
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
