// torch::nn::Module, which registers its members by name, and Cloneable.
#pragma once

#include <functional>
#include <memory>

#include "tapewatch/module.h"
#include "torch/archives.h"
#include "torch/nn/holder.h"
#include "torch/ordered_dict.h"

namespace torch::nn {

class Module : public std::enable_shared_from_this<Module> {
 public:
  Module() = default;
  explicit Module(std::string name) : name_(std::move(name)) {}
  Module(const Module&) = default;
  Module& operator=(const Module&) = default;
  virtual ~Module() = default;

  // By default, the name of the class.
  const std::string& name() const;
  // A deep copy. Only a Cloneable has one.
  virtual std::shared_ptr<Module> clone(const optional<Device>& device = nullopt) const;

  // A tensor that is registered twice has both names, but parameters() lists it once.
  std::vector<Tensor> parameters(bool recurse = true) const;
  OrderedDict<std::string, Tensor> named_parameters(bool recurse = true) const;
  std::vector<Tensor> buffers(bool recurse = true) const { return named_buffers(recurse).values(); }
  OrderedDict<std::string, Tensor> named_buffers(bool recurse = true) const;
  // With `include_self`, a shared_ptr or a holder must own this module.
  std::vector<std::shared_ptr<Module>> modules(bool include_self = true, TAPEWATCH_SITE) const {
    return named_modules("", include_self, site).values();
  }
  OrderedDict<std::string, std::shared_ptr<Module>> named_modules(const std::string& prefix = "",
                                                                  bool include_self = true, TAPEWATCH_SITE) const;
  std::vector<std::shared_ptr<Module>> children() const { return children_.values(); }
  OrderedDict<std::string, std::shared_ptr<Module>> named_children() const { return children_; }

  // Calls `visit` with this module and then each one inside it. It takes a reference or a shared_ptr, and may take the
  // module's name before that.
  template <class Visitor>
  void apply(Visitor&& visit, const std::string& prefix = "", TAPEWATCH_SITE) const {
    const auto call = [&](const std::string& path, const Module& module) {
      auto& own = const_cast<Module&>(module);
      if constexpr (std::is_invocable_v<Visitor&, Module&>) {
        visit(own);
      } else if constexpr (std::is_invocable_v<Visitor&, const std::string&, Module&>) {
        visit(path, own);
      } else if constexpr (std::is_invocable_v<Visitor&, std::shared_ptr<Module>>) {
        visit(own.shared_self(site));
      } else {
        visit(path, own.shared_self(site));
      }
    };
    call(prefix, *this);
    for (const auto& inner : named_modules(prefix, false)) call(inner.key(), *inner.value());
  }

  // Null if the module is of another type. `Wanted` may be a holder.
  template <class Wanted>
  auto* as() {
    return dynamic_cast<detail::Held<Wanted>*>(this);
  }
  template <class Wanted>
  auto* as() const {
    return dynamic_cast<const detail::Held<Wanted>*>(this);
  }

  virtual void train(bool on = true);
  void eval() { train(false); }
  virtual bool is_training() const noexcept { return is_training_; }
  // The tensors keep their identity. Only floating-point ones change their dtype.
  virtual void to(Device device, Dtype dtype, bool non_blocking = false);
  virtual void to(Dtype dtype, bool non_blocking = false);
  virtual void to(Device device, bool non_blocking = false);
  virtual void zero_grad(bool set_to_none = true);
  virtual void save(serialize::OutputArchive& archive) const;
  // If it throws, no tensor has changed.
  virtual void load(serialize::InputArchive& archive);
  virtual bool is_serializable() const { return true; }
  virtual void pretty_print(std::ostream& out) const;

  Tensor& register_parameter(const std::string& name, const Tensor& tensor, bool requires_grad = true, TAPEWATCH_SITE);
  Tensor& register_buffer(const std::string& name, const Tensor& tensor, TAPEWATCH_SITE);
  template <class Impl>
  std::shared_ptr<Impl> register_module(const std::string& name, std::shared_ptr<Impl> module, TAPEWATCH_SITE) {
    return adopt_child(name, module, false, site), std::move(module);
  }
  template <class Impl>
  std::shared_ptr<Impl> register_module(const std::string& name, const ModuleHolder<Impl>& module, TAPEWATCH_SITE) {
    return register_module(name, module.ptr(site), site);
  }
  template <class Impl>
  std::shared_ptr<Impl> replace_module(const std::string& name, std::shared_ptr<Impl> module, TAPEWATCH_SITE) {
    return adopt_child(name, module, true, site), std::move(module);
  }
  template <class Impl>
  std::shared_ptr<Impl> replace_module(const std::string& name, const ModuleHolder<Impl>& module, TAPEWATCH_SITE) {
    return replace_module(name, module.ptr(site), site);
  }
  void unregister_module(const std::string& name, TAPEWATCH_SITE) { children_.erase(name, site); }

  // The profiler's scope: the names under which the module and its parents are registered, such as "encoder/0".
  friend const std::string& scope_of(const Module& module) { return module.scope_; }

 protected:
  OrderedDict<std::string, Tensor> parameters_{"Parameter"};

 private:
  friend class detail::CloneableModule;
  friend class detail::BuiltInModule;
  std::shared_ptr<Module> shared_self(detail::CallSite site) const;
  void adopt_child(const std::string& name, const std::shared_ptr<Module>& child, bool replaces, detail::CallSite site);
  void set_scope(std::string scope);
  // Replaces this module's contents with a clone of `other`, which is of the same type.
  virtual void assign_clone(const Module& other, const optional<Device>& device);

  OrderedDict<std::string, Tensor> buffers_{"Buffer"};
  OrderedDict<std::string, std::shared_ptr<Module>> children_{"Submodule"};
  mutable std::string name_;
  std::string scope_;
  bool is_training_ = true;
};

std::ostream& operator<<(std::ostream& out, const Module& module);

}  // namespace torch::nn

namespace torch::detail {

inline Tensor copy_of(const Tensor& tensor, const optional<Device>& device) {
  return tensor.detach().to(device.value_or(tensor.device()), tensor.dtype(), false, true);
}

// The part of Cloneable that does not depend on the derived type.
class CloneableModule : public nn::Module {
 public:
  using Module::Module;
  // Makes and registers all parameters, buffers and inner modules.
  virtual void reset() = 0;

 protected:
  // For a fresh copy of `original`: gives it members of its own, with the same values.
  void unshare_members(const Module& original, const optional<Device>& device);
};

}  // namespace torch::detail

namespace torch::nn {

template <class Derived, class Base = detail::CloneableModule>
class Cloneable : public Base {
 public:
  using Base::Base;

  std::shared_ptr<Module> clone(const optional<Device>& device = nullopt) const override {
    const auto copy = std::make_shared<Derived>(static_cast<const Derived&>(*this));
    static_cast<Cloneable&>(*copy).unshare_members(*this, device);
    return copy;
  }

 private:
  void assign_clone(const Module& other, const optional<Device>& device) override {
    const auto copy = std::dynamic_pointer_cast<Derived>(other.clone(device));
    TORCH_CHECK(copy, "clone: reset() has registered a module of another type than ", other.name());
    static_cast<Derived&>(*this) = *copy;
  }
};

}  // namespace torch::nn
