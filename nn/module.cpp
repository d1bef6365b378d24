// Module's methods, nn::clone and Sequential.
#include "tapewatch/module.h"

#include <unordered_map>
#include <unordered_set>

#include "autograd/leaf.h"
#include "core/backend/raw.h"
#include "io/formats.h"
#include "nn/module_tree.h"
#include "nn/state_loader.h"

namespace tapewatch {

using namespace detail;

namespace {

// The full scope name of the innermost module that is running. Inner modules open only the rest of their names.
constinit thread_local const std::string* open_module = nullptr;

// The parameters or the buffers of a module. A tied tensor appears once, under its first name.
nn::NamedTensors distinct(const nn::Module& module, bool parameters) {
  const ModuleTree tree(module);
  if (parameters) tree.mark_listed();
  nn::NamedTensors found;
  std::unordered_set<const TensorImpl*> seen;
  for (const ModuleTree::Entry& entry : tree.entries()) {
    if (entry.is_parameter == parameters && seen.insert(&impl(*entry.tensor)).second)
      found.emplace_back(entry.name, *entry.tensor);
  }
  return found;
}

std::vector<Tensor> without_names(const nn::NamedTensors& named) {
  std::vector<Tensor> tensors;
  tensors.reserve(named.size());
  for (const auto& [name, tensor] : named) tensors.push_back(tensor);
  return tensors;
}

// Converts a module's tensors and their gradients in place. `convert` returns an undefined tensor to leave one as it
// is. All are converted before any is replaced, so a failure changes nothing.
template <class Convert>
void convert_tensors(nn::Module& module, const Convert& convert) {
  const ModuleTree tree(module);
  std::unordered_set<const TensorImpl*> seen;
  std::vector<std::pair<TensorImpl*, Tensor>> converted;
  for (const ModuleTree::Entry& entry : tree.entries()) {
    // A buffer may hold the result of an op. Detach it, so that the op's graph is not changed.
    if (!entry.tensor->is_leaf()) *entry.tensor = entry.tensor->detach();
    TensorImpl& old = impl(*entry.tensor);
    const Tensor fresh = seen.insert(&old).second ? convert(old) : Tensor();
    if (!fresh.defined()) continue;
    converted.emplace_back(&old, fresh);
    if (old.grad_holder) inherit_gradient(fresh, *entry.tensor);
  }
  for (const auto& [old, fresh] : converted) convert_in_place(*old, impl(fresh));
}

}  // namespace

void detail::unshare_tensors(nn::Module& copy, const nn::Module& original, CallSite site) {
  const Frame frame("clone", site);
  const ModuleTree theirs(original), ours(copy);
  std::unordered_set<const Tensor*> members;
  for (const ModuleTree::Entry& entry : theirs.entries_with_repeats()) members.insert(entry.tensor);
  std::unordered_map<const TensorImpl*, Tensor> clones;  // so that tied tensors stay tied
  std::vector<Tensor> chosen;
  for (const ModuleTree::Entry& entry : ours.entries_with_repeats()) {
    if (members.contains(entry.tensor) && entry.is_captured)
      fail("a function has captured {}, so the copy has none of its own; put it into an nn::Layer",
           quoted_name(entry.name));
    if (members.contains(entry.tensor))
      fail("{} is held by pointer or reference, so the copy has none of its own; hold it by value",
           quoted_name(entry.name));
    Tensor& own = clones[&impl(*entry.tensor)];
    if (!own.defined()) own = raw::clone(impl(*entry.tensor));
    if (entry.is_parameter) own.requires_grad_(entry.tensor->requires_grad());
    chosen.push_back(own);
  }
  for (size_t i = 0; i < chosen.size(); ++i) *ours.entries_with_repeats()[i].tensor = chosen[i];
}

ModuleScope::ModuleScope(const std::string& path, const char* otherwise) : outer_(open_module) {
  std::string_view name = path;
  if (outer_ != nullptr && name.starts_with(*outer_) && (name.size() == outer_->size() || name[outer_->size()] == '/'))
    name.remove_prefix(std::min(outer_->size() + 1, name.size()));
  if (path.empty() && otherwise != nullptr) name = otherwise;
  if (!name.empty()) scope_.emplace(name);
  if (!path.empty()) open_module = &path;
}

ModuleScope::~ModuleScope() { open_module = outer_; }

namespace nn {

std::vector<Tensor> Module::parameters(CallSite site) const { return without_names(named_parameters(site)); }
std::vector<Tensor> Module::buffers(CallSite site) const { return without_names(named_buffers(site)); }

NamedTensors Module::named_parameters(CallSite site) const {
  const Frame frame("parameters", site);
  return distinct(*this, true);
}

NamedTensors Module::named_buffers(CallSite site) const {
  const Frame frame("buffers", site);
  return distinct(*this, false);
}

StateDict Module::state_dict(CallSite site) const {
  const Frame frame("state_dict", site);
  const ModuleTree tree(*this);
  tree.mark_listed();
  StateDict state;
  for (const ModuleTree::Entry& entry : tree.entries()) state[entry.name] = entry.tensor->detach();
  return state;
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the values
LoadResult Module::load_state_dict(const StateDict& state, bool strict, CallSite site) {
  const Frame frame("load_state_dict", site);
  StateLoader loader(state);
  loader.add(*this);
  return loader.commit("the state does not fit the module", strict);
}

void Module::train(bool on, CallSite site) {
  const Frame frame("train", site);
  ModuleTree(*this).set_training(on);
}

void Module::to(Device device, CallSite site) {
  const Frame frame("to", site);
  Backend& backend = backend_for(device);
  convert_tensors(*this, [&](const TensorImpl& tensor) {
    return &tensor.backend() == &backend ? Tensor() : raw::converted(tensor, backend, tensor.dtype);
  });
}

void Module::to(ScalarType dtype, CallSite site) {
  const Frame frame("to", site);
  if (!is_floating(dtype)) fail("a module's dtype must be floating-point, got {}", dtype);
  convert_tensors(*this, [&](const TensorImpl& tensor) {
    return tensor.dtype == dtype || !is_floating(tensor.dtype) ? Tensor()
                                                               : raw::converted(tensor, tensor.backend(), dtype);
  });
}

void Module::zero_grad(bool set_to_none, CallSite site) const {
  const OpCall call("zero_grad", site);
  for (const Tensor& parameter : parameters()) clear_grad(parameter, set_to_none);
}

void Module::requires_grad_(bool required, CallSite site) const {
  for (const Tensor& parameter : parameters(site)) parameter.requires_grad_(required, site);
}

Tensor Layer::forward(const Tensor& x, CallSite site) const {
  const OwnScope scope(*this, kind_);
  return compute(x, site);
}

void Sequential::list(Members& members) {
  for (size_t index = 0; index < layers_.size(); ++index) members.module(std::to_string(index), *layers_[index].layer);
}

void Sequential::name_last() { ModuleTree::name(*layers_.back().layer, *this, std::to_string(layers_.size() - 1)); }

Tensor Sequential::compute(const Tensor& x, CallSite site) const {
  Tensor result = x;
  for (const Held& held : layers_) result = held.layer->forward(result, site);
  return result;
}

void Sequential::fail_at(size_t index, CallSite site) const {
  const Frame frame("at", site);
  if (index >= size()) fail("index {} is out of range for {} layers", index, size());
  fail("layer {} is of another type", index);
}

}  // namespace nn
}  // namespace tapewatch
