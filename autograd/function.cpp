// Custom autograd Functions: runs the user's forward, checks it, and records a node that calls the user's backward.
#include "autograd/function.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <typeinfo>
#include <unordered_map>

#include "autograd/autocast.h"
#include "autograd/node.h"
#include "autograd/shared_memory.h"
#include "autograd/tensor_search.h"
#include "autograd/timer/counters.h"
#include "autograd/views.h"
#include "core/backend/accelerator.h"
#include "core/backend/device_watcher.h"
#include "core/backend/raw.h"

namespace tapewatch {
namespace detail {

using autograd::AutogradContext;
using autograd::variable_list;

// The library's access to an AutogradContext.
class FunctionState {
 public:
  static std::unique_ptr<AutogradContext> make() { return std::unique_ptr<AutogradContext>(new AutogradContext); }
  static variable_list take_saved(AutogradContext& context) { return std::exchange(context.to_save_, {}); }
  static variable_list take_dirty(AutogradContext& context) { return std::exchange(context.dirty_, {}); }
  static variable_list take_non_differentiable(AutogradContext& context) {
    return std::exchange(context.non_differentiable_, {});
  }
  static bool materializes(const AutogradContext& context) { return context.materialize_grads_; }

  // Moves the tensors of saved_data to the end of `saved`.
  static void take_tensors_in_data(AutogradContext& context, variable_list& saved) {
    for (auto& [key, entry] : context.saved_data) {
      if (!entry.isTensor() && !entry.isTensorList()) continue;
      const variable_list tensors = entry.isTensor() ? variable_list{entry.toTensor()} : entry.toTensorVector();
      entry.value_ = SavedSlot{&context, saved.size(), entry.isTensor() ? std::nullopt : std::optional(tensors.size())};
      saved.insert(saved.end(), tensors.begin(), tensors.end());
    }
  }
  static bool has_floats_in_data(const AutogradContext& context) {
    return std::ranges::any_of(
        context.saved_data, [](const auto& named) { return named.second.isDouble() || named.second.isDoubleList(); });
  }
};

// The user's forward or backward that this thread is in. It is kept here and not in the context, because several
// threads may run one node's backward at once.
struct RunningFunction {
  const AutogradContext* context;
  bool has_left_tape = false;  // it has read values directly, so the tape misses a dependency

  // In forward.
  const variable_list* inputs = nullptr;
  variable_list checksums{};  // of the inputs whose writable address it has taken
  std::optional<OverlapFinder> input_ranges{};
  std::unordered_map<const Storage*, Tensor> constants{};  // that it has made, unless it took their writable address
  size_t constants_in_use = 0;                             // the size of `constants` after its last clean-up

  // In backward.
  BackwardContext* pass = nullptr;
  class FunctionNode* node = nullptr;
  bool creates_graph = false;
  variable_list unpacked{};  // by slot
};

namespace {

constinit thread_local RunningFunction* running = nullptr;

// The user's code may launch kernels without the library, and their time belongs to its row.
void expect_own_kernels(Backend* backend) {
  if (backend != nullptr) announce_users_work(as_accelerator(*backend));
}

constexpr const char* kSavedIntermediate =
    "it cannot be differentiated twice, because it saves a value that is neither an argument nor a result, and forward "
    "is not recorded; compute that value again in backward, or if it is constant, make it an argument or a mask";
constexpr const char* kUnrecordedBackward =
    "it cannot be differentiated twice, because its backward leaves the tape; it must compute its gradients with "
    "recorded ops, or with a second Function";

// Returns `values` with a grad_fn that leads to `sources` and throws `cause` when it runs.
Tensor with_unknown_grad_fn(const Tensor& values, std::span<const Edge> sources, const char* cause) {
  const auto refuse = [cause](BackwardContext& /*pass*/) { fail("{}", cause); };
  Tensor result = alias(impl(values), impl(values).layout);
  const Edge known = edge_of(impl(values));
  Ref<Node> node = Node::make<FormulaNode<decltype(refuse)>>(*tape.origin, {sources.size() + 1}, refuse);
  node->outputs()[0].assign(impl(result));
  *std::ranges::copy(sources, node->inputs().begin()).out = known;
  set_grad_fn(impl(result), {std::move(node)});
  return result;
}

// Makes a gradient contiguous and unshared, because the user's code may write to it or read it through data_ptr().
// Under create_graph it also gets a grad_fn, so that a result without one is known to have left the tape.
Tensor gradient_for_user(Tensor gradient) {
  if (!gradient.defined()) return gradient;
  if (!impl(gradient).contiguous || !is_sole_owner(impl(gradient))) gradient = gradient.clone();
  if (!tape.recording || needs_gradient(gradient) || !gradient.is_floating_point()) return gradient;
  gradient = gradient.detach();
  record(gradient, {}, {}, [](BackwardContext& /*pass*/) {});
  return gradient;
}

}  // namespace

class FunctionNode final : public Node {
 public:
  void backward(BackwardContext& pass) override {
    note_cost_model(CostModel::Missing);
    variable_list gradients;
    std::vector<Edge> sources;  // what the results can depend on
    for (size_t i = 0; i < outputs().size(); ++i) {
      const OutputSpec& spec = outputs()[i];
      expect_own_kernels(spec.backend);
      const bool needs_zeros =
          !pass.grad(i).defined() && spec.backend != nullptr && FunctionState::materializes(*context);
      gradients.push_back(gradient_for_user(needs_zeros ? zeros_for(spec) : pass.take_grad(i)));
      if (records(gradients.back())) sources.push_back(edge_of(impl(gradients.back())));
    }
    if (tape.recording) sources.insert(sources.end(), inputs().begin(), inputs().end());
    RunningFunction call{.context = context.get(), .pass = &pass, .node = this, .creates_graph = tape.recording};
    variable_list results = call_user(call, std::move(gradients));

    while (results.size() > input_of_argument.size() && !results.back().defined()) results.pop_back();
    if (results.size() != input_of_argument.size()) {
      fail("it returned {} gradients for {} arguments; return one for each, undefined where there is none",
           results.size(), input_of_argument.size());
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const size_t input = input_of_argument[i];
      if (!results[i].defined()) continue;
      if (input == kNotFound) fail("it returned a gradient for argument {}, which is not a tensor", i);
      if (!pass.needs(input)) continue;
      pass.set(input, tape.recording ? guarded(results[i], call, sources) : std::move(results[i]));
    }
  }

  // A saved tensor. Under create_graph, differentiating through a saved intermediate value throws.
  Tensor saved_tensor(BackwardContext& pass, size_t slot) {
    const Tensor tensor = pass.saved(slot);
    return tape.recording && is_intermediate[slot] ? with_unknown_grad_fn(tensor, inputs(), kSavedIntermediate)
                                                   : tensor;
  }

  std::unique_ptr<AutogradContext> context;
  FunctionCall::BackwardFunction function = nullptr;
  std::vector<size_t> input_of_argument;
  size_t input_count = 0;
  size_t listed_count = 0;            // the slots from save_for_backward; those from saved_data follow
  std::vector<bool> is_intermediate;  // by slot
  bool saves_intermediate_scalar = false;

 private:
  // Under create_graph, makes a gradient throw when it is differentiated if the tape lacks any of its dependencies.
  Tensor guarded(const Tensor& gradient, const RunningFunction& call, std::span<const Edge> sources) const {
    if (!gradient.is_floating_point()) return gradient;
    if (call.has_left_tape || (!needs_gradient(gradient) && gradient.any().item<bool>()))
      return with_unknown_grad_fn(gradient, sources, kUnrecordedBackward);
    return saves_intermediate_scalar ? with_unknown_grad_fn(gradient, sources, kSavedIntermediate) : gradient;
  }

  variable_list call_user(RunningFunction& call, variable_list gradients) const {
    try {
      const Override in_backward(running, &call);
      const Override keep_mode(tape.recording, tape.recording);
      const Override widen(thread_state.widen_floats, call.pass->caller_widens_floats);
      const RestoredAutocast as_in_forward(autocast_);
      const UserCodeFrame frame;
      return function(context.get(), std::move(gradients));
    } catch (const std::runtime_error& error) {
      // Error is a runtime_error, so adding the forward line breaks no handler. Other types must stay what they are.
      if (typeid(error) != typeid(std::runtime_error)) throw;
      fail("{}", error.what());
    }
  }

  std::optional<ScalarType> autocast_ = Autocast::dtype();
};

namespace {

// A result gets a tensor of its own. One that shares memory with an input or another result is copied: the tape could
// not follow a later write to either.
Tensor own_result(const Tensor& returned, TensorFinder& inputs, TensorFinder& results) {
  const bool shared = inputs.shares_storage(returned) || results.shares_storage(returned);
  return shared ? raw::clone(impl(returned)) : alias(impl(returned), impl(returned).layout);
}

RunningFunction& running_in(const AutogradContext* context) {
  if (running == nullptr || running->context != context) fail("call it from the Function's own forward or backward");
  return *running;
}

}  // namespace

const Tensor& unpack_saved(const AutogradContext* context, size_t slot) {
  RunningFunction& call = running_in(context);
  call.unpacked.resize(call.node->saved().size());
  return call.unpacked[slot] = call.node->saved_tensor(*call.pass, slot);
}

bool note_address_in_function(const TensorImpl& tensor, bool may_write) {
  if (running == nullptr) return false;
  if (running->pass != nullptr) {
    note_item_in_function(tensor);
    return true;
  }
  if (may_write) running->constants.erase(tensor.storage.get());
  // Unmarked writes are found by checksums, but only on the CPU, because comparing them would wait for a device.
  if (!may_write || !tensor.backend().device().is_cpu() || running->checksums.empty()) return true;
  if (!running->input_ranges) running->input_ranges.emplace(*running->inputs);
  running->input_ranges->for_each_candidate(tensor, [&](size_t i) {
    const TensorImpl& input = impl((*running->inputs)[i]);
    if (!running->checksums[i].defined() && may_overlap(input, tensor)) running->checksums[i] = checksum(input);
  });
  return true;
}

void note_item_in_function(const TensorImpl& tensor) {
  if (running == nullptr || running->has_left_tape || !is_floating(tensor.dtype)) return;
  if (running->pass != nullptr && !running->creates_graph) return;
  // Forward is not recorded, so there any float may depend on an input.
  const auto is_its_source = [&](const Tensor& saved) {
    return needs_gradient(saved) && may_overlap(impl(saved), tensor);
  };
  if (running->pass == nullptr || tensor.grad_fn || std::ranges::any_of(running->unpacked, is_its_source))
    running->has_left_tape = true;
}

void note_constant_in_function(const Tensor& tensor) {
  if (running == nullptr || running->checksums.empty()) return;
  // Drops the constants that nobody else holds, each time the map has grown by an eighth. That keeps the cost linear.
  if (running->constants.size() > running->constants_in_use + running->constants_in_use / 8) {
    std::erase_if(running->constants, [](const auto& entry) { return impl(entry.second).owners() == 1; });
    running->constants_in_use = running->constants.size();
  }
  running->constants.emplace(impl(tensor).storage.get(), tensor);
}

struct FunctionCall::Active {
  struct InForward {
    explicit InForward(RunningFunction& call) : in_forward(running, &call) {}
    Override<RunningFunction*> in_forward;
    Override<bool> no_recording{tape.recording, false};
    UserCodeFrame frame;
  };

  Active(const char* name, CallSite site) : call(name, site) {}

  void check_unmarked_writes();
  bool is_constant(const Tensor& saved);
  Ref<Node> make_node(const variable_list& results, BackwardFunction backward);

  OpCall call;
  std::vector<size_t> input_of_argument;
  std::unique_ptr<AutogradContext> context = FunctionState::make();
  variable_list inputs, constant_inputs, returned, dirty, non_differentiable;
  TensorFinder in_inputs{inputs}, in_constant_inputs{constant_inputs}, in_returned{returned}, in_dirty{dirty},
      in_non_differentiable{non_differentiable};
  std::vector<uint32_t> versions;  // of the inputs, before forward
  RunningFunction forward{.context = context.get(), .inputs = &inputs};
  std::optional<InForward> in_forward;
};

// Throws if forward wrote to an input without mark_dirty. A leaf or a constant that is not returned is exempt, since it
// has no grad_fn that the write could make wrong.
void FunctionCall::Active::check_unmarked_writes() {
  for (size_t i = 0; i < forward.checksums.size(); ++i) {
    if (!inputs[i].defined() || in_dirty.shares_storage(inputs[i])) continue;
    Storage& storage = *impl(inputs[i]).storage;
    if (forward.checksums[i].defined() && !has_checksum(impl(inputs[i]), forward.checksums[i])) storage.bump_version();
    if (storage.version() != versions[i] && (!inputs[i].is_leaf() || in_returned.contains(inputs[i])))
      fail("forward changed tensor argument {} in place; pass it to mark_dirty and return it, or change a clone()", i);
  }
}

// For a saved tensor that has no grad_fn and is no differentiable result: whether it is a true constant.
bool FunctionCall::Active::is_constant(const Tensor& saved) {
  if (!saved.defined() || !saved.is_floating_point() || in_inputs.contains(saved) ||
      in_non_differentiable.contains(saved))
    return true;
  const Storage& storage = *impl(saved).storage;
  return (forward.constants.contains(&storage) && storage.version() == 0) || in_constant_inputs.shares_storage(saved);
}

Ref<Node> FunctionCall::Active::make_node(const variable_list& results, BackwardFunction backward) {
  variable_list saved = FunctionState::take_saved(*context);
  const size_t listed_count = saved.size();
  FunctionState::take_tensors_in_data(*context, saved);
  // A saved tensor from outside that has a grad_fn becomes an input too, so that second derivatives can reach it.
  variable_list sources = inputs;
  TensorFinder in_sources(sources);
  std::ranges::remove_copy_if(inputs, std::back_inserter(constant_inputs), needs_gradient);
  std::vector<SavedRole> roles;
  for (const Tensor& tensor : saved) {
    const size_t output = in_returned.find(tensor);
    const bool is_result = output != kNotFound && (in_dirty.contains(tensor) || !in_inputs.contains(tensor));
    if (!is_result && needs_gradient(tensor) && !in_sources.contains(tensor)) sources.push_back(tensor);
    if (is_result && tensor.defined() && tensor.is_floating_point() && !in_non_differentiable.contains(tensor)) {
      roles.push_back(SavedRole::output(output));
    } else {
      roles.push_back(!is_result && needs_gradient(tensor) ? SavedRole::input(in_sources.find(tensor))
                                                           : SavedRole::constant());
    }
  }
  std::vector<Edge> edges;
  for (const Tensor& source : sources) edges.push_back(source.defined() ? edge_of(impl(source)) : Edge());

  Ref<FunctionNode> node = Node::make<FunctionNode>(*tape.origin, {sources.size(), saved.size(), results.size()});
  std::ranges::move(edges, node->inputs().begin());
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].defined()) set_result(*node, i, impl(results[i]));
  }
  for (size_t i = 0; i < saved.size(); ++i) {
    if (saved[i].defined()) node->save(i, impl(saved[i]), roles[i]);
    node->is_intermediate.push_back(roles[i].kind == SavedRole::Kind::Constant && !is_constant(saved[i]));
  }
  node->saves_intermediate_scalar = forward.has_left_tape && FunctionState::has_floats_in_data(*context);
  node->listed_count = listed_count;
  node->context = std::move(context);
  node->function = backward;
  node->input_of_argument = std::move(input_of_argument);
  node->input_count = inputs.size();
  return node;
}

FunctionCall::FunctionCall(const char* name, CallSite site) : active_(std::make_unique<Active>(name, site)) {}
FunctionCall::~FunctionCall() = default;

void FunctionCall::add(const Tensor* argument) {
  active_->input_of_argument.push_back(argument != nullptr ? active_->inputs.size() : kNotFound);
  if (argument != nullptr) active_->inputs.push_back(*argument);
}

AutogradContext* FunctionCall::begin_forward() {
  Active& call = *active_;
  call.call.name_operands(call.inputs);
  for (const Tensor& input : call.inputs) {
    expect_own_kernels(input.defined() ? &impl(input).backend() : nullptr);
    call.versions.push_back(input.defined() ? impl(input).storage->version() : 0);
  }
  if (records_any(call.inputs)) call.forward.checksums.resize(call.inputs.size());
  call.in_forward.emplace(call.forward);
  return call.context.get();
}

variable_list FunctionCall::finish(variable_list outputs, BackwardFunction backward) {
  Active& call = *active_;
  call.in_forward.reset();
  call.returned = std::move(outputs);
  call.dirty = FunctionState::take_dirty(*call.context);
  call.non_differentiable = FunctionState::take_non_differentiable(*call.context);
  const bool recorded = records_any(call.inputs) && !call.returned.empty();
  call.check_unmarked_writes();
  for (const Tensor& tensor : call.dirty) {
    if (!call.in_inputs.contains(tensor) || !call.in_returned.contains(tensor))
      fail("mark_dirty takes inputs that forward also returns");
    checked(tensor).storage->bump_version();
    check_write(tensor, recorded);
  }

  variable_list results;
  TensorFinder in_results(results);
  for (const Tensor& output : call.returned) {
    const bool keeps_handle = !output.defined() || (call.in_dirty.contains(output) && !in_results.contains(output));
    results.push_back(keeps_handle ? output : own_result(output, call.in_inputs, in_results));
  }
  if (!recorded) return results;

  const Ref<Node> node = call.make_node(results, backward);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].defined() || !results[i].is_floating_point()) continue;
    if (!call.in_non_differentiable.contains(call.returned[i])) {
      Edge edge{node, static_cast<uint32_t>(i)};
      call.in_dirty.contains(results[i]) ? record_update(results[i], std::move(edge))
                                         : set_grad_fn(impl(results[i]), std::move(edge));
    } else if (needs_gradient(results[i])) {
      record_write(results[i], {});
    }
  }
  return results;
}

const char* type_name_in(const char* signature) {
  std::string_view name = signature;
  constexpr std::string_view kMarker = "Type = ";
  if (const size_t start = name.find(kMarker); start != std::string_view::npos) {
    name = name.substr(start + kMarker.size(), name.size() - start - kMarker.size() - 1);
  }
  // Namespaces would only crowd the report.
  const size_t qualifier = name.rfind("::", name.find('<'));
  if (qualifier != std::string_view::npos) name.remove_prefix(qualifier + 2);
  return strndup(name.data(), name.size());
}

}  // namespace detail

using namespace detail;

variable_list AutogradContext::get_saved_variables(CallSite site) const {
  const Frame frame("get_saved_variables", site);
  const RunningFunction& call = running_in(this);
  if (call.pass == nullptr) fail("call it in backward, not in forward");
  variable_list tensors;
  for (size_t slot = 0; slot < call.node->listed_count; ++slot) tensors.push_back(unpack_saved(this, slot));
  return tensors;
}

bool AutogradContext::needs_input_grad(size_t index, CallSite site) const {
  const Frame frame("needs_input_grad", site);
  const RunningFunction& call = running_in(this);
  const size_t count = call.pass != nullptr ? call.node->input_count : call.inputs->size();
  if (index >= count) fail("index {} is out of range for {} tensor arguments", index, count);
  return call.pass != nullptr ? call.pass->needs(index) : needs_gradient((*call.inputs)[index]);
}

void AutogradContext::add_cost(int64_t flops, int64_t bytes, CallSite site) const {
  const Frame frame("add_cost", site);
  running_in(this);
  if (flops < 0 || bytes < 0) fail("the counts must not be negative, got {} FLOPs and {} bytes", flops, bytes);
  count_work(flops, bytes);
  note_cost_model(CostModel::Declared);
}

}  // namespace tapewatch
