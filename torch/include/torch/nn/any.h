// AnyModule, which holds a module of any type and calls its forward().
#pragma once

#include <any>
#include <span>
#include <typeinfo>

#include "torch/nn/module.h"

namespace torch::nn {

class AnyValue {
 public:
  template <class Value>
  requires(!std::is_same_v<std::decay_t<Value>, AnyValue>) explicit AnyValue(
      Value&& value)  // NOLINT(bugprone-forwarding-reference-overload)
      : value_(std::forward<Value>(value)) {}

  template <class Value>
  Value* try_get() {
    return std::any_cast<Value>(&value_);
  }
  template <class Value>
  Value& get(TAPEWATCH_SITE) {
    if (try_get<Value>() == nullptr) refuse_type(typeid(Value), site);
    return *try_get<Value>();
  }
  const std::type_info& type_info() const { return value_.type(); }

 private:
  [[noreturn]] void refuse_type(const std::type_info& wanted, detail::CallSite site) const;
  std::any value_;
};

}  // namespace torch::nn

namespace torch::detail {

template <class Result, class Owner, class... Parameters>
std::tuple<std::decay_t<Parameters>...>* parameters_of(Result (Owner::*forward)(Parameters...));
template <class Result, class Owner, class... Parameters>
std::tuple<std::decay_t<Parameters>...>* parameters_of(Result (Owner::*forward)(Parameters...) const);

// Calls forward() with `known` and then the remaining values. Parameters beyond those keep their defaults.
template <class Impl, class... Known>
nn::AnyValue call_forward(nn::Module& module, std::span<nn::AnyValue> values, CallSite site, Known&... known) {
  using Parameters = std::remove_pointer_t<decltype(parameters_of(&Impl::forward))>;
  if constexpr (sizeof...(Known) < std::tuple_size_v<Parameters>) {
    using Next = std::tuple_element_t<sizeof...(Known), Parameters>;
    if constexpr (std::is_same_v<Next, Input>) {
      if (!values.empty()) {
        const Input next(values[0].get<Tensor>(site), site);
        return call_forward<Impl>(module, values.subspan(1), site, known..., next);
      }
    } else if (!values.empty()) {
      return call_forward<Impl>(module, values.subspan(1), site, known..., values[0].get<Next>(site));
    }
  }
  if constexpr (requires(Impl impl) { impl.forward(known...); }) {
    if (values.empty()) return nn::AnyValue(dynamic_cast<Impl&>(module).forward(known...));
  }
  refuse(str("the forward() of ", module.name(), " cannot take ", sizeof...(Known) + values.size(), " arguments"),
         site);
}

// forward() with arguments of any type, through `Self::call`. `Result` is what that returns.
template <class Self>
struct ForwardsAny {
  template <class... Arguments>
  nn::AnyValue any_forward(Arguments&&... arguments) const {
    std::array<nn::AnyValue, sizeof...(Arguments)> values = {nn::AnyValue(std::forward<Arguments>(arguments))...};
    return static_cast<const Self&>(*this).call(values, CallSite::here());
  }
  template <class Result = Tensor, class... Rest>
  Result forward(Input x, Rest&&... rest) const {
    nn::AnyValue values[] = {nn::AnyValue(x.tensor), nn::AnyValue(std::forward<Rest>(rest))...};
    return static_cast<const Self&>(*this).call(values, x.where).template get<Result>(x.where);
  }
  template <class Result = Tensor, NoTensor First, class... Rest>
  Result forward(First&& first, Rest&&... rest) const {
    return any_forward(std::forward<First>(first), std::forward<Rest>(rest)...).template get<Result>();
  }
};

// A shared_ptr on the module of a holder, or on a copy of a module.
template <class Given>
auto shared_module(const Given& module, CallSite site) {
  if constexpr (Holder<Given>) {
    return module.ptr(site);
  } else if constexpr (std::is_base_of_v<nn::Module, Given>) {
    return std::make_shared<Given>(module);
  } else {
    return module;
  }
}

template <class Given>
concept ModuleLike =
    Holder<Given> || std::is_base_of_v<nn::Module, Given> || std::is_convertible_v<Given, std::shared_ptr<nn::Module>>;

template <class Impl>
std::shared_ptr<Impl> module_as(const std::shared_ptr<nn::Module>& module, CallSite site) {
  auto found = std::dynamic_pointer_cast<Impl>(module);
  if (!found) refuse(str("the module is a ", module->name(), ", not a ", tapewatch::detail::type_name<Impl>()), site);
  return found;
}

}  // namespace torch::detail

namespace torch::nn {

class AnyModule : public detail::ForwardsAny<AnyModule> {
 public:
  AnyModule() = default;
  // The module's forward() must be neither overloaded nor a template.
  template <detail::ModuleLike Given>
  explicit AnyModule(const Given& module, TAPEWATCH_SITE)
      : module_(detail::shared_module(module, site)),
        forward_(&detail::call_forward<typename decltype(detail::shared_module(module, site))::element_type>) {}
  template <detail::ModuleLike Given>
  AnyModule& operator=(const Given& module) {
    *this = AnyModule(module);
    return *this;
  }

  AnyValue call(std::span<AnyValue> values, detail::CallSite site) const;

  std::shared_ptr<Module> ptr(TAPEWATCH_SITE) const;
  template <class Impl>
  std::shared_ptr<Impl> ptr(TAPEWATCH_SITE) const {
    return detail::module_as<Impl>(ptr(site), site);
  }
  // Returns a holder if `Wanted` is one, and otherwise a reference.
  template <class Wanted>
  decltype(auto) get(TAPEWATCH_SITE) const {
    if constexpr (detail::Holder<Wanted>) {
      return Wanted(ptr<detail::Held<Wanted>>(site));
    } else {
      return *ptr<Wanted>(site);
    }
  }
  AnyModule clone(const optional<Device>& device = nullopt) const;
  bool is_empty() const { return module_ == nullptr; }

 private:
  std::shared_ptr<Module> module_;
  AnyValue (*forward_)(Module&, std::span<AnyValue>, detail::CallSite) = nullptr;
};

struct NamedAnyModule {
  template <class Given>
  NamedAnyModule(std::string given_name, const Given& given) : name(std::move(given_name)), module(given) {}
  std::string name;
  AnyModule module;
};

}  // namespace torch::nn
