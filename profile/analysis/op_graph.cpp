// Links the logged ops by their tensors, numbers their values, and matches the passes' visits to them.
#include "profile/analysis/op_graph.h"

#include <map>
#include <span>
#include <unordered_map>

namespace tapewatch::detail {
namespace {

// Whether the logged arguments decide the result. The log lacks the random numbers, and the indices of index().
bool is_pure(const Op& op) {
  return op.family != OpFamily::Other && op.family < OpFamily::Update && !op.is_in_place &&
         !op.is({"dropout", "index"});
}

class Builder {
 public:
  Builder(const StepHistory& history, std::vector<Op>& ops) : labels_(history.labels()), ops_(ops) {}

  void add(const OpLog& log, size_t step) {
    for (const OpLog::Op& logged : log.ops) {
      const size_t counters = logged.counters;
      const Origin& origin = labels_[counters].origin;
      const char* name = logged.is_custom ? "Function" : origin.op;
      const auto [family, is_new] = families_.try_emplace(name);
      if (is_new) family->second = family_of(name);
      Op& op = ops_.emplace_back(Op{origin, name, family->second, ops_.size(), counters});
      follow_host(op, logged);
      op.step = step;
      op.segment = step + backward_calls_;
      op.flops = static_cast<double>(logged.flops);
      op.bytes = static_cast<double>(logged.bytes);
      const OpLog::Op* next = &logged != &log.ops.back() ? &logged + 1 : nullptr;
      op.numbers.assign(log.numbers.begin() + logged.first_number,
                        next != nullptr ? log.numbers.begin() + next->first_number : log.numbers.end());
      const size_t end = next != nullptr ? next->first_operand : log.operands.size();
      op.inputs.reserve(end - logged.first_operand);
      for (size_t i = logged.first_operand; i < end; ++i) add_input(op, log.operands[i], log);
      finish(op, logged, op.inputs.empty() ? nullptr : log.operands[logged.first_operand].storage);
    }
  }

  // Each visit covers a range of ops, so it is added at the range's ends, and the ops then take running sums.
  void count_visits(const std::vector<const OpLog*>& logs) {
    std::vector<std::array<int, 4>> changes(ops_.size() + 1);
    for (const OpLog* log : logs) {
      for (const auto& [op_id, first, last] : log->visits) {
        const auto pass = by_id_.find(op_id);
        const size_t begin = first_ending_after(first), end = first_ending_after(last + 1);
        const bool cuts_an_op = end < ops_.size() && traces_[end].first_node <= last;
        const auto count = [&](size_t which, size_t until) {
          ++changes[begin][which];
          --changes[until][which];
        };
        count(0, end + (cuts_an_op ? 1 : 0));
        if (pass == by_id_.end() || !pass->second->accumulates) continue;
        count(1, end);
        if (pass->second->adds) count(2, end);
        if (pass->second->restarts) count(3, end);
      }
    }
    std::array<int, 4> sums{};
    for (Op& op : ops_) {
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += changes[op.index][i];
      op.is_reached = sums[0] > 0;
      std::tie(op.passes, op.adding_passes, op.restarting_passes) = std::tuple(sums[1], sums[2], sums[3]);
    }
  }

 private:
  // What only the builder needs to know of an op.
  struct Trace {
    const Storage* first_storage;
    uint64_t first_node, end_node;
  };

  // What the program reads from a tensor may decide its next ops, as in sampling. A loss that it reads around its
  // backward() is only for the log.
  void follow_host(Op& op, const OpLog::Op& logged) {
    const bool is_near_pass = op.name == "backward" || (op.index > 0 && ops_[op.index - 1].name == "backward");
    if (logged.follows_host_access && !is_near_pass) least_level_ = top_level_ + 1;
    op.level = least_level_;
  }

  static void depend_on(Op& op, const Op* source) {
    if (source != nullptr)
      op.latest_pass =
          std::max(op.latest_pass, source->family == OpFamily::Pass ? source : source->latest_pass, std::less());
  }

  size_t first_ending_after(uint64_t sequence) const {
    return static_cast<size_t>(std::ranges::upper_bound(traces_, sequence, {}, &Trace::end_node) - traces_.begin());
  }

  void add_input(Op& op, const OpLog::Operand& operand, const OpLog& log) {
    const int64_t* dims = log.dims.data() + operand.first_dim;
    const Layout layout{IntArrayRef(dims, operand.rank), IntArrayRef(dims + operand.rank, operand.rank),
                        operand.offset};
    const auto found = by_id_.find(operand.made_by);
    Op* maker = found != by_id_.end() ? found->second : nullptr;
    OpInput& input = op.inputs.emplace_back(
        OpInput{layout, operand.dtype, operand.needs_gradient, operand.is_leaf, operand.is_shared, maker, maker});
    input.base = operand.made_by;
    if (operand.makers_counters < labels_.size()) input.origin = labels_[operand.makers_counters].origin;
    if (maker != nullptr && maker->numel() <= input.numel()) {
      maker->result = layout.sizes;
      maker->dtype = operand.dtype;
    }
    if (maker != nullptr && maker->family != OpFamily::Pass && traces_[maker->index].first_storage == operand.storage) {
      maker->is_view = true;
      input.source = maker->inputs[0].source;
      input.base = maker->inputs[0].base;
      input.is_parameter = input.is_parameter || (maker->inputs[0].is_parameter && input.needs_gradient);
    }
    if (const auto writer = writers_.find({input.base, operand.storage}); writer != writers_.end())
      input.source = writer->second;

    depend_on(op, input.source);

    // Two leaves with equal values still get gradients of their own, and an op may have several results.
    const bool is_computed = input.source != nullptr && is_pure(*input.source) && !input.is_parameter;
    input.value = is_computed ? input.source->value : mixed(input.base, {reinterpret_cast<uintptr_t>(operand.storage)});
    input.value =
        mixed(input.value, {operand.version, static_cast<uint64_t>(operand.offset), operand.needs_gradient ? 1U : 0U,
                            static_cast<uint64_t>(operand.dtype), operand.is_shared ? op.index + 1 : 0});
    for (int i = 0; i < 2 * operand.rank; ++i) input.value = mixed(input.value, {static_cast<uint64_t>(dims[i])});
    // A part that is picked after the program has read a tensor may be the same as before only by chance.
    if (maker != nullptr && maker->is_view && input.numel() < maker->inputs[0].numel())
      input.value = mixed(input.value, {least_level_});
    if (input.source != nullptr) op.level = std::max(op.level, input.source->level + 1);
  }

  void finish(Op& op, const OpLog::Op& logged, const Storage* first_storage) {
    op.is_in_place = op.name.ends_with('_') && !op.inputs.empty();
    op.is_recorded = logged.is_recording && logged.end_node > logged.first_node &&
                     std::ranges::any_of(op.inputs, &OpInput::needs_gradient);
    op.starts_with_number = !op.numbers.empty() && logged.leading_operands == 0;
    top_level_ = std::max(top_level_, op.level);
    op.value = mixed(std::hash<std::string_view>()(op.name),
                     {logged.flops, logged.bytes, logged.leading_operands, op.is_recorded ? 1U : 0U});
    for (const OpInput& input : op.inputs) op.value = mixed(op.value, {input.value});
    for (const double number : op.numbers) op.value = mixed(op.value, {std::hash<double>()(number)});
    if (!is_pure(op)) op.value = logged.id;
    if (op.is_in_place) {
      writers_[{op.inputs[0].base, first_storage}] = &op;
      op.result = op.inputs[0].layout.sizes;
      op.dtype = op.inputs[0].dtype;
    }
    follow_training(op, logged);
    by_id_[logged.id] = &op;
    traces_.push_back({first_storage, logged.first_node, logged.end_node});
  }

  // Tracks what has happened to the parameters and their gradients since the last backward().
  void follow_training(Op& op, const OpLog::Op& logged) {
    if (op.family == OpFamily::Update || (op.is_in_place && op.inputs[0].is_parameter)) {
      if (!std::exchange(has_updated_, true)) ++updates_;
    }
    const auto is_gradient = [&](const OpInput& input) {
      return op.family != OpFamily::Pass && input.is_made_by("backward");
    };
    has_touched_gradients_ =
        has_touched_gradients_ || op.name == "zero_grad" || std::ranges::any_of(op.inputs, is_gradient);
    op.update = updates_;
    if (op.family != OpFamily::Pass) return;
    for (size_t i = 0; i < op.inputs.size() && i < op.numbers.size(); ++i) {
      if (const size_t root = first_ending_after(static_cast<uint64_t>(op.numbers[i])); root < op.index) {
        depend_on(op, &ops_[root]);
        if (i == 0) op.root = &ops_[root];
      }
    }
    if (op.name != "backward") return;
    op.accumulates = !logged.runs_hooks;  // a hook may treat each pass's gradient by itself
    ++backward_calls_;
    op.adds = !has_updated_ && !has_touched_gradients_ && logged.adds_to_gradients;
    op.restarts = !has_updated_ && !op.adds;
    if (op.restarts) ++updates_;
    has_updated_ = has_touched_gradients_ = false;
  }

  const std::vector<StepHistory::Label>& labels_;
  std::vector<Op>& ops_;
  std::vector<Trace> traces_;
  std::unordered_map<const char*, OpFamily> families_;
  std::unordered_map<uint64_t, Op*> by_id_;
  std::map<std::pair<uint64_t, const Storage*>, const Op*> writers_;
  size_t backward_calls_ = 0, updates_ = 0, top_level_ = 0, least_level_ = 0;
  bool has_updated_ = false, has_touched_gradients_ = false;
};

// Whether the result goes into a sum and nowhere else, perhaps with a weight.
bool is_only_added(const Op& op, bool may_scale = true) {
  return !op.uses.empty() && std::ranges::all_of(op.uses, [&](const OpGraph::Use& use) {
    const Op& user = *use.op;
    if (use.input->numel() < op.numel()) return false;
    const bool scales = user.is({"mul", "div"}) &&
                        (user.inputs.size() == 1 || std::min(user.inputs[0].numel(), user.inputs[1].numel()) == 1);
    return user.is({"add", "add_", "sub", "sub_"}) || (scales && may_scale && is_only_added(user, false));
  });
}

// Marks the calls of grad() that one call on the sum of their outputs could replace.
void mark_added_gradients(std::vector<Op>& ops) {
  const auto targets_of = [](const Op& pass) {
    return std::span(pass.numbers).subspan(std::min(pass.inputs.size(), pass.numbers.size()));
  };
  const Op* last = nullptr;
  for (Op& op : ops) {
    if (op.name != "grad" || op.family != OpFamily::Pass) continue;
    op.accumulates = is_only_added(op);
    op.adds = op.accumulates && last != nullptr && last->accumulates && last->update == op.update &&
              op.latest_pass != last && std::ranges::equal(targets_of(*last), targets_of(op));
    last = &op;
  }
}

}  // namespace

const Op* Op::sole_user() const {
  const bool is_one = std::ranges::all_of(uses, [&](const Use& use) { return use.op == uses[0].op; });
  return is_one && !uses.empty() ? uses[0].op : nullptr;
}

OpGraph::OpGraph(const StepHistory& history) {
  std::vector<const OpLog*> logs;
  size_t count = 0, steps_with_visits = 0;
  for (const StepHistory::LoggedStep& step : history.logged_steps()) {
    for (const auto& log : step) {
      logs.push_back(log.get());
      count += log->ops.size();
    }
    if (std::ranges::none_of(logs, &OpLog::lacks_visits)) ++steps_with_visits;
  }
  ops.reserve(count);  // the ops point at each other
  Builder builder(history, ops);
  for (const StepHistory::LoggedStep& step : history.logged_steps()) {
    for (const auto& log : step) builder.add(*log, static_cast<size_t>(&step - history.logged_steps().data()));
  }
  steps = ops.empty() ? 0 : ops.back().step + 1;
  // A graph may wait for a later step's backward, as a generator's does while the discriminator trains.
  const bool has_no_pass = history.first().pass_ticks == 0 && history.steps_seen() == 1;
  settled_steps = has_no_pass ? steps : std::min(steps, 3 * steps_with_visits / 4);

  for (Op& op : ops) {
    // A view that nothing took shows as an op that did no work.
    op.is_view = !op.is_in_place && op.family != OpFamily::Pass &&
                 (op.is_view || (op.bytes == 0 && !op.result && !op.inputs.empty()));
    for (const OpInput& input : op.inputs) {
      if (input.source != nullptr && !op.is_view) ops[input.source->index].uses.push_back({&op, &input});
    }
  }
  mark_added_gradients(ops);
  builder.count_visits(logs);
}

const OpInput* strided_input(const Op& op) {
  constexpr double kLeastElements = 1 << 14;
  const bool walks = op.family == OpFamily::Elementwise || op.family == OpFamily::Reduction ||
                     op.family == OpFamily::RowWise || op.family == OpFamily::Copy || op.family == OpFamily::Window;
  if (!walks || op.is_view) return nullptr;
  for (const OpInput& input : op.inputs) {
    if (input.distinct() >= kLeastElements && coalesced(input.layout).strides.back() > 1) return &input;
  }
  return nullptr;
}

}  // namespace tapewatch::detail
