// The rules for a formula that has a cheaper equivalent: the order of products, an inverse, a wide pooling window.
#include <cmath>
#include <span>

#include "profile/findings/graph_rules.h"

namespace tapewatch::detail {
namespace {

double matrix_elements(IntArrayRef sizes) {
  return static_cast<double>(numel_of(sizes.slice(sizes.size() - std::min<size_t>(sizes.size(), 2))));
}

// Whether the input is its source's whole result, with the same matrices, perhaps transposed.
bool is_same_matrix(const OpInput& input) {
  return input.source != nullptr && input.numel() == input.source->numel() &&
         matrix_elements(input.layout.sizes) == matrix_elements(*input.source->result);
}

// The FLOPs of a product in forward and backward.
double training_flops(const Op& op) {
  return op.flops * (1.0 + (op.is_recorded && op.inputs[0].needs_gradient ? 1 : 0) +
                     (op.is_recorded && op.inputs[1].needs_gradient ? 1 : 0));
}

// The number of vectors that the users multiply the op's result with. 0 if any of them does something else.
double vectors_applied_to(const Op& op) {
  double vectors = 0;
  for (const auto& [user, input] : op.uses) {
    const bool is_factor = user->family == OpFamily::Product && input - user->inputs.data() < 2;
    const bool reduces = user->is({"sum", "mean"}) && user->numel() > 1;  // a product with a vector of ones
    if ((!is_factor && !reduces) || !is_same_matrix(*input)) return 0;
    vectors += (reduces ? 2 * user->flops : user->flops) / (2 * matrix_elements(*op.result));
  }
  return vectors;
}

// A matrix that is built from products and sums, and used once. A vector can pass through its factors one by one.
struct Expression {
  void add(const Op& op) {
    ops.push_back(&op);
    flops += op.family == OpFamily::Product ? training_flops(op) : 0;
    for (const OpInput& input : std::span(op.inputs).first(std::min<size_t>(op.inputs.size(), 2))) {
      const Op* source = input.source;
      if (is_same_matrix(input) && source->uses.size() == 1 && is_linear(*source) && ops.size() < 64) {
        add(*source);
      } else {
        factor_elements += matrix_elements(input.layout.sizes);
      }
    }
  }
  static bool is_linear(const Op& op) {
    if (op.is_view || op.is_in_place || !op.result) return false;
    const bool scales = op.name == "mul" && (op.inputs.size() == 1 ||
                                             std::min(op.inputs[0].numel(), op.inputs[1].numel()) * 8 <= op.numel());
    return op.family == OpFamily::Product || scales || op.is({"add", "sub", "neg", "outer"}) ||
           (op.name == "div" && !op.starts_with_number &&
            (op.inputs.size() == 1 || op.inputs[1].numel() * 8 <= op.numel()));
  }

  std::vector<const Op*> ops;
  double flops = 0, factor_elements = 0;
};

}  // namespace

void find_product_orders(GraphContext& context) {
  Instances instances;
  for (const Op& op : context.graph.ops) {
    const double vectors = Expression::is_linear(op) ? vectors_applied_to(op) : 0;
    if (vectors == 0) continue;
    Expression matrix;
    matrix.add(op);
    if (matrix.flops == 0) continue;
    double flops = matrix.flops;
    for (const auto& [user, input] : op.uses) flops += user->family == OpFamily::Product ? training_flops(*user) : 0;
    const double least = (op.uses[0].op->is_recorded ? 3 : 1) * 2 * vectors * matrix.factor_elements;
    if (2 * least > flops) continue;
    Savings savings;
    for (const Op* each : matrix.ops) context.save(savings, *each, 1 - least / flops);
    for (const auto& [user, input] : op.uses) context.save(savings, *user, 1 - least / flops);
    const Op &heaviest = **std::ranges::max_element(matrix.ops, {}, &Op::flops), &user = *op.uses[0].op;
    if (Advice* advice = instances.add(heaviest.origin, savings)) {
      *advice = {
          fmt::format("{} multiplies a {} by b {}, and {} applies the result to only {} vector{} x. That takes {} with "
                      "backward, and the other order {}.",
                      heaviest.name, shape_text(heaviest.inputs[0]), shape_text(heaviest.inputs[1]),
                      call_text(user.origin), counted(vectors), vectors < 1.5 ? "" : "s", scaled(flops, " FLOP"),
                      scaled(least, " FLOP")),
          "change the order, so that the large product is never formed. Leaving out biases and transposes:",
          user.family != OpFamily::Product ? fmt::format("a.{}(dim).matmul(b)", user.name)
          : op.uses[0].is_first()          ? "a.matmul(b.matmul(x))"
                                           : "x.matmul(a).matmul(b)"};
    }
  }
  context.report("product-order", instances);
}

// With more than two users, factoring the matrix for each would cost more than the inverse.
void find_inverses(GraphContext& context) {
  constexpr double kLeastFlops = 1e4;
  Instances instances;
  for (const Op& op : context.graph.ops) {
    if (op.name != "linalg_inv" || !op.result || op.flops < kLeastFlops || op.uses.size() > 2) continue;
    const auto size = static_cast<double>(op.result->back());
    const double vectors = vectors_applied_to(op) * size * size / op.numel();
    if (vectors == 0 || vectors > 2 * size || op.uses[0].op->family != OpFamily::Product) continue;
    // The factorisation is a quarter of the forward FLOPs. A solve's backward needs no product of two full matrices.
    const OpCost& cost = context.cost(op);
    const double saved = cost.forward_ms * (1 - 0.25 * static_cast<double>(op.uses.size())) + cost.backward_ms;
    if (Advice* advice = instances.add(op.origin, {{&op, saved}})) {
      *advice = {fmt::format("The inverse of a {} is only multiplied with {} vector{} b, by {}.", shape_text(op),
                             counted(vectors), vectors < 1.5 ? "" : "s", call_text(op.uses[0].op->origin)),
                 "solve the system, which is faster and more accurate.",
                 op.uses[0].is_first() ? "linalg_solve(a, b)" : "linalg_solve(a.mT(), b.mT()).mT()"};
    }
  }
  context.report("inverse", instances);
}

void find_wide_windows(GraphContext& context) {
  constexpr double kLeastRatio = 4;
  Instances instances;
  for (const Op& op : context.graph.ops) {
    if (!op.is({"max_pool2d", "max_pool3d"}) || !op.result) continue;
    // The FLOPs count the whole window, and the first numbers are its sizes, unless one stands for all.
    const double axes = op.name == "max_pool2d" ? 2 : 3, window = op.flops / op.numel();
    const double edge = std::max(op.numbers[0], std::pow(window / op.numbers[0], 1 / (axes - 1)));
    const double ratio = window * op.numel() / (axes * edge * op.inputs[0].numel());
    if (ratio < kLeastRatio) continue;
    if (Advice* advice = instances.add(op.origin, {{&op, context.cost(op).forward_ms * (1 - 1 / ratio)}})) {
      *advice = {fmt::format("{} compares {} elements for each of its results, in windows that overlap.", op.name,
                             counted(window)),
                 "pool along each axis separately, which gives the same maxima.",
                 "max_pool2d(max_pool2d(x, {1, k}, 1, {0, k / 2}), {k, 1}, 1, {k / 2, 0})"};
    }
  }
  context.report("wide-window", instances);
}

}  // namespace tapewatch::detail
