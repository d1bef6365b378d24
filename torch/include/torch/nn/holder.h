// ModuleHolder, the shared pointer through which modules are made and called.
#pragma once

#include <memory>

#include "tapewatch/module.h"
#include "torch/basics.h"

namespace torch::detail {

class BuiltInModule;
class CloneableModule;

template <class Type>
concept Holder = requires {
  typename std::remove_cvref_t<Type>::ContainedType;
};

// The arguments are for a module's constructor, and are not one that exists.
template <class Head, class Own, class... Tail>
concept NoHandle = sizeof...(Tail) > 0 || !(std::is_base_of_v<Own, std::remove_cvref_t<Head>> ||
                                            std::is_convertible_v<Head, std::shared_ptr<typename Own::ContainedType>>);

template <class Type>
concept NoTensor = !std::is_convertible_v<Type, Input>;

template <class Type>
Type* held_by(...);
template <Holder Type>
typename Type::ContainedType* held_by(int);
// The module of a holder, or else the type itself.
template <class Type>
using Held = std::remove_pointer_t<decltype(held_by<Type>(0))>;

}  // namespace torch::detail

namespace torch::nn {

template <class Contained>
class ModuleHolder {
 public:
  using ContainedType = Contained;

  ModuleHolder() : impl_(std::make_shared<Contained>()) {}
  ModuleHolder(std::nullptr_t /*unused*/) {}
  ModuleHolder(std::shared_ptr<Contained> module) : impl_(std::move(module)) {}
  template <class Head, class... Tail>
  requires detail::NoHandle<Head, ModuleHolder, Tail...>
  explicit ModuleHolder(Head&& head, Tail&&... tail)  // NOLINT(bugprone-forwarding-reference-overload)
      : impl_(new Contained(std::forward<Head>(head), std::forward<Tail>(tail)...)) {}

  Contained* operator->() const { return get(); }
  Contained& operator*() const { return *get(); }
  Contained* get(TAPEWATCH_SITE) const { return ptr(site).get(); }
  const std::shared_ptr<Contained>& ptr(TAPEWATCH_SITE) const {
    if (is_empty())
      detail::refuse(str("the holder of a ", tapewatch::detail::type_name<Contained>(), " is empty"), site);
    return impl_;
  }
  bool is_empty() const noexcept { return impl_ == nullptr; }
  explicit operator bool() const noexcept { return !is_empty(); }

  // Calls forward() in the module's scope, and passes on the caller's line if forward() takes it.
  template <class... Rest>
  decltype(auto) operator()(detail::Input x, Rest&&... rest) const {
    Contained& module = *get(x.where);
    const tapewatch::detail::ModuleScope scope(scope_of(module), nullptr);
    if constexpr (requires { module.forward({x.tensor, x.where}, std::forward<Rest>(rest)...); }) {
      return module.forward(x, std::forward<Rest>(rest)...);
    } else if constexpr (requires { module.forward(x.tensor, std::forward<Rest>(rest)...); }) {
      return module.forward(x.tensor, std::forward<Rest>(rest)...);
    } else {
      return module.forward(const_cast<Tensor&>(x.tensor), std::forward<Rest>(rest)...);
    }
  }
  template <class... Arguments>
  requires detail::NoTensor<std::tuple_element_t<0, std::tuple<Arguments..., void*>>>
  decltype(auto) operator()(Arguments&&... arguments) const {
    const tapewatch::detail::ModuleScope scope(scope_of(*get()), nullptr);
    return impl_->forward(std::forward<Arguments>(arguments)...);
  }

  template <class Key>
  decltype(auto) operator[](Key&& key) const {
    return (*get())[std::forward<Key>(key)];
  }

 protected:
  std::shared_ptr<Contained> impl_;
};

template <class Impl>
std::ostream& operator<<(std::ostream& out, const ModuleHolder<Impl>& module) {
  return out << *module;
}

}  // namespace torch::nn

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TORCH_MODULE_IMPL(Name, ImplType)                    \
  class Name : public ::torch::nn::ModuleHolder<ImplType> {  \
   public:                                                   \
    using ::torch::nn::ModuleHolder<ImplType>::ModuleHolder; \
    using Impl = ImplType;                                   \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define TORCH_MODULE(Name) TORCH_MODULE_IMPL(Name, Name##Impl)

// AnyModule finds the default arguments of forward() without help.
#define FORWARD_HAS_DEFAULT_ARGS(...)
