// The rules that read the op graph. They find a pattern from shapes, dtypes and dataflow alone, and use times only to
// say whether it matters. docs/findings.md states the rules.
#pragma once

#include <fmt/format.h>

#include <map>

#include "profile/analysis/op_graph.h"
#include "profile/export/wording.h"
#include "profile/findings/findings.h"

namespace tapewatch::detail {

// The share of a step that one logged call stands for.
struct OpCost {
  double forward_ms = 0, backward_ms = 0;
  double roof_ms = 0;
  double calls = 0, nodes = 0;
  bool is_counted = true;  // false if it runs the user's code
  bool is_replayed = false;

  double ms() const { return forward_ms + backward_ms; }
};

// Milliseconds per step that a fix would save, by op.
using Savings = std::vector<std::pair<const OpGraph::Op*, double>>;

// All the instances of one pattern. They make one finding, at the line with the most time at stake.
class Instances {
 public:
  // Returns the advice to fill in, if this is the largest instance at its line so far.
  Advice* add(const Origin& blamed, const Savings& savings);

 private:
  friend class GraphContext;
  struct Line {
    double ms = 0, largest_ms = -1;
    Advice advice;
  };
  std::map<Place, Line> lines_;
  std::map<const OpGraph::Op*, double> savings_;
};

class GraphContext {
 public:
  // The share of a step that a warning must save.
  static constexpr double kLeastShare = 0.2;

  // The time that the contexts' rules have claimed is left out.
  GraphContext(const Evidence& given, const std::vector<RuleContext>& earlier, std::vector<Report::Finding>& all);
  void pass_on_claims(std::vector<RuleContext>& later) const;

  const OpCost& cost(const OpGraph::Op& op) const { return costs_[op.index]; }
  // Adds `fraction` of the op's time, in forward and backward, to the savings.
  void save(Savings& savings, const OpGraph::Op& op, double fraction) const {
    savings.emplace_back(&op, fraction * cost(op).ms());
  }
  // The unclaimed time of a step.
  double step_ms() const { return step_ms_; }
  // The logged steps for each update of the parameters.
  double steps_per_update() const;
  bool has_found(std::string_view kind) const;

  // If the instances save `least_share` of a step, adds the finding and returns it. A warning claims the time.
  Report::Finding* report(const char* kind, const Instances& instances, double least_share = kLeastShare,
                          Report::Finding::Severity severity = Report::Finding::Severity::Warning);
  Report::Finding& add(const char* kind, const Place& place, const Advice& advice, double stake_ms);

  const Evidence& evidence;
  const OpGraph& graph;

 private:
  std::vector<Report::Finding>& findings_;
  std::vector<OpCost> costs_;
  std::map<size_t, double> call_ms_, claimed_ms_;  // by forward counters
  double step_ms_ = 0;
};

// Such as "[8,16]".
std::string shape_text(IntArrayRef sizes);
inline std::string shape_text(const OpInput& input) { return shape_text(input.layout.sizes); }
inline std::string shape_text(const OpGraph::Op& op) { return shape_text(op.result.value_or(Dims())); }
// Such as "mm at model.cpp:25".
std::string call_text(const Origin& origin);

// Whether the pass may be for one sample of a batch, rather than for one output or loss of all the samples.
bool may_be_for_a_sample(const OpGraph::Op& pass);

// broadcasts.cpp
void find_stray_broadcasts(GraphContext& context);
void find_polynomial_broadcasts(GraphContext& context);
void find_one_hot_products(GraphContext& context);
// copies.cpp
void find_copies(GraphContext& context);
// operands.cpp
void find_promotions(GraphContext& context);
void find_strided_operands(GraphContext& context);
// cheaper_forms.cpp
void find_product_orders(GraphContext& context);
void find_inverses(GraphContext& context);
void find_wide_windows(GraphContext& context);
// unused.cpp
void find_unused_results(GraphContext& context);
void find_dense_gradients(GraphContext& context);
// loops.cpp
void find_recomputation(GraphContext& context);
void find_regrowth(GraphContext& context);
void find_buffer_copies(GraphContext& context);
void find_tiny_ops(GraphContext& context);
// tape_use.cpp
void find_anomaly_mode(GraphContext& context);
void find_needless_graphs(GraphContext& context);
void find_kept_graphs(GraphContext& context);
void find_repeated_passes(GraphContext& context);

}  // namespace tapewatch::detail
