// Optimizer::state_dict and load_state_dict.
#include <fmt/format.h>

#include <algorithm>
#include <typeinfo>

#include "core/backend/raw.h"
#include "nn/options.h"
#include "nn/state_loader.h"

namespace tapewatch::optim {

using namespace detail;

namespace {

std::string state_key(size_t parameter, std::string_view name) { return fmt::format("state.{}.{}", parameter, name); }
std::string group_key(size_t group, const char* name) { return fmt::format("param_groups.{}.{}", group, name); }

// Adam and AdamW have the same state, so this key tells them apart.
std::string kind_key(const char* optimizer) { return fmt::format("kind.{}", optimizer); }

}  // namespace

std::optional<std::vector<int64_t>> Optimizer::shape_of(const std::string& name, const Tensor& parameter) const {
  return std::ranges::count(buffers_, name) > 0 ? std::optional(parameter.sizes().vec()) : std::nullopt;
}

Optimizer::State Optimizer::loaded_state(StateLoader& loader, size_t index) const {
  const Tensor& parameter = parameters_[index];
  State state;
  state.steps = loader.take_scalar(state_key(index, "step"), kInt64).value_or(0).toLong();
  if (state.steps < 0 || state.steps == INT64_MAX) loader.add_mismatch(state_key(index, "step"), "is out of range");
  const int64_t count = loader.take_scalar(state_key(index, "arrays"), kInt64).value_or(0).toLong();
  StateDict found = loader.starting_with(state_key(index, ""));
  found.erase("step"), found.erase("arrays");
  // If there are too few, the buffers that are not there get reported as missing.
  for (const std::string& name : buffers_) {
    if (std::ssize(found) < count && shape_of(name, parameter)) found.try_emplace(name);
  }
  if (std::ssize(found) != count)
    loader.add_mismatch(state_key(index, "arrays"), fmt::format("is {}, but there are {}", count, found.size()));
  for (const auto& [name, given] : found) {
    const auto shape = shape_of(name, parameter);
    const Tensor values = shape ? loader.take(state_key(index, name), compute_type(parameter.dtype()), *shape)
                                : loader.take(state_key(index, name), given.dtype(), given.sizes());
    if (values.defined()) state.tensors[name] = raw::converted(impl(values), impl(parameter).backend(), values.dtype());
  }
  return state;
}

StateDict Optimizer::state_dict(CallSite site) const {
  const Frame frame("state_dict", site);
  check_groups();
  StateDict state = {{kind_key(name_), scalar_as_tensor(true)}};
  for (size_t group = 0; group < param_groups_.size(); ++group) {
    const std::unique_ptr<OptimizerOptions> options = param_groups_[group].options().clone();
    state[group_key(group, "lr")] = scalar_as_tensor(options->get_lr());
    for (const OptionEntry& entry : options->list())
      state[group_key(group, entry.name)] = scalar_as_tensor(value_of(entry));
    state[group_key(group, "size")] = scalar_as_tensor(param_groups_[group].params().size());
  }
  const State unused;
  for (size_t index = 0; index < parameters_.size(); ++index) {
    const auto found = state_.find(&impl(parameters_[index]));
    const State& own = found != state_.end() && found->second ? *found->second : unused;
    if (typeid(own) != typeid(State))
      fail("the members of a derived state cannot be saved; keep them in its `tensors`");
    int64_t count = 0;  // saved because some buffers exist only once their option has been used
    for (const auto& [name, tensor] : own.tensors) {
      if (name == "step" || name == "arrays") fail(R"(a tensor of the state must not be named "{}")", name);
      if (tensor.defined()) state[state_key(index, name)] = tensor, ++count;
    }
    state[state_key(index, "step")] = scalar_as_tensor(own.steps);
    state[state_key(index, "arrays")] = scalar_as_tensor(count);
  }
  return state;
}

void Optimizer::prepare_loading(StateLoader& loader) {
  check_groups();
  loader.take_scalar(kind_key(name_), kBool);
  std::vector<OptimizerParamGroup> loaded = param_groups_;
  for (size_t group = 0; group < param_groups_.size(); ++group) {
    OptimizerOptions& options = loaded[group].options();
    const auto take = [&](const char* name, double otherwise) {
      return loader.take_scalar(group_key(group, name), kFloat64).value_or(otherwise).toDouble();
    };
    options.set_lr(take("lr", options.get_lr()));
    for (const OptionEntry& entry : options.list()) {
      if (entry.name != std::string_view("lr")) assign(entry, take(entry.name, value_of(entry)));
    }
    const auto size = loader.take_scalar(group_key(group, "size"), kInt64);
    if (size && size->toLong() != std::ssize(param_groups_[group].params()))
      loader.add_mismatch(group_key(group, "size"),
                          fmt::format("is {}, not {}", size->toLong(), param_groups_[group].params().size()));
    check_options(options);
  }

  std::vector<State> states(parameters_.size());
  for (size_t index = 0; index < states.size(); ++index) states[index] = loaded_state(loader, index);
  // The options are changed in place, because the user may hold references to them.
  loader.on_commit([this, loaded = std::move(loaded), states = std::move(states)]() mutable {
    for (size_t group = 0; group < param_groups_.size(); ++group) {
      const std::vector<OptionEntry> to = param_groups_[group].options().list(), from = loaded[group].options().list();
      param_groups_[group].options().set_lr(loaded[group].options().get_lr());
      for (size_t i = 0; i < to.size(); ++i) assign(to[i], value_of(from[i]));
    }
    state_.clear();
    for (size_t i = 0; i < states.size(); ++i) {
      if (states[i].steps > 0 || !states[i].tensors.empty()) state_of(parameters_[i]) = states[i];
    }
  });
}

void Optimizer::load_state_dict(const StateDict& state, CallSite site) {
  const Frame frame("load_state_dict", site);
  StateLoader loader(state);
  loader.add(*this);
  loader.commit("the state does not fit the optimizer");
}

}  // namespace tapewatch::optim
