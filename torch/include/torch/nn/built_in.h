// What the built-in modules share. Each is a class with the logic, and a line of TAPEWATCH_MODULE that gives it
// libtorch's name, its constructors and its holder.
#pragma once

#include "torch/nn/module.h"

namespace torch::detail {

class BuiltInModule : public CloneableModule {
 public:
  void reset() override {}
  // reset() registers the tensors once. After that it draws new values for them.
  void reset_parameters() { reset(); }
  void pretty_print(std::ostream& out) const override;

 protected:
  // Opens the profiler's scope for a call of forward().
  struct Call : tapewatch::detail::ModuleScope {
    explicit Call(const BuiltInModule& module) : ModuleScope(scope_of(module), module.kind()) {}
  };

  explicit BuiltInModule(CallSite site) : site_(site) {}
  virtual const char* kind() const = 0;
  void rename(std::string name) { name_ = std::move(name); }
  // Registers `initial` as `member`, or if the name is registered copies its values.
  void initialise(const std::string& name, Tensor& member, const Tensor& initial, bool is_buffer = false);
  // The same for an inner module.
  template <class Inner>
  void initialise(const std::string& name, Inner& member, const Inner& initial) {
    if (children_.contains(name)) return member->reset_parameters();
    member = register_module(name, initial);
  }

  CallSite site_;  // of the constructor
};

template <class Options>
class Layer : public BuiltInModule {
 public:
  using BuiltInOptions = Options;
  Layer(Options given, CallSite site) : BuiltInModule(site), options(std::move(given)) {}
  Options options;
};

template <class First, class Options, class... Rest>
concept OptionArguments = std::is_constructible_v<Options, const First&, const Rest&...>;

// A pack cannot be followed by the caller's line, so there is a constructor for each number of arguments.
template <class Impl, class Self>
class BuiltInHolder : public nn::ModuleHolder<Impl> {
  using Options = typename Impl::BuiltInOptions;

 public:
  BuiltInHolder() = default;
  BuiltInHolder(std::nullptr_t /*unused*/) : nn::ModuleHolder<Impl>(nullptr) {}
  BuiltInHolder(std::shared_ptr<Impl> module) : nn::ModuleHolder<Impl>(std::move(module)) {}
  explicit BuiltInHolder(const Impl& module) : BuiltInHolder(std::make_shared<Impl>(module)) {}
  template <OptionArguments<Options> A>
  explicit BuiltInHolder(const A& a, TAPEWATCH_SITE) : BuiltInHolder(std::make_shared<Impl>(Options(a), site)) {}
  template <class B, OptionArguments<Options, B> A>
  BuiltInHolder(const A& a, const B& b, TAPEWATCH_SITE) : BuiltInHolder(Options(a, b), site) {}
  template <class B, class C, OptionArguments<Options, B, C> A>
  BuiltInHolder(const A& a, const B& b, const C& c, TAPEWATCH_SITE) : BuiltInHolder(Options(a, b, c), site) {}

  static Self from_pretrained(const Tensor& rows, Options options = {}, TAPEWATCH_SITE) {  // only for embeddings
    Self layer(options.num_embeddings(rows.size(0, site)).embedding_dim(rows.size(1, site))._weight(rows), site);
    layer->weight.set_requires_grad(!options.freeze());
    return layer;
  }
};

}  // namespace torch::detail

// Both constructors are templates, so that a program compiles clone() only for the modules that it makes.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TAPEWATCH_MODULE(Name, ...)                                                             \
  class Name##Impl : public Cloneable<Name##Impl, __VA_ARGS__> {                                \
   public:                                                                                      \
    template <class = void>                                                                     \
    explicit Name##Impl(const BuiltInOptions& given, TAPEWATCH_SITE) : Cloneable(given, site) { \
      reset();                                                                                  \
    }                                                                                           \
    template <class... Arguments>                                                               \
    requires std::is_constructible_v<BuiltInOptions, const Arguments&...>                       \
    explicit Name##Impl(const Arguments&... arguments)                                          \
        : Name##Impl(BuiltInOptions(arguments...), detail::CallSite::here()) {}                 \
                                                                                                \
   private:                                                                                     \
    const char* kind() const override { return #Name; }                                         \
  };                                                                                            \
  class Name : public detail::BuiltInHolder<Name##Impl, Name> {                                 \
   public:                                                                                      \
    using BuiltInHolder::BuiltInHolder;                                                         \
    using Impl = Name##Impl;                                                                    \
  };                                                                                            \
  using Name##Options = Name##Impl::BuiltInOptions
// NOLINTEND(bugprone-macro-parentheses)
