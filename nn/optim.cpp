// The base class of the optimizers: parameter groups, their checks, and the loop of a step.
#include "tapewatch/optim.h"

#include <algorithm>
#include <typeinfo>

#include "autograd/leaf.h"
#include "autograd/views.h"
#include "core/backend/raw.h"
#include "nn/options.h"
#include "tapewatch/autograd.h"

namespace tapewatch::optim {

using namespace detail;

namespace {

void complete_options(OptimizerOptions& options, OptimizerOptions& defaults, size_t group) {
  if (typeid(options) != typeid(defaults)) fail("group {} has the options of another optimizer", group);
  inherit_options(options, defaults);
  check_options(options);
}

const OptimizerOptions& checked_defaults(const std::unique_ptr<OptimizerOptions>& defaults, CallSite site) {
  const Frame frame("Optimizer", site);
  if (!defaults) fail("the default options are a null pointer");
  return *defaults;
}

void check_gradient(const Tensor& parameter, size_t index) {
  const Tensor& gradient = parameter.grad();
  if (!gradient.defined()) return;
  check_write(parameter, false);
  check_same_device(impl(parameter), impl(gradient));
  if (gradient.sizes() != parameter.sizes() || gradient.dtype() != parameter.dtype()) {
    fail("parameter {} is {} {}, but its grad() is {} {}", index, parameter.dtype(), parameter.sizes(),
         gradient.dtype(), gradient.sizes());
  }
}

}  // namespace

const OptimizerOptions& OptimizerParamGroup::options(CallSite site) const {
  const bool is_for_user = is_called_by_user();
  const Frame frame("options", site);
  if (!options_) fail("the group has no options");
  if (is_for_user) note_unrepeatable(kOptionsInStep);
  return *options_;
}

OptimizerOptions& OptimizerParamGroup::options(CallSite site) {
  std::as_const(*this).options(site);
  return *options_;
}

void OptimizerOptions::refuse_lr() { fail("the options have no lr(value), and do not override set_lr()"); }

Tensor& OptimizerParamState::entry(const char* name) { return tensors[name]; }

Tensor& OptimizerParamState::buffer(const std::string& name, const Tensor& parameter, double initial) {
  Tensor& found = tensors[name];
  if (!found.defined()) found = parameter.new_full(parameter.sizes(), initial, compute_type(parameter.dtype()));
  if (found.sizes() != parameter.sizes())
    fail(R"(the state "{}" has shape {}, and its parameter {})", printable(name), found.sizes(), parameter.sizes());
  return found;
}

Optimizer::Optimizer(const std::vector<OptimizerParamGroup>& groups, const OptimizerOptions& defaults,
                     const std::string& name, std::vector<std::string> buffers, CallSite site)
    : defaults_(defaults.clone()), name_(interned_name(name.c_str())), buffers_(std::move(buffers)) {
  const Frame frame(name_, site);
  check_options(*defaults_);
  for (const OptimizerParamGroup& group : groups) add_param_group(group);
}

Optimizer::Optimizer(const std::vector<OptimizerParamGroup>& groups, const std::unique_ptr<OptimizerOptions>& defaults,
                     CallSite site)
    : Optimizer(groups, checked_defaults(defaults, site), "Optimizer", {}, site) {}

void Optimizer::add_param_group(const OptimizerParamGroup& group, CallSite site) {
  const Frame frame("add_param_group", site);
  OptimizerParamGroup added = group;
  if (!added.has_options()) added.set_options(defaults_->clone());
  complete_options(added.options(), *defaults_, param_groups_.size());
  // The user may have taken a known parameter out of its old group.
  if (std::ranges::any_of(added.params(),
                          [&](const Tensor& each) { return known_.contains(each.unsafeGetTensorImpl()); }))
    check_groups();
  enrol(added.params());
  param_groups_.push_back(std::move(added));
}

void Optimizer::enrol(const std::vector<Tensor>& parameters) const {
  std::set<const void*> seen;
  for (const Tensor& parameter : parameters) {
    const size_t index = parameters_.size() + seen.size();
    if (!parameter.defined()) fail("parameter {} is undefined", index);
    if (!parameter.is_floating_point()) fail("parameter {} must be floating-point, got {}", index, parameter.dtype());
    if (!parameter.is_leaf())
      fail("parameter {} is the result of an op and would get no grad(); call requires_grad_() last", index);
    if (known_.contains(&impl(parameter)) || !seen.insert(&impl(parameter)).second)
      fail("parameter {} is in the list twice", index);
  }
  for (const Tensor& parameter : parameters) {
    train_unless_frozen(parameter);
    LeafNode& leaf = grad_node_of(impl(parameter));
    leaf.mark_used();
    leaf.is_listed = true;
    parameters_.push_back(parameter);
  }
  known_.merge(seen);
}

void Optimizer::check_groups() const {
  size_t index = 0;
  bool is_same = true;
  for (const OptimizerParamGroup& group : param_groups_) {
    complete_options(const_cast<OptimizerOptions&>(group.options()), *defaults_, &group - param_groups_.data());
    for (const Tensor& parameter : group.params())
      is_same = is_same && index < parameters_.size() && parameter.is_same(parameters_[index++]);
  }
  if (is_same && index == parameters_.size()) return;
  std::vector<Tensor> current;
  for (const OptimizerParamGroup& group : param_groups_)
    current.insert(current.end(), group.params().begin(), group.params().end());
  // A later tensor could get the address of one that has left, and with it its state.
  for (const Tensor& parameter : current) known_.erase(parameter.unsafeGetTensorImpl());
  std::erase_if(state_, [&](const auto& entry) { return known_.contains(entry.first); });
  known_.clear();
  parameters_.clear();
  enrol(current);
}

const std::vector<Tensor>& Optimizer::parameters(CallSite site) const {
  const Frame frame("parameters", site);
  check_groups();
  return parameters_;
}

Optimizer::State& Optimizer::state_of(const Tensor& parameter) {
  std::unique_ptr<State>& state = state_[parameter.unsafeGetTensorImpl()];
  if (!state) state = std::make_unique<State>();
  return *state;
}

void Optimizer::set_lr(double lr, CallSite site) {
  const Frame frame("set_lr", site);
  note_unrepeatable(kOptionsInStep);
  check_option("lr", lr);
  for (OptimizerParamGroup& group : param_groups_) group.options().set_lr(lr);
}

void Optimizer::prepare_step() {
  check_groups();
  for (size_t i = 0; i < parameters_.size(); ++i) check_gradient(parameters_[i], i);
  // A module's to() may have converted a parameter, and the user may have replaced a state.
  for (const Tensor& handle : parameters_) {
    const TensorImpl& parameter = impl(handle);
    const auto found = state_.find(&impl(handle));
    if (found == state_.end() || !found->second) continue;
    for (auto& [name, tensor] : found->second->tensors) {
      if (!tensor.defined()) continue;
      const bool follows = tensor.is_floating_point() && (tensor.dim() > 0 || parameter.rank() == 0);
      const ScalarType dtype = follows ? compute_type(parameter.dtype) : tensor.dtype();
      if (tensor.dtype() != dtype || !tensor.is_contiguous() || &impl(tensor).backend() != &parameter.backend())
        tensor = raw::converted(impl(tensor), parameter.backend(), dtype);
    }
  }
}

Tensor Optimizer::update_each(const LossClosure& closure, const Update& update) {
  return update_each(closure, update, nullptr);
}

Tensor Optimizer::update_each(const LossClosure& closure, const Update& update, const std::function<void()>& finish) {
  const AutoGradMode recording(true);
  Tensor loss = closure ? closure() : Tensor();
  const OpCall call(name_, closure.where);
  const NoGradGuard no_recording;
  const Override no_autocast(tape.autocast, nullptr);
  prepare_step();  // before any update, so that a refused step changes no parameter
  if (is_recorded()) record_step(finish != nullptr);
  try {
    for (const OptimizerParamGroup& group : param_groups_) {
      for (const Tensor& parameter : group.params()) {
        if (!parameter.grad().defined()) continue;
        State& state = state_of(parameter);
        ++state.steps;
        update(parameter, group.options(), state);
      }
    }
  } catch (...) {
    if (finish) finish();  // the earlier parameters have counted this step
    throw;
  }
  if (finish) finish();
  return loss;
}

void Optimizer::zero_grad(bool set_to_none, CallSite site) {
  const OpCall call("zero_grad", site);
  for (const OptimizerParamGroup& group : param_groups_) {
    for (const Tensor& parameter : group.params()) {
      if (parameter.defined()) clear_grad(parameter, set_to_none);
    }
  }
}

}  // namespace tapewatch::optim
