#include "ops/elementwise.h"

#include <algorithm>
#include <optional>

#include "autograd/views.h"
#include "core/raw.h"

namespace tapewatch::detail {
namespace {

using functors::Domain;
using functors::Gradient;
using functors::kResult;

template <size_t kCount>
using Arguments = std::array<Argument, kCount>;

template <size_t kCount>
class ElementwiseNode final : public Node {
 public:
  static constexpr size_t kGradients = std::min<size_t>(kCount, kMaxGradients);

  explicit ElementwiseNode(const ElementwiseRule& rule) : rule_(rule) {}

  // Bit s: a gradient that will be needed reads source s. 0 with `recorded` false if none will be.
  static unsigned sources_read(const ElementwiseRule& rule, const Arguments<kCount>& arguments, bool& recorded) {
    unsigned read = 0;
    for (size_t i = 0; i < kGradients; ++i) {
      const GradientRule& gradient = rule.gradients[i];
      if (gradient.kind == Gradient::None || !arguments[i].tensor || !history_of(impl(*arguments[i].tensor))) continue;
      recorded = true;
      for (int s = 0; s < gradient.source_count; ++s) read |= 1U << gradient.sources[s];
    }
    return read;
  }

  // A source that shares its storage with the target is about to be outdated, so a copy is saved in its place.
  static Ref<ElementwiseNode> make(const ElementwiseRule& rule, const Arguments<kCount>& arguments, unsigned read,
                                   const Tensor* target) {
    size_t saved = read >> kResult;
    for (size_t i = 0; i < kCount; ++i) saved += (read >> i & 1) != 0 && arguments[i].tensor != nullptr ? 1 : 0;
    auto node = Node::make<ElementwiseNode>(*tape.origin, {kGradients, saved}, rule);
    int8_t slots = 0, constants = 0;
    for (size_t i = 0; i < kCount; ++i) {
      if (arguments[i].tensor == nullptr) {
        node->constants_[constants] = arguments[i].number.toDouble();
        node->places_[i] = static_cast<int8_t>(~constants++);
        continue;
      }
      TensorImpl& tensor = impl(*arguments[i].tensor);
      if (i < kGradients && rule.gradients[i].kind != Gradient::None) node->inputs()[i] = edge_of(tensor);
      if ((read >> i & 1) == 0) continue;
      const bool outdated = target != nullptr && (tensor.storage.get() == impl(*target).storage.get() || may_overlap(tensor, impl(*target)));
      node->save(slots, outdated ? impl(raw::clone(tensor)) : tensor, i < kGradients ? SavedRole::input(i) : SavedRole::constant());
      node->places_[i] = slots++;
    }
    node->places_[kCount] = slots;
    return node;
  }

  // The same goes for a result in a view, which writes to the base's other parts would outdate.
  void set_result(const TensorImpl& result, unsigned read) {
    outputs()[0].assign(result);
    if (read >> kResult != 0) save(places_[kCount], result.base ? impl(raw::clone(result)) : result, SavedRole::output());
  }

  void backward(Backward& pass) override {
    unsigned needed = 0;
    for (size_t i = 0; i < kGradients; ++i) needed |= pass.needs(i) ? 1U << i : 0;
    for (size_t i = 0; i < kGradients; ++i) {
      if ((needed >> i & 1) == 0) continue;
      const GradientRule& gradient = rule_.gradients[i];
      const bool is_last = needed >> i == 1;
      if (gradient.kind == Gradient::Passes) {
        pass.set(i, is_last ? pass.take_grad() : pass.grad());
      } else if (gradient.kind == Gradient::Zero) {
        pass.set_zero(i);
      } else {
        pass.set(i, tape.recording ? composed_gradient(pass, gradient) : fused_gradient(pass, gradient, is_last));
      }
    }
  }

 private:
  int place_of(int source) const { return places_[source == kResult ? kCount : source]; }

  [[gnu::noinline]] Tensor composed_gradient(Backward& pass, const GradientRule& gradient) const {
    Tensor inputs[kCount + 2] = {pass.grad()};
    const TensorImpl& g = impl(pass.grad());
    for (int s = 0; s < gradient.source_count; ++s) {
      const int place = place_of(gradient.sources[s]);
      inputs[1 + s] = place >= 0 ? pass.saved(place) : raw::full(g.backend(), g.dtype, {}, constants_[~place]);
    }
    return gradient.compose(inputs);
  }

  Tensor fused_gradient(Backward& pass, const GradientRule& gradient, bool is_last) const {
    const TensorImpl& g = impl(pass.grad());
    Tensor sources[kCount + 1];
    raw::Input inputs[kCount + 2] = {g};
    for (int s = 0; s < gradient.source_count; ++s) {
      const int place = place_of(gradient.sources[s]);
      if (place >= 0) sources[s] = pass.saved(place);
      inputs[1 + s] = place >= 0 ? raw::Input(sources[s]) : raw::Input(constants_[~place]);
    }
    Tensor result = is_last && g.contiguous && is_sole_owner(g) ? pass.take_grad() : allocate_like(g, g.dtype);
    raw::map(gradient.kernel, rule_.flops, g.dtype, impl(result), inputs, 1 + gradient.source_count);
    return result;
  }

  const ElementwiseRule& rule_;
  int8_t places_[kCount + 1];  // per operand, then the result: its saved slot, or ~ its index in constants_
  double constants_[std::max<size_t>(kCount - 1, 1)];
};

// The arguments have the dtype to compute in, and the output's device.
template <size_t kCount>
Tensor compute(const ElementwiseRule& rule, const Arguments<kCount>& arguments, ScalarType dtype, Tensor out, bool in_place) {
  bool recorded = false;
  const unsigned read = tape.recording ? ElementwiseNode<kCount>::sources_read(rule, arguments, recorded) : 0;
  if (in_place) check_write(out, recorded);
  Ref<ElementwiseNode<kCount>> node;
  if (recorded) node = ElementwiseNode<kCount>::make(rule, arguments, read, in_place ? &out : nullptr);

  TensorImpl& result = impl(out);
  raw::Input inputs[kCount];
  Tensor copies[kCount];
  for (size_t i = 0; i < kCount; ++i) {
    const Tensor* tensor = arguments[i].tensor;
    if (in_place && tensor != nullptr && !tensor->is_same(out) && may_overlap(impl(*tensor), result)) {
      tensor = &(copies[i] = raw::clone(impl(*tensor)));
    }
    inputs[i] = tensor != nullptr ? raw::Input(*tensor) : raw::Input(arguments[i].number);
  }
  raw::map(rule.kernel, rule.flops, dtype, result, inputs, kCount);
  if (in_place) result.storage->bump_version();

  if (recorded) {
    node->set_result(result, read);
    if (in_place) {
      record_update(out, {std::move(node)});
    } else {
      result.history = std::move(node);
    }
  }
  return out;
}

// The first tensor, if all tensors agree with it in shape, device and a real dtype.
template <size_t kCount>
const TensorImpl* uniform_operand(const Arguments<kCount>& arguments) {
  const TensorImpl* first = nullptr;
  for (const Argument& argument : arguments) {
    if (argument.tensor == nullptr) continue;
    const TensorImpl& tensor = checked(*argument.tensor, "an operand");
    if (first == nullptr) {
      first = &tensor;
    } else if (tensor.dtype != first->dtype || &tensor.backend() != &first->backend() || tensor.sizes() != first->sizes()) {
      return nullptr;
    }
  }
  return is_floating(first->dtype) && !thread_state.widen_floats ? first : nullptr;
}

ScalarType dtype_to_compute_in(const ElementwiseRule& rule, ArrayRef<Argument> arguments) {
  ScalarType dtype = promoted_dtype(arguments, rule.kernel.mask_inputs);
  if (is_floating(dtype)) return widened(dtype);
  if (rule.domain == Domain::Real) return default_float();
  if (rule.domain == Domain::RealOnly) fail("needs a floating-point tensor, got {}", dtype);
  if (rule.domain == Domain::Numeric && dtype == kBool) fail("is not defined for bool tensors; convert them with to()");
  // A number must not wrap around: a uint8 tensor is never above 300. Only -1 and the like may, in arithmetic.
  const bool wraps = std::ranges::any_of(arguments, [&](const Argument& argument) {
    if (argument.tensor != nullptr) return rule.kernel.mask_output && impl(*argument.tensor).dtype > dtype;
    return !fits(argument.number, dtype);
  });
  return wraps && rule.kernel.mask_output ? kInt64 : dtype;
}

// A tensor without dims on the host counts as a number, and goes wherever the others are.
const TensorImpl& placing_operand(ArrayRef<Argument> arguments) {
  const TensorImpl* placing = nullptr;
  for (const Argument& argument : arguments) {
    if (argument.tensor == nullptr) continue;
    const auto is_number = [](const TensorImpl& tensor) { return tensor.rank() == 0 && tensor.backend().device().is_cpu(); };
    const TensorImpl& tensor = impl(*argument.tensor);
    if (placing == nullptr || is_number(*placing)) placing = &tensor;
    if (!is_number(tensor)) check_same_device(*placing, tensor);
  }
  return *placing;
}

template <size_t kCount>
[[gnu::noinline]] Tensor convert_and_compute(const ElementwiseRule& rule, Arguments<kCount> arguments, const Tensor* target) {
  Dims sizes;
  for (size_t i = 0; i < kCount; ++i) {
    if (arguments[i].tensor == nullptr) continue;
    const TensorImpl& tensor = checked(*arguments[i].tensor, "an operand");
    sizes = broadcast_sizes(sizes, tensor.sizes());
    if (contains(rule.kernel.mask_inputs, i) && tensor.dtype != kBool) fail("the mask must be bool, got {}", tensor.dtype);
  }
  const ScalarType dtype = dtype_to_compute_in(rule, arguments);
  const TensorImpl& placing = placing_operand(arguments);
  Backend& backend = placing.backend();
  if (target != nullptr) {
    const TensorImpl& written = impl(*target);
    check_same_device(written, placing);
    if (written.sizes() != sizes) fail("the result has shape {}, and does not fit in place into {}", sizes, written.sizes());
    if (category_of(dtype) > category_of(written.dtype)) fail("the result is {}, and does not fit in place into {}", dtype, written.dtype);
  }
  const bool in_place = target != nullptr && impl(*target).dtype == dtype;

  Tensor converted[kCount];
  for (size_t i = 0; i < kCount; ++i) {
    if (arguments[i].tensor == nullptr) continue;
    converted[i] = arguments[i].tensor->to(backend.device(), contains(rule.kernel.mask_inputs, i) ? kBool : dtype);
    arguments[i].tensor = &converted[i];
  }
  Tensor out = in_place ? *target : allocate(backend, rule.kernel.mask_output ? kBool : dtype, sizes);
  out = compute(rule, arguments, dtype, std::move(out), in_place);
  return target != nullptr && !in_place ? target->copy_(out) : out;
}

}  // namespace

ScalarType promoted_dtype(ArrayRef<Argument> arguments, unsigned skipped) {
  std::optional<ScalarType> groups[3];
  for (int i = 0; i < static_cast<int>(arguments.size()); ++i) {
    if (contains(skipped, i)) continue;
    const Tensor* tensor = arguments[i].tensor;
    std::optional<ScalarType>& group = groups[tensor == nullptr ? 2 : checked(*tensor, "an operand").rank() == 0 ? 1 : 0];
    group = promote(group.value_or(kBool), tensor != nullptr ? impl(*tensor).dtype : default_dtype(arguments[i].number));
  }
  std::optional<ScalarType> result;
  for (const std::optional<ScalarType>& group : groups) {
    if (group && (!result || category_of(*group) > category_of(*result))) result = group;
  }
  return result.value_or(kBool);
}

template <size_t kCount>
Tensor run_elementwise(const ElementwiseRule& rule, const Arguments<kCount>& arguments, const Tensor* target) {
  const TensorImpl* like = rule.kernel.mask_inputs == 0 ? uniform_operand(arguments) : nullptr;
  if (like == nullptr) return convert_and_compute(rule, arguments, target);
  Tensor out = target != nullptr ? *target : allocate_like(*like, rule.kernel.mask_output ? kBool : like->dtype);
  return compute(rule, arguments, like->dtype, std::move(out), target != nullptr);
}

template Tensor run_elementwise(const ElementwiseRule&, const Arguments<1>&, const Tensor*);
template Tensor run_elementwise(const ElementwiseRule&, const Arguments<2>&, const Tensor*);
template Tensor run_elementwise(const ElementwiseRule&, const Arguments<3>&, const Tensor*);
template Tensor run_elementwise(const ElementwiseRule&, const Arguments<4>&, const Tensor*);

}  // namespace tapewatch::detail
