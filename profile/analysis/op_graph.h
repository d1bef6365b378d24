// The dataflow graph of the logged ops. See Note [Op log].
#pragma once

#include <bit>
#include <optional>
#include <string_view>
#include <vector>

#include "profile/analysis/step_history.h"

namespace tapewatch::detail {

enum class OpFamily : uint8_t {
  Other,
  Elementwise,
  Product,    // of two matrices or vectors
  Reduction,  // also the losses
  RowWise,    // softmax and the like, which keep the shape but mix the elements of one dim
  Copy,
  Join,    // cat and stack
  Pick,    // copies some elements of its first operand
  Window,  // convolutions and pools
  Solver,
  Factory,
  Update,  // an optimizer's step
  Pass,
};

// An in-place op has the family of the op without the underscore.
OpFamily family_of(std::string_view op);

struct OpGraph {
  struct Op;

  struct Input {
    Layout layout;
    ScalarType dtype;
    bool needs_gradient;
    bool is_parameter;               // a leaf that requires a gradient, or a view of one
    bool is_shared;                  // the program has its address
    const Op* maker;                 // the op that made this tensor or view; null if that was before the log
    const Op* source;                // the op that computed or last wrote its values; null likewise
    std::optional<Origin> origin{};  // the maker's line, which is often known for a tensor from before the log too
    uint64_t base = 0;               // the same for all logged views of a tensor
    uint64_t value = 0;              // equal only for inputs with equal contents

    double numel() const { return static_cast<double>(layout.numel()); }
    // Without the repeats that expand() makes.
    double distinct() const { return static_cast<double>(first_slice(layout, layout.repeated_dims()).numel()); }
    bool is_made_by(std::string_view op) const { return origin && origin->op == op; }
  };
  struct Use {
    const Op* op;
    const Input* input;

    bool is_first() const { return input == op->inputs.data(); }
    bool writes() const { return op->is_in_place && is_first(); }
  };

  struct Op {
    Origin origin;
    std::string_view name;
    OpFamily family;
    size_t index, counters;
    std::vector<Input> inputs{};
    std::vector<double> numbers{};  // its other arguments, such as dims and scalars
    std::vector<Use> uses{};        // of its result, also through views, by ops that are no views
    std::optional<Dims> result{};   // the result's shape, known once another op has taken it
    ScalarType dtype = kFloat32;    // of that result
    double flops = 0, bytes = 0;    // in forward
    bool is_view = false, is_in_place = false;
    bool is_recorded = false;
    bool starts_with_number = false;  // as 1 / x does
    uint64_t value = 0;               // equal only for ops that compute the same result
    size_t level = 0;    // the longest chain of ops that leads to it; ops of one level do not depend on each other
    size_t step = 0;     // in the log
    size_t segment = 0;  // changes with each step and each backward()
    size_t update = 0;   // changes when parameters do, or when backward starts on new gradients

    bool is_reached = false;  // a pass has run one of its nodes
    // The passes that ran its last node: all that accumulate, and those of them that add or restart.
    int passes = 0, adding_passes = 0, restarting_passes = 0;
    // For a pass. It is a backward(), or a grad() whose results are only added up.
    bool accumulates = false;
    // It adds to the gradients of the pass before it; or those were reset, but no parameter has changed.
    bool adds = false, restarts = false;
    const Op* root = nullptr;         // the op that made its first output
    const Op* latest_pass = nullptr;  // among the ops that it depends on

    double numel() const { return result ? static_cast<double>(numel_of(*result)) : 0; }
    bool is(std::initializer_list<std::string_view> names) const { return std::ranges::count(names, name) > 0; }
    // The one op that uses the result, or null.
    const Op* sole_user() const;
  };

  explicit OpGraph(const StepHistory& history);
  OpGraph(const OpGraph&) = delete;
  OpGraph& operator=(const OpGraph&) = delete;

  std::vector<Op> ops;  // in the order of their calls
  size_t steps = 0;
  size_t settled_steps = 0;  // the first so many are followed by enough steps to tell which of their nodes ran
};

using OpInput = OpGraph::Input;

// Mixes more values into a hash.
inline uint64_t mixed(uint64_t hash, std::initializer_list<uint64_t> values) {
  for (const uint64_t value : values) hash = (std::rotl(hash, 29) ^ (value + 1)) * 0x9E3779B97F4A7C15;
  return hash;
}

// The first large input that the op walks through though its last dim is not adjacent in memory, or null. Products take
// such as they are.
const OpInput* strided_input(const OpGraph::Op& op);

using Op = OpGraph::Op;

}  // namespace tapewatch::detail
