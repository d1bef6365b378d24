// Gradient checkpointing. The function runs with recording, only to find the older nodes that it reaches, captured
// parameters among them. One node on those then stands for its graph, which backward builds again.
#include "tapewatch/checkpoint.h"

#include <algorithm>
#include <set>

#include "autograd/anomaly.h"
#include "autograd/pass.h"
#include "autograd/record.h"
#include "core/generator.h"
#include "core/raw.h"

namespace tapewatch {

using namespace detail;
using autograd::variable_list;

namespace {

using Segment = std::function<variable_list(const variable_list&)>;

variable_list call_user(const Segment& function, const variable_list& arguments) {
  const Override keep_mode(tape.recording, tape.recording);
  const UserCodeFrame frame;
  return function(arguments);
}

struct Boundary {
  std::vector<Edge> edges;
  variable_list saved;  // one for each storage
};

// Of the graph behind `results`, as far as it was recorded from the sequence number `start` on.
Boundary boundary_of(const variable_list& results, uint64_t start) {
  Boundary found;
  std::set<std::pair<const void*, uint32_t>> seen;
  std::vector<Node*> open;
  const auto follow = [&](const Edge& edge) {
    if (!edge.node) return;
    const bool is_outside = edge.node->sequence() < start || edge.node->kind() == Node::Kind::Leaf;
    if (!seen.emplace(edge.node.get(), is_outside ? edge.output : 0).second) return;
    is_outside ? found.edges.push_back(edge) : open.push_back(edge.node.get());
  };
  for (const Tensor& result : results) follow(needs_gradient(result) ? edge_of(impl(result)) : Edge());
  while (!open.empty()) {
    Node* node = open.back();
    open.pop_back();
    std::ranges::for_each(node->inputs(), follow);
    for (const SavedTensor& entry : node->saved()) {
      if (entry.storage && seen.emplace(entry.storage.get(), 0).second)
        found.saved.push_back(alias(entry.storage, entry.dtype, entry.layout.unpack()));
    }
  }
  return found;
}

bool is_same(const Edge& a, const Edge& b) { return a.node.get() == b.node.get() && a.output == b.output; }

// It saves the arguments, and then what else the graph had saved from outside, to have their versions checked.
class CheckpointNode final : public Node {
 public:
  void backward(Backward& pass) override {
    const uint64_t restart = Node::coming_sequence();
    const variable_list results = run_again(pass, restart);
    for (const Edge& edge : boundary_of(results, restart).edges) {
      if (!was_reached_before(edge)) fail_on_difference();
    }
    pool::Vector<Edge> roots, targets;
    pool::Vector<Tensor> seeds;
    for (size_t i = 0; i < results.size(); ++i) {
      if (!pass.grad(i).defined()) continue;
      if (!needs_gradient(results[i]) || results[i].sizes() != outputs()[i].sizes() ||
          results[i].dtype() != outputs()[i].dtype) {
        fail_on_difference();
      }
      roots.push_back(edge_of(impl(results[i])));
      seeds.push_back(pass.take_grad(i));
    }
    for (size_t i = 0; i < inputs().size(); ++i) {
      if (pass.needs(i)) targets.push_back(inputs()[i]);
    }

    const Pruning pruning(roots, targets, Pruning::Targets::EndThePass);
    const auto is_lost = [&](const Edge& edge) {
      return edge.node->sequence() < start && !pruning.reaches(edge.node.get());
    };
    if (roots.size() == differentiable_outputs && std::ranges::any_of(targets, is_lost)) fail_on_difference();
    Pass inner("checkpoint", origin().site(), {tape.recording, tape.recording, false});
    inner.inherit_widening(pass.caller_widens_floats);
    std::vector<Tensor> gradients = inner.run_for(roots, seeds, targets, pruning);
    for (size_t i = 0, next = 0; i < inputs().size(); ++i) {
      if (pass.needs(i) && gradients[next++].defined()) pass.set(i, std::move(gradients[next - 1]));
    }
  }

  Segment function;
  DrawLog::Positions draws;
  size_t argument_count = 0, differentiable_outputs = 0;
  uint64_t start = 0;

 private:
  [[noreturn]] static void fail_on_difference() {
    fail(
        "the function did something else when it was run again; capture by value, and write to nothing that it "
        "captures before backward");
  }

  // Not so if a captured tensor has been written to. A captured view may have rebuilt its node in the first run, and a
  // leaf may be the function's own.
  bool was_reached_before(const Edge& edge) {
    const Node& node = *edge.node;
    if (node.kind() == Kind::Leaf) return true;
    if (node.kind() == Kind::View && node.sequence() >= start && node.sequence() < sequence()) return true;
    return std::ranges::any_of(inputs(), [&](const Edge& input) { return is_same(input, edge); });
  }

  // The nodes get their own lines, and the time stays on this one's row.
  variable_list run_again(Backward& pass, uint64_t restart) {
    const Override recording(tape.recording, true);
    const Override own_lines(tape.origin, nullptr);
    const Override untimed(tape.may_be_timed, false);
    const Override scope(tape.scope, origin().scope);
    const Override lenient(tape.needs_recorded_gradients, false);
    const Override repeating(tape.repeats_since, restart);
    const Override widen(thread_state.widen_floats, pass.caller_widens_floats);
    variable_list arguments;
    for (size_t slot = 0; slot < saved().size(); ++slot) arguments.push_back(pass.saved(slot));
    arguments.resize(argument_count);
    const DrawLog log = DrawLog::repeating(draws);
    variable_list results = call_user(function, arguments);
    if (results.size() != outputs().size()) fail_on_difference();
    return results;
  }
};

// Drops the results' graph. One that shares its memory is copied: the tape could not follow a later write to either.
void cut_loose(variable_list& results, variable_list& saved) {
  for (Tensor& result : results) {
    if (!result.defined()) continue;
    result = result.detach();
    std::erase_if(saved, [&](const Tensor& other) { return impl(other).storage.get() == impl(result).storage.get(); });
  }
  for (Tensor& result : results) {
    if (result.defined() && !is_sole_owner(impl(result))) result = raw::clone(impl(result));
  }
  std::erase_if(saved, [](const Tensor& tensor) { return impl(tensor).storage->owners() == 1; });
}

SavedRole role_among(const std::vector<Edge>& edges, const Tensor& argument) {
  const Edge own = edge_of(impl(argument));
  const auto found = std::ranges::find_if(edges, [&](const Edge& edge) { return is_same(edge, own); });
  return found != edges.end() ? SavedRole::input(found - edges.begin()) : SavedRole::constant();
}

}  // namespace

variable_list detail::run_checkpointed(Segment function, const variable_list& arguments, CallSite site) {
  const Frame frame("checkpoint", site);
  if (!tape.recording) return call_user(function, arguments);
  std::vector<uint32_t> versions;
  for (const Tensor& argument : arguments) {
    versions.push_back(checked(argument, "an argument").storage->version());
    history_of(impl(argument));  // a view's node must be older than the start
  }
  const uint64_t start = Node::coming_sequence();
  DrawLog::Positions draws;
  variable_list results;
  {
    const DrawLog log = DrawLog::noting(draws);
    results = call_user(function, arguments);
  }

  const OpCall call("checkpoint", site);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (impl(arguments[i]).storage->version() != versions[i])
      fail("the function changed argument {} in place, so it cannot be run again; let it change a clone()", i);
  }
  Boundary boundary = boundary_of(results, start);
  // Anomaly mode needs the graph to find the line.
  const auto is_anomalous = [](const Tensor& result) {
    return needs_gradient(result) && history_of(impl(result))->is_anomalous();
  };
  if (boundary.edges.empty() || std::ranges::any_of(results, is_anomalous)) return results;
  std::vector<bool> differentiable;
  for (const Tensor& result : results) differentiable.push_back(needs_gradient(result));
  cut_loose(results, boundary.saved);

  const Ref<CheckpointNode> node = Node::make<CheckpointNode>(
      *tape.origin, {boundary.edges.size(), arguments.size() + boundary.saved.size(), results.size()});
  size_t slot = 0;
  for (const Tensor& argument : arguments) node->save(slot++, impl(argument), role_among(boundary.edges, argument));
  for (const Tensor& other : boundary.saved) node->save(slot++, impl(other), SavedRole::constant());
  std::ranges::move(boundary.edges, node->inputs().begin());
  node->function = std::move(function);
  node->draws = std::move(draws);
  node->argument_count = arguments.size();
  node->start = start;
  for (uint32_t i = 0; i < results.size(); ++i) {
    if (!differentiable[i]) continue;
    ++node->differentiable_outputs;
    set_result(*node, i, impl(results[i]));
    set_history(impl(results[i]), Edge{Ref<Node>::share(node.get()), i});
  }
  return results;
}

}  // namespace tapewatch
