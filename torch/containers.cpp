// AnyModule and the containers.
#include "torch/nn/containers.h"

#include "torch/support.h"

namespace torch::nn {

using namespace torch::detail;

void AnyValue::refuse_type(const std::type_info& wanted, CallSite site) const {
  refuse(str("a module's argument or result is a ", name_of_type(type_info()), ", and not a ", name_of_type(wanted)),
         site);
}

std::shared_ptr<Module> AnyModule::ptr(CallSite site) const {
  if (is_empty()) refuse("the AnyModule is empty", site);
  return module_;
}

AnyValue AnyModule::call(std::span<AnyValue> values, CallSite site) const {
  const tapewatch::detail::ModuleScope scope(scope_of(*ptr(site)), nullptr);
  return forward_(*module_, values, site);
}

AnyModule AnyModule::clone(const optional<Device>& device) const {
  AnyModule copy = *this;
  if (module_) copy.module_ = module_->clone(device);
  return copy;
}

SequentialImpl::SequentialImpl(std::initializer_list<NamedAnyModule> modules) {
  for (const NamedAnyModule& named : modules) push_back(named.name, named.module);
}

SequentialImpl::SequentialImpl(const OrderedDict<std::string, AnyModule>& modules) {
  for (const auto& named : modules) push_back(named.key(), named.value());
}

AnyValue SequentialImpl::call(std::span<AnyValue> values, CallSite site) const {
  if (is_empty()) refuse("cannot call forward() on an empty Sequential", site);
  AnyValue result = modules_[0].call(values, site);
  for (size_t i = 1; i < size(); ++i) result = modules_[i].call({&result, 1}, site);
  return result;
}

std::shared_ptr<Module> SequentialImpl::clone(const optional<Device>& device) const {
  const auto copy = std::make_shared<SequentialImpl>();
  const std::vector<std::string> names = named_children().keys();
  for (size_t i = 0; i < size(); ++i) copy->push_back(names.at(i), modules_[i].clone(device));
  return copy;
}

void ModuleListImpl::insert_at(size_t index, const std::shared_ptr<Module>& module, CallSite site) {
  if (index > size()) refuse(str("index ", index, " is out of range for ", size(), " modules"), site);
  register_module(std::to_string(size()), module, site);
  modules_.insert(modules_.begin() + static_cast<ptrdiff_t>(index), module);
  for (size_t i = index; i < size(); ++i) replace_module(std::to_string(i), modules_[i]);
}

std::shared_ptr<Module> ModuleListImpl::clone(const optional<Device>& device) const {
  const auto copy = std::make_shared<ModuleListImpl>();
  for (const auto& module : modules_) copy->push_back(module->clone(device));
  return copy;
}

void ModuleDictImpl::update(const Pairs& modules, CallSite site) {
  for (const auto& [key, module] : modules) {
    if (contains(key)) {
      modules_[key] = replace_module(key, module, site);
    } else {
      modules_.insert(key, register_module(key, module, site));
    }
  }
}

std::shared_ptr<Module> ModuleDictImpl::pop(const std::string& key, CallSite site) {
  unregister_module(key, site);
  std::shared_ptr<Module> module = modules_[key];
  modules_.erase(key);
  return module;
}

std::shared_ptr<Module> ModuleDictImpl::clone(const optional<Device>& device) const {
  Pairs copies = items();
  for (auto& [key, module] : copies) module = module->clone(device);
  return std::make_shared<ModuleDictImpl>(copies);
}

}  // namespace torch::nn
