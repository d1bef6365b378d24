// The rules for the form of an operand: a stray float64, and strides.
#include "profile/findings/graph_rules.h"

namespace tapewatch::detail {

// A cast to float64 shows that it is meant, unless a parameter is cast only to match a constant.
void find_promotions(GraphContext& context) {
  const std::vector<Op>& ops = context.graph.ops;
  double balance = 0;
  for (const Op& op : ops) {
    for (const OpInput& input : op.inputs)
      balance += !input.is_parameter ? 0 : input.dtype != kFloat64 ? input.numel() : -input.numel();
  }
  if (balance <= 0) return;  // the model itself is in float64

  Instances instances;
  std::vector<const Op*> promoted_at(ops.size());
  std::vector<bool> is_meant(ops.size());
  for (const Op& op : ops) {
    if (op.is_view) continue;
    const OpInput *narrow = nullptr, *wide = nullptr;
    for (const OpInput& input : op.inputs) {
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
          "make c float32 where it is created. If c needs float64, as timestamps do, cast the result back with to().",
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
    const OpInput* input = strided_input(op);
    if (input == nullptr || context.cost(op).roof_ms == 0) continue;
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
