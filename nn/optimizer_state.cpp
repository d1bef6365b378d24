// Optimizer::state_dict and load_state_dict.
#include <fmt/format.h>

#include <algorithm>

#include "core/backend/raw.h"
#include "nn/settings.h"
#include "nn/state_loader.h"

namespace tapewatch::optim {

using namespace detail;

namespace {

std::string state_key(size_t parameter, const char* name) { return fmt::format("state.{}.{}", parameter, name); }
std::string group_key(size_t group, const char* name) { return fmt::format("param_groups.{}.{}", group, name); }

// Adam and AdamW have the same state, so this key tells them apart.
std::string kind_key(const char* optimizer) { return fmt::format("kind.{}", optimizer); }

}  // namespace

StateDict Optimizer::state_dict(CallSite site) const {
  const Frame frame("state_dict", site);
  check_groups();
  const auto scalar_tensor = [](Scalar value) { return raw::full(host_backend(), value.type(), {}, value); };
  StateDict state = {{kind_key(name_), scalar_tensor(true)}};
  for (size_t group = 0; group < groups_.size(); ++group) {
    const OptimizerSettings settings = OptimizerSettings::of(groups_[group].options(), *defaults_);
    for (const auto& [name, member] : settings.members())
      state[group_key(group, name)] = scalar_tensor(settings.*member);
    state[group_key(group, "size")] = scalar_tensor(groups_[group].params().size());
  }
  const std::vector<const char*> names = OptimizerSettings::of(*defaults_).state_names();
  for (size_t index = 0; index < states_.size(); ++index) {
    state[state_key(index, "step")] = scalar_tensor(states_[index].steps);
    // The count is saved because momentum and AMSGrad buffers exist only once those options have been used.
    state[state_key(index, "arrays")] = scalar_tensor(std::ranges::count_if(states_[index].arrays, &Tensor::defined));
    for (size_t array = 0; array < names.size(); ++array) {
      if (states_[index].arrays[array].defined()) state[state_key(index, names[array])] = states_[index].arrays[array];
    }
  }
  return state;
}

void Optimizer::prepare_loading(StateLoader& loader) {
  check_groups();
  loader.take_scalar(kind_key(name_), kBool);
  std::vector<OptimizerSettings> settings(groups_.size(), OptimizerSettings::of(*defaults_));
  for (size_t group = 0; group < groups_.size(); ++group) {
    for (const auto& [name, member] : settings[group].members()) {
      if (const auto value = loader.take_scalar(group_key(group, name), kFloat64))
        settings[group].*member = value->toDouble();
    }
    const auto size = loader.take_scalar(group_key(group, "size"), kInt64);
    if (size && size->toLong() != std::ssize(groups_[group].params()))
      loader.add_mismatch(group_key(group, "size"),
                          fmt::format("is {}, not {}", size->toLong(), groups_[group].params().size()));
    settings[group].check();
  }

  const std::vector<const char*> names = OptimizerSettings::of(*defaults_).state_names();
  std::vector<State> states(states_.size());
  for (size_t index = 0; index < states.size(); ++index) {
    State& state = states[index];
    state.steps = loader.take_scalar(state_key(index, "step"), kInt64).value_or(0).toLong();
    if (state.steps < 0 || state.steps == INT64_MAX) loader.add_mismatch(state_key(index, "step"), "is out of range");
    const int64_t arrays = loader.take_scalar(state_key(index, "arrays"), kInt64).value_or(0).toLong();
    for (int64_t array = 0; array < std::min<int64_t>(arrays, std::ssize(names)); ++array) {
      const TensorImpl& parameter = impl(parameters_[index]);
      const Tensor values = loader.take(state_key(index, names[array]), parameter.dtype, parameter.sizes());
      if (values.defined()) state.arrays[array] = raw::converted(impl(values), parameter.backend(), parameter.dtype);
    }
  }
  loader.on_commit([this, settings = std::move(settings), states = std::move(states)] {
    for (size_t group = 0; group < groups_.size(); ++group) settings[group].assign_to(groups_[group].options());
    std::ranges::copy(states, states_.begin());
  });
}

void Optimizer::load_state_dict(const StateDict& state, CallSite site) {
  const Frame frame("load_state_dict", site);
  StateLoader loader(state);
  loader.add(*this);
  loader.commit("the state does not fit the optimizer");
}

}  // namespace tapewatch::optim
