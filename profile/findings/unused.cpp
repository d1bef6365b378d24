// The rules for work of which little is used: a result that is mostly dropped, and the gradient of a large table.
#include "profile/findings/graph_rules.h"

namespace tapewatch::detail {
namespace {

constexpr double kMostUsed = 0.25;

// The elements of its input that a use reads.
double elements_read(const OpGraph::Use& use) {
  // The rest lives on after a write to a part, and the program's own code may read anything.
  if (use.input->source != nullptr && (use.writes() || use.input->is_shared)) return use.input->source->numel();
  const bool picks = use.op->family == OpFamily::Pick && use.is_first() && use.op->result;
  const bool is_table = use.op->name == "embedding" && !use.is_first() && use.op->result;
  return picks || is_table ? use.op->numel() : use.input->distinct();
}

// Whether the input has whole rows of its source's result, which are its last dim.
bool has_whole_rows(const OpInput& input) {
  const Layout& layout = input.layout;
  return layout.rank() > 0 && !input.source->result->empty() && layout.sizes.back() == input.source->result->back() &&
         layout.strides.back() == 1;
}

bool reads_whole_rows(const OpGraph::Use& use) {
  const Op& user = *use.op;
  const bool picks = user.family == OpFamily::Pick && use.is_first();
  return has_whole_rows(*use.input) &&
         (!picks || (user.result && !user.result->empty() && user.result->back() == use.input->layout.sizes.back()));
}

// Adds the ops that could compute only the part that is used: `op`, and those that feed it alone.
void add_feeders(const Op& op, bool needs_whole_rows, std::vector<const Op*>& chain) {
  constexpr size_t kLongest = 64;
  const bool mixes_a_row = op.family == OpFamily::RowWise;
  const bool is_along_rows =
      op.numbers.empty() || op.numbers[0] == -1 || (op.result && op.numbers[0] + 1 == op.result->size());
  const bool can_do_less = op.family == OpFamily::Elementwise || op.family == OpFamily::Product ||
                           op.family == OpFamily::Reduction || op.family == OpFamily::Window ||
                           op.is({"to", "contiguous", "reshape", "outer", "embedding", "index_select"}) ||
                           (mixes_a_row && needs_whole_rows && is_along_rows);
  if (!can_do_less || op.is_in_place || chain.size() == kLongest) return;
  chain.push_back(&op);
  if ((op.family == OpFamily::Product && !needs_whole_rows) || op.family == OpFamily::Window ||
      op.family == OpFamily::Pick)
    return;
  const auto is_full = [&](const OpInput& input) {
    const bool is_rows = op.family == OpFamily::Product ? &input == op.inputs.data() : input.numel() >= op.numel();
    return is_rows && input.source != nullptr && input.source->result;
  };
  // Past a residual connection the other rows are needed anyway, and to split the last block off would be contrived.
  if (std::ranges::any_of(op.inputs,
                          [&](const OpInput& input) { return is_full(input) && input.source->sole_user() != &op; }))
    return;
  for (const OpInput& input : op.inputs) {
    if (is_full(input) && std::ranges::count(chain, input.source) == 0)
      add_feeders(*input.source, (needs_whole_rows || op.family == OpFamily::Reduction) && has_whole_rows(input),
                  chain);
  }
}

}  // namespace

void find_unused_results(GraphContext& context) {
  Instances instances;
  for (const Op& op : context.graph.ops) {
    if (op.is_view || op.uses.empty() || !op.result) continue;
    std::map<std::pair<uint64_t, uint64_t>, double> parts;
    for (const OpGraph::Use& use : op.uses)
      parts[{use.input->value, use.op->family == OpFamily::Pick ? use.op->value : 0}] = elements_read(use);
    double used = 0;
    for (const auto& [part, elements] : parts) used += elements;
    if (used > kMostUsed * op.numel()) continue;
    std::vector<const Op*> chain;
    add_feeders(op, std::ranges::all_of(op.uses, reads_whole_rows), chain);
    if (chain.empty()) continue;
    Savings savings;
    for (const Op* each : chain) context.save(savings, *each, 1 - used / op.numel());
    const auto& [user, input] = op.uses[0];
    // A pick's backward fills the whole gradient with zeros.
    const Op& pick = user->family == OpFamily::Pick || input->maker == nullptr ? *user : *input->maker;
    savings.emplace_back(&pick, context.cost(pick).backward_ms * (1 - used / op.numel()));
    const Op& heaviest =
        **std::ranges::max_element(chain, {}, [&](const Op* each) { return context.cost(*each).ms(); });
    if (Advice* advice = instances.add(pick.origin, savings)) {
      const bool is_diagonal = pick.name == "diagonal" && op.family == OpFamily::Product;
      *advice = {
          fmt::format(
              "Only {} of the {} elements of {} are used: {} picks them, and the rest is discarded. Most of the work "
              "is {}.",
              counted(used), counted(op.numel()), shape_text(op), pick.name, call_text(heaviest.origin)),
          is_diagonal ? "compute only the diagonal, with the summed dim last:"
                      : "select from the inputs first, and compute only that part.",
          is_diagonal ? "(a * b).sum(-1)"
                      : fmt::format("{}(x.{}(...), ...)", chain.back()->name,
                                    pick.name == "gather" ? "index_select" : pick.name)};
    }
  }
  context.report("unused-result", instances);
}

void find_dense_gradients(GraphContext& context) {
  struct Table {
    double elements = 0, read = 0;
    std::vector<OpGraph::Use> uses;
  };
  std::map<std::pair<size_t, uint64_t>, Table> tables;  // by update and base
  std::map<size_t, double> parameters;
  std::map<size_t, const Op*> optimizers;
  for (const Op& op : context.graph.ops) {
    if (op.family == OpFamily::Update) optimizers[op.update - 1] = &op;
    for (const OpInput& input : op.inputs) {
      if (!input.is_parameter || !op.is_recorded) continue;
      Table& table = tables[{op.update, input.base}];
      parameters[op.update] += std::max(input.distinct() - table.elements, 0.0);
      table.elements = std::max(table.elements, input.distinct());
      if (op.is_view) continue;
      table.read += elements_read({&op, &input});
      table.uses.push_back({&op, &input});
    }
  }
  Instances instances;
  for (const auto& [key, table] : tables) {
    if (table.uses.empty() || table.read > kMostUsed / 2 * table.elements) continue;
    const double unread = 1 - table.read / table.elements;
    Savings savings;
    for (const auto& [user, input] : table.uses) {
      if (user->family == OpFamily::Pick) savings.emplace_back(user, unread * context.cost(*user).backward_ms);
    }
    if (savings.empty()) continue;
    const Op& lookup = *savings[0].first;
    if (optimizers.contains(key.first))
      context.save(savings, *optimizers[key.first], unread * table.elements / parameters[key.first]);
    if (Advice* advice = instances.add(lookup.origin, savings)) {
      *advice = {
          fmt::format(
              "A step reads only {} of the {} elements of the table {}, but its gradient is dense: backward fills all "
              "its rows, and an optimizer updates them all.",
              counted(table.read), counted(table.elements), shape_text(*table.uses[0].input)),
          "make the picked rows the leaf, and after backward update only those, with index_add_() on table.detach().",
          "rows = table.detach().index_select(0, ids).requires_grad_();"};
    }
  }
  context.report("dense-grad", instances);
}

}  // namespace tapewatch::detail
