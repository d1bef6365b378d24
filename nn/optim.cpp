// The base class of the optimizers: parameter groups, their checks, and the step.
#include "tapewatch/optim.h"

#include <algorithm>

#include "autograd/leaf.h"
#include "autograd/views.h"
#include "core/backend/raw.h"
#include "nn/settings.h"

namespace tapewatch::optim {

using namespace detail;

namespace {

OptimizerSettings checked_settings(const OptimizerParamGroup& group, const OptimizerOptions& defaults, size_t index) {
  const OptimizerSettings settings = OptimizerSettings::of(group.options(), defaults);
  if (settings.kind != OptimizerSettings::of(defaults).kind)
    fail("group {} has the options of another optimizer", index);
  settings.check();
  return settings;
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

void optimizer_step(const Tensor& parameter, const OptimizerSettings& settings, int64_t step,
                    std::span<Tensor> states) {
  const TensorImpl &target = impl(parameter), &given = impl(parameter.grad());
  const int arrays = static_cast<int>(settings.rule());
  OptimizerStepCall call{
      settings.rule(), target.dtype, target.numel, {}, {}, {}, settings.constants(step, !states[0].defined())};
  for (int i = 0; i < arrays; ++i) {
    if (!states[i].defined()) states[i] = raw::full(target.backend(), target.dtype, target.sizes(), 0);
    // A module's to() may have converted the parameter.
    if (impl(states[i]).dtype != target.dtype || &impl(states[i]).backend() != &target.backend())
      states[i] = raw::converted(impl(states[i]), target.backend(), target.dtype);
    call.states[i] = buffer_of(states[i]);
  }
  if (target.numel == 0) return;
  const Tensor values = raw::contiguous(parameter);
  const Tensor gradient = given.contiguous && !may_overlap(given, target) ? parameter.grad() : raw::clone(given);
  call.parameter = buffer_of(values);
  call.gradient = buffer_of(gradient);
  launch(target.backend(), call);
  if (!target.contiguous) raw::copy(target, impl(values));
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

Optimizer::Optimizer(const char* name, const std::vector<OptimizerParamGroup>& groups, const OptimizerOptions& defaults,
                     CallSite site)
    : name_(name), defaults_(defaults.clone()) {
  const Frame frame(name, site);
  OptimizerSettings::of(defaults).check();
  for (const OptimizerParamGroup& group : groups) add_param_group(group);
}

void Optimizer::add_param_group(const OptimizerParamGroup& group, CallSite site) {
  const Frame frame("add_param_group", site);
  OptimizerParamGroup added = group;
  if (!added.has_options()) added.set_options(defaults_->clone());
  checked_settings(added, *defaults_, groups_.size()).assign_to(added.options());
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
    checked_settings(group, *defaults_, &group - groups_.data());
    for (const Tensor& parameter : group.params())
      is_same = is_same && index < parameters_.size() && parameter.is_same(parameters_[index++]);
  }
  if (!is_same || index != parameters_.size())
    fail("param_groups() may only be used to change options; add groups with add_param_group()");
}

void Optimizer::set_lr(double lr, CallSite site) {
  const Frame frame("set_lr", site);
  OptimizerSettings{.lr = lr}.check();
  for (OptimizerParamGroup& group : groups_) group.options().set_lr(lr);
}

void Optimizer::step(CallSite site) {
  const OpCall call(name_, site);
  const Override no_recording(tape.recording, false);
  // Check every parameter first, so that a refused step changes none.
  check_groups();
  for (size_t i = 0; i < parameters_.size(); ++i) check_gradient(parameters_[i], i);
  auto state = states_.begin();
  for (const OptimizerParamGroup& group : groups_) {
    const OptimizerSettings settings = OptimizerSettings::of(group.options(), *defaults_);
    for (const Tensor& parameter : group.params()) {
      if (parameter.grad().defined()) {
        overwrite(parameter, [&] { optimizer_step(parameter, settings, state->steps + 1, state->arrays); });
        ++state->steps;
      }
      ++state;
    }
  }
}

void Optimizer::zero_grad(bool set_to_none, CallSite site) {
  const OpCall call("zero_grad", site);
  for (const Tensor& parameter : parameters_) clear_grad(parameter, set_to_none);
}

}  // namespace tapewatch::optim
