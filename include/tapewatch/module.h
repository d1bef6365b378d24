// Modules: plain values that list their parameters, buffers and inner modules by name.
//
//   struct Net : nn::Module {
//     nn::Linear hidden{784, 64}, head{64, 10};
//     void list(nn::Members& members) override { members.module("hidden", hidden).module("head", head); }
//     Tensor forward(const Tensor& x) const { return head(hidden(x).relu()); }
//   };
//
// A copy shares its tensors with the original, as copies of a Tensor do. nn::clone makes one that does not.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapewatch/io.h"
#include "tapewatch/profiler.h"
#include "tapewatch/tensor.h"

namespace tapewatch {

namespace detail {
class FunctionLayerBase;
class ModuleTree;

// Opens the profiler scope of the module with this path, or if that is empty the scope `otherwise`, which may be null.
class ModuleScope {
 public:
  ModuleScope(const std::string& path, const char* otherwise);
  ~ModuleScope();
  ModuleScope(const ModuleScope&) = delete;
  ModuleScope& operator=(const ModuleScope&) = delete;

 private:
  std::optional<Scope> scope_;
  const std::string* outer_;
};

}  // namespace detail

namespace nn {

class Module;

// A module's list() registers its members here. Names must be non-empty and have no dot. Undefined tensors are skipped.
class Members {
 public:
  // Registers a leaf tensor and makes it require a gradient, unless it was frozen with requires_grad_(false) or the
  // option of that name.
  Members& parameter(const std::string& name, Tensor& tensor);
  // State that is saved and moved with the parameters, but not trained.
  Members& buffer(const std::string& name, Tensor& tensor);
  Members& module(const std::string& name, Module& inner);
  // A container of modules, as "name.0", "name.1" and so on.
  template <class Container>
  Members& modules(const std::string& name, Container& container) {
    size_t index = 0;
    for (Module& inner : container) element(name, index++, inner);
    return *this;
  }

 private:
  friend class detail::FunctionLayerBase;
  friend class detail::ModuleTree;
  Members(detail::ModuleTree& tree, std::string prefix, std::string scope)
      : tree_(tree), prefix_(std::move(prefix)), scope_(std::move(scope)) {}
  void element(const std::string& name, size_t index, Module& inner);

  detail::ModuleTree& tree_;
  std::string prefix_, scope_;
};

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

struct LoadResult {
  std::vector<std::string> missing_keys, unexpected_keys;
};

class Module {
 public:
  virtual ~Module();

  virtual void list(Members& members) = 0;

  // These follow the order of list() and include inner modules, with names such as "encoder.0.weight". A tied tensor
  // appears once.
  std::vector<Tensor> parameters(TAPEWATCH_SITE) const;
  NamedTensors named_parameters(TAPEWATCH_SITE) const;
  std::vector<Tensor> buffers(TAPEWATCH_SITE) const;
  NamedTensors named_buffers(TAPEWATCH_SITE) const;

  // Parameters and buffers, with a tied tensor under each of its names. The tensors are detached, and share the
  // module's memory.
  StateDict state_dict(TAPEWATCH_SITE) const;
  // Copies the values in, from any device and floating-point dtype. The error lists every key that is missing,
  // unexpected or of the wrong shape, and then nothing has changed. Without `strict`, missing and unexpected keys are
  // returned instead.
  LoadResult load_state_dict(const StateDict& state, bool strict = true, TAPEWATCH_SITE);

  void train(bool on = true, TAPEWATCH_SITE);
  void eval(TAPEWATCH_SITE) { train(false, site); }
  bool is_training() const { return is_training_; }
  // Converts the tensors in place, so ties, hooks, optimizers and copies of the module stay valid. Only floating-point
  // tensors change their dtype.
  void to(Device device, TAPEWATCH_SITE);
  void to(ScalarType dtype, TAPEWATCH_SITE);
  void zero_grad(bool set_to_none = true, TAPEWATCH_SITE) const;
  void requires_grad_(bool required, TAPEWATCH_SITE) const;

 protected:
  Module() = default;
  Module(const Module& other);
  Module(Module&&) = default;
  Module& operator=(const Module&) = default;
  Module& operator=(Module&&) = default;

  // A profiler Scope with the module's name, such as "encoder/0". A module gets that name when any function above is
  // called on a module that lists it.
  struct OwnScope : detail::ModuleScope {
    // `otherwise` names the scope if the module has no name yet, and may be null.
    explicit OwnScope(const Module& module, const char* otherwise = nullptr) : ModuleScope(module.scope_, otherwise) {}
  };

 private:
  friend class detail::ModuleTree;
  bool is_training_ = true;
  std::string scope_;
};

// A module that maps one tensor to one tensor. A layer opens its own profiler scope, and can be part of a Sequential.
class Layer : public Module {
 public:
  Tensor forward(const Tensor& x, TAPEWATCH_SITE) const;
  Tensor operator()(const Tensor& x, TAPEWATCH_SITE) const { return forward(x, site); }

 protected:
  // `kind` names the profiler scope until the layer gets a name from a parent module.
  explicit Layer(const char* kind = nullptr) : kind_(kind) {}
  // `site` is the caller's line. Pass it to ops to have them reported at that line instead of their own.
  virtual Tensor compute(const Tensor& x, CallSite site) const = 0;

 private:
  const char* kind_;
};

}  // namespace nn

namespace detail {

// A layer made from a function. Its members are the modules, and the leaves that require a gradient, that the function
// captured by value.
class FunctionLayerBase : public nn::Layer {
 public:
  void list(nn::Members& members) final;

 protected:
  // Runs `copy`, which must copy the function to its final address, and records the modules and tensors copied with it.
  void note_captures(const std::function<void()>& copy);
  virtual Tensor call(const Tensor& x) const = 0;

 private:
  friend class ModuleTree;
  struct Uses;
  Tensor compute(const Tensor& x, CallSite site) const final;
  // Throws if the function uses a parameter that no module lists. parameters() and state_dict() call this.
  void check_uses() const;

  std::vector<nn::Module*> modules_;
  std::shared_ptr<std::vector<Tensor>> tensors_;  // shared by copies, because nn::clone cannot replace these
  std::shared_ptr<Uses> uses_;
};

template <class Function>
class FunctionLayer final : public FunctionLayerBase {
 public:
  explicit FunctionLayer(const Function& function) { keep(function); }
  FunctionLayer(const FunctionLayer& other) : FunctionLayerBase(other) { keep(*other.function_); }
  FunctionLayer(FunctionLayer&&) noexcept = default;
  FunctionLayer& operator=(const FunctionLayer&) = delete;
  FunctionLayer& operator=(FunctionLayer&&) = delete;
  ~FunctionLayer() override = default;

 private:
  void keep(const Function& function) {
    note_captures([&] { function_ = std::make_unique<Function>(function); });
  }
  Tensor call(const Tensor& x) const override { return std::as_const(*function_)(x); }
  std::unique_ptr<Function> function_;
};

void unshare_tensors(nn::Module& copy, const nn::Module& original, CallSite site);

}  // namespace detail

namespace nn {

// Applies layers in order, and names them "0", "1" and so on. Stores copies of them, which at() returns. A function
// from a tensor to a tensor also counts as a layer, and lists the modules and parameters that it captured by value.
class Sequential final : public Layer {
 public:
  Sequential() = default;
  template <class First, class... Others>
  requires(sizeof...(Others) > 0 || !std::is_same_v<First, Sequential>) Sequential(First first, Others... others) {
    push_back(std::move(first));
    (push_back(std::move(others)), ...);
  }

  template <class Added>
  void push_back(Added added) {  // NOLINT(performance-unnecessary-value-param): a layer is moved
    if constexpr (std::is_base_of_v<Layer, Added>) {
      const auto copy = [](const Layer& layer) -> std::unique_ptr<Layer> {
        return std::make_unique<Added>(static_cast<const Added&>(layer));
      };
      layers_.emplace_back(std::make_unique<Added>(std::move(added)), copy);
    } else {
      static_assert(!std::is_base_of_v<Module, std::remove_cvref_t<std::unwrap_reference_t<Added>>>,
                    "derive from nn::Layer and pass it by value, or its parameters would not be listed");
      push_back(detail::FunctionLayer<Added>(added));
    }
    name_last();
  }
  size_t size() const { return layers_.size(); }
  // Throws if `index` is out of range, or if the layer has another type.
  template <class Wanted = Layer>
  Wanted& at(size_t index, TAPEWATCH_SITE) {
    auto* found = index < size() ? dynamic_cast<Wanted*>(layers_[index].layer.get()) : nullptr;
    if (found == nullptr) fail_at(index, site);
    return *found;
  }

  void list(Members& members) override;

 private:
  struct Held {
    using Copy = std::unique_ptr<Layer> (*)(const Layer&);
    Held(std::unique_ptr<Layer> owned, Copy copier) : layer(std::move(owned)), copy(copier) {}
    Held(const Held& other) : layer(other.copy(*other.layer)), copy(other.copy) {}
    Held(Held&&) = default;
    Held& operator=(const Held& other) { return *this = Held(other); }
    Held& operator=(Held&&) = default;
    ~Held() = default;

    std::unique_ptr<Layer> layer;
    Copy copy;
  };

  Tensor compute(const Tensor& x, CallSite site) const override;
  void name_last();
  [[noreturn]] void fail_at(size_t index, CallSite site) const;

  std::vector<Held> layers_;
};

// A deep copy of the module, without gradients.
template <class Model>
Model clone(const Model& model, TAPEWATCH_SITE) {
  Model copy = model;
  detail::unshare_tensors(copy, model, site);
  return copy;
}

}  // namespace nn
}  // namespace tapewatch
