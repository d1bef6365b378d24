// Modules that hold other modules, parameters or a function.
#pragma once

#include "torch/nn/any.h"

namespace torch::detail {

// The name of `Impl` without that ending.
template <class Impl>
std::string label_of(const Impl& /*module*/) {
  const std::string_view name = tapewatch::detail::type_name<Impl>();
  return str("torch::nn::", name.substr(0, name.size() - 4));
}

// Finds the modules of a container by position or by name, as `Self::ptr(key)` does.
template <class Self, class Key>
class Container : public nn::Cloneable<Self> {
 public:
  void reset() override {}
  void pretty_print(std::ostream& out) const override { out << label_of(self()); }
  size_t size() const { return self().modules_.size(); }
  bool is_empty() const { return size() == 0; }
  auto begin() { return static_cast<Self&>(*this).modules_.begin(); }
  auto end() { return static_cast<Self&>(*this).modules_.end(); }
  auto begin() const { return self().modules_.begin(); }
  auto end() const { return self().modules_.end(); }
  void extend(const auto& modules) {
    for (const auto& module : modules) static_cast<Self&>(*this).push_back(module);
  }

  std::shared_ptr<nn::Module> operator[](const Key& key) const { return ptr(key); }
  std::shared_ptr<nn::Module> ptr(const Key& key, TAPEWATCH_SITE) const {
    if constexpr (std::is_same_v<Key, size_t>) {
      if (key >= size()) refuse(str("index ", key, " is out of range for ", size(), " modules"), site);
    }
    if constexpr (requires { self().modules_[key].ptr(); }) {
      return self().modules_[key].ptr();
    } else {
      return self().modules_[key];
    }
  }
  template <class Impl>
  std::shared_ptr<Impl> ptr(const Key& key, TAPEWATCH_SITE) const {
    return module_as<Impl>(ptr(key, site), site);
  }
  template <class Impl>
  Impl& at(const Key& key, TAPEWATCH_SITE) const {
    return *ptr<Impl>(key, site);
  }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

template <class Self>
class ParameterContainer : public nn::Cloneable<Self> {
 public:
  void reset() override {}
  // The tensor keeps its requires_grad().
  Tensor& insert(const std::string& key, const Tensor& tensor, TAPEWATCH_SITE) {
    return this->register_parameter(key, tensor, tensor.requires_grad(), site);
  }
  Tensor& get(const std::string& key) { return this->parameters_[key]; }
  bool contains(const std::string& key) const { return this->parameters_.contains(key); }
  std::vector<std::string> keys() const { return this->parameters_.keys(); }
  size_t size() const { return this->parameters_.size(); }
  auto begin() { return this->parameters_.begin(); }
  auto end() { return this->parameters_.end(); }

  std::shared_ptr<nn::Module> clone(const optional<Device>& device = nullopt) const override {
    const auto copy = std::make_shared<Self>();
    for (const auto& item : this->parameters_)
      copy->insert(item.key(), copy_of(*item, device).requires_grad_(item->requires_grad()));
    return copy;
  }
  void pretty_print(std::ostream& out) const override {
    out << label_of(static_cast<const Self&>(*this)) << "(\n";
    for (const auto& item : this->parameters_)
      out << '(' << item.key() << "): Parameter containing: [" << item->scalar_type() << " of size " << item->sizes()
          << "]\n";
    out << ')';
  }
};

}  // namespace torch::detail

namespace torch::nn {

class SequentialImpl : public detail::Container<SequentialImpl, size_t>, public detail::ForwardsAny<SequentialImpl> {
 public:
  SequentialImpl() = default;
  template <class... Modules>
  requires(sizeof...(Modules) > 0 &&
           (!std::is_same_v<Modules, SequentialImpl> && ...)) explicit SequentialImpl(const Modules&... modules) {
    (push_back(modules), ...);
  }
  SequentialImpl(std::initializer_list<NamedAnyModule> modules);
  explicit SequentialImpl(const OrderedDict<std::string, AnyModule>& modules);

  template <class Given>
  void push_back(const Given& module, TAPEWATCH_SITE) {
    push_back(std::to_string(size()), module, site);
  }
  template <class Given>
  void push_back(const std::string& name, const Given& module, TAPEWATCH_SITE) {
    if constexpr (std::is_same_v<Given, AnyModule>) {
      register_module(name, module.ptr(site), site);
      modules_.push_back(module);
    } else {
      push_back(name, AnyModule(module, site), site);
    }
  }

  std::shared_ptr<Module> clone(const optional<Device>& device = nullopt) const override;

 private:
  friend Container;
  friend ForwardsAny;
  // Each module gets the result of the one before.
  AnyValue call(std::span<AnyValue> values, detail::CallSite site) const;
  std::vector<AnyModule> modules_;
};

class Sequential : public ModuleHolder<SequentialImpl> {
 public:
  using ModuleHolder::ModuleHolder;
  using Impl = SequentialImpl;
  Sequential() = default;
  Sequential(std::initializer_list<NamedAnyModule> modules) : ModuleHolder(std::make_shared<SequentialImpl>(modules)) {}
};

class ModuleListImpl : public detail::Container<ModuleListImpl, size_t> {
 public:
  ModuleListImpl() = default;
  template <class... Modules>
  requires(sizeof...(Modules) > 0 &&
           (!std::is_same_v<Modules, ModuleListImpl> && ...)) explicit ModuleListImpl(const Modules&... modules) {
    (push_back(modules), ...);
  }

  template <class Given>
  void push_back(const Given& module, TAPEWATCH_SITE) {
    insert(size(), module, site);
  }
  template <class Given>
  void insert(size_t index, const Given& module, TAPEWATCH_SITE) {
    insert_at(index, detail::shared_module(module, site), site);
  }

  std::shared_ptr<Module> clone(const optional<Device>& device = nullopt) const override;

 private:
  friend Container;
  void insert_at(size_t index, const std::shared_ptr<Module>& module, detail::CallSite site);
  std::vector<std::shared_ptr<Module>> modules_;
};
TORCH_MODULE(ModuleList);

class ModuleDictImpl : public detail::Container<ModuleDictImpl, std::string> {
 public:
  using Pairs = std::vector<std::pair<std::string, std::shared_ptr<Module>>>;

  ModuleDictImpl() = default;
  explicit ModuleDictImpl(const Pairs& modules) { update(modules); }
  explicit ModuleDictImpl(const OrderedDict<std::string, std::shared_ptr<Module>>& modules) { update(modules); }

  // A module replaces any that has its name.
  void update(const Pairs& modules, TAPEWATCH_SITE);
  template <class Dict>
  requires requires(const Dict& modules) { modules.pairs(); }
  void update(const Dict& modules, TAPEWATCH_SITE) { update(modules.pairs(), site); }
  std::shared_ptr<Module> pop(const std::string& key, TAPEWATCH_SITE);
  bool contains(const std::string& key) const { return modules_.contains(key); }
  bool empty() const { return is_empty(); }
  std::vector<std::string> keys() const { return modules_.keys(); }
  std::vector<std::shared_ptr<Module>> values() const { return modules_.values(); }
  Pairs items() const { return modules_.pairs(); }

  std::shared_ptr<Module> clone(const optional<Device>& device = nullopt) const override;

 private:
  friend Container;
  OrderedDict<std::string, std::shared_ptr<Module>> modules_;
};
TORCH_MODULE(ModuleDict);

class ParameterListImpl : public detail::ParameterContainer<ParameterListImpl> {
 public:
  template <std::same_as<Tensor>... Tensors>
  explicit ParameterListImpl(const Tensors&... tensors) {
    (append(tensors), ...);
  }
  void append(const Tensor& tensor, TAPEWATCH_SITE) { insert(std::to_string(size()), tensor, site); }
  Tensor& at(size_t index) { return get(std::to_string(index)); }
  Tensor& operator[](size_t index) { return at(index); }
};
TORCH_MODULE(ParameterList);

struct ParameterDictImpl : detail::ParameterContainer<ParameterDictImpl> {
  Tensor& operator[](const std::string& key) { return get(key); }
};
TORCH_MODULE(ParameterDict);

// A function as a module. Further arguments are bound after the input.
class FunctionalImpl : public Cloneable<FunctionalImpl> {
 public:
  template <class Function, class... Bound>
  requires(!std::is_base_of_v<Module, Function>) explicit FunctionalImpl(Function function, Bound... bound)
      : function_([=](detail::Input x) mutable -> Tensor {
          // An op gets the line of the call.
          if constexpr (std::is_pointer_v<Function> && std::is_invocable_v<Function, detail::Input, Bound&...>) {
            return function(x, bound...);
          } else if constexpr (std::is_pointer_v<Function> &&
                               std::is_invocable_v<Function, Tensor&, Bound&..., detail::CallSite>) {
            return function(x.tensor, bound..., x.where);
          } else {
            Tensor input = x.tensor;
            return function(input, bound...);
          }
        }) {}

  void reset() override {}
  Tensor forward(detail::Input x) const { return function_(x); }
  bool is_serializable() const override { return false; }
  void pretty_print(std::ostream& out) const override { out << "torch::nn::Functional()"; }

 private:
  std::function<Tensor(detail::Input)> function_;
};
TORCH_MODULE(Functional);

}  // namespace torch::nn
