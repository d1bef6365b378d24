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
  const Frame frame("options", site);
  if (!options_) fail("the group has no options");
  return *options_;
}

OptimizerOptions& OptimizerParamGroup::options(CallSite site) {
  std::as_const(*this).options(site);
  return *options_;
}

Tensor& Optimizer::State::buffer(const std::string& name, const Tensor& parameter, double initial) {
  Tensor& found = tensors[name];
  if (!found.defined()) found = parameter.new_full(parameter.sizes(), initial, parameter.dtype());
  if (found.sizes() != parameter.sizes())
    fail(R"(the state "{}" has shape {}, and its parameter {})", printable(name), found.sizes(), parameter.sizes());
  return found;
}

Optimizer::Optimizer(const std::vector<OptimizerParamGroup>& groups, const OptimizerOptions& defaults,
                     const std::string& name, std::vector<std::string> buffers, CallSite site)
    : name_(interned_name(name.c_str())), buffers_(std::move(buffers)), defaults_(defaults.clone()) {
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
  complete_options(added.options(), *defaults_, groups_.size());
  std::set<const void*> seen;
  for (const Tensor& parameter : added.params()) {
    const size_t index = parameters_.size() + seen.size();
    if (!parameter.defined()) fail("parameter {} is undefined", index);
    if (!parameter.is_floating_point()) fail("parameter {} must be floating-point, got {}", index, parameter.dtype());
    if (!parameter.is_leaf())
      fail("parameter {} is the result of an op and would get no grad(); call requires_grad_() last", index);
    if (known_.contains(&impl(parameter)) || !seen.insert(&impl(parameter)).second)
      fail("parameter {} is in the list twice", index);
  }
  for (const Tensor& parameter : added.params()) {
    train_unless_frozen(parameter);
    LeafNode& leaf = grad_node_of(impl(parameter));
    leaf.mark_used();
    leaf.is_listed = true;
    parameters_.push_back(parameter);
  }
  known_.merge(seen);
  states_.resize(parameters_.size());
  groups_.push_back(std::move(added));
}

void Optimizer::check_groups() const {
  size_t index = 0;
  bool is_same = true;
  for (const OptimizerParamGroup& group : groups_) {
    complete_options(const_cast<OptimizerOptions&>(group.options()), *defaults_, &group - groups_.data());
    for (const Tensor& parameter : group.params())
      is_same = is_same && index < parameters_.size() && parameter.is_same(parameters_[index++]);
  }
  if (!is_same || index != parameters_.size())
    fail("param_groups() may only be used to change options; add groups with add_param_group()");
}

void Optimizer::set_lr(double lr, CallSite site) {
  const Frame frame("set_lr", site);
  SGDOptions rate(lr);
  check_options(rate);
  for (OptimizerParamGroup& group : groups_) group.options().set_lr(lr);
}

void Optimizer::prepare_step() {
  check_groups();
  for (size_t i = 0; i < parameters_.size(); ++i) check_gradient(parameters_[i], i);
  // A module's to() may have converted a parameter.
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const TensorImpl& parameter = impl(parameters_[i]);
    for (auto& [name, tensor] : states_[i].tensors) {
      if (!tensor.defined()) continue;
      const bool follows = tensor.is_floating_point() && (tensor.dim() > 0 || parameter.rank() == 0);
      const ScalarType dtype = follows ? parameter.dtype : tensor.dtype();
      if (tensor.dtype() != dtype || &impl(tensor).backend() != &parameter.backend())
        tensor = raw::converted(impl(tensor), parameter.backend(), dtype);
    }
  }
}

Tensor Optimizer::update_each(const LossClosure& closure, const Update& update) {
  const AutoGradMode recording(true);
  Tensor loss = closure ? closure() : Tensor();
  const OpCall call(name_, closure.where);
  const NoGradGuard no_recording;
  prepare_step();  // before any update, so that a refused step changes no parameter
  auto state = states_.begin();
  for (const OptimizerParamGroup& group : groups_) {
    for (const Tensor& parameter : group.params()) {
      if (parameter.grad().defined()) {
        ++state->steps;
        update(parameter, group.options(), *state);
      }
      ++state;
    }
  }
  return loss;
}

void Optimizer::zero_grad(bool set_to_none, CallSite site) {
  const OpCall call("zero_grad", site);
  for (const Tensor& parameter : parameters_) clear_grad(parameter, set_to_none);
}

}  // namespace tapewatch::optim
