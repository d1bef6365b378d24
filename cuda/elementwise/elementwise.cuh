// One kernel per formula and dtype. They are many, so three files share their compilation.
#pragma once

#include <utility>

#include "cuda/elementwise/number.cuh"
#include "cuda/runtime/offset_calculator.cuh"

namespace tapewatch::detail::gpu {

struct ElementwiseArguments {
  OffsetCalculator<1 + kMaxElementwiseInputs> walk;  // the output, then the inputs
  void* out;
  const void* inputs[kMaxElementwiseInputs];  // null for a number
  uint64_t numbers[kMaxElementwiseInputs];    // each in the low bytes
};

template <class Formula, class T>
struct ApplyElementwise {
  static constexpr int kThreads = 256;
  static constexpr int kSize = Pack<T>::kSize;
  using Place = OffsetCalculator<1 + kMaxElementwiseInputs>::Place;

  template <int kInput>
  static constexpr bool kIsMask = (Formula::kMaskInputs >> kInput & 1) != 0;

  template <int kInput>
  __device__ auto read(const Place& place) const {
    using Element = std::conditional_t<kIsMask<kInput>, uint8_t, T>;
    if (const auto* data = static_cast<const Element*>(arguments.inputs[kInput]); data != nullptr)
      return load_pack<kSize>(data + place.offsets[1 + kInput], arguments.walk.step(1 + kInput), place.count);
    const uint64_t bits = arguments.numbers[kInput];
    Element number;
    memcpy(&number, &bits, sizeof number);
    Pack<Element, kSize> repeated;
#pragma unroll
    for (Element& value : repeated.values) value = number;
    return repeated;
  }

  template <int kInput, class Element>
  __device__ static auto wrapped(Element value) {
    if constexpr (kIsMask<kInput>) {
      return Mask<T>{value != 0};
    } else {
      return Number<T>(value);
    }
  }

  template <int... kInput, class... Packs>
  __device__ void compute(const Place& place, const Packs&... packs) const {
    using Out = std::conditional_t<Formula::kMaskOutput, uint8_t, T>;
    Pack<Out, kSize> result;
#pragma unroll
    for (int i = 0; i < kSize; ++i) result.values[i] = Formula::apply(wrapped<kInput>(packs.values[i])...).value;
    store_pack(result, static_cast<Out*>(arguments.out) + place.offsets[0], arguments.walk.step(0), place.count);
  }

  template <int... kInput>
  __device__ void apply(const Place& place, std::integer_sequence<int, kInput...> /*unused*/) const {
    compute<kInput...>(place, read<kInput>(place)...);
  }

  __device__ void operator()() const {
    if (thread_number() >= arguments.walk.packs()) return;
    apply(arguments.walk.template locate<1 + Formula::kArity>(thread_number()),
          std::make_integer_sequence<int, Formula::kArity>());
  }

  ElementwiseArguments arguments;
};

using ElementwiseLauncher = void (*)(const StreamGuard& work, const ElementwiseArguments& arguments);

template <class Formula, class T>
void launch_elementwise(const StreamGuard& work, const ElementwiseArguments& arguments) {
  launch(work, ApplyElementwise<Formula, T>{arguments}, arguments.walk.packs());
}

template <class Formula, class T>
constexpr ElementwiseLauncher launcher_of() {
  if constexpr (Formula::kExists && (std::is_floating_point_v<T> || Formula::kTakesIntegers)) {
    return &launch_elementwise<Formula, T>;
  } else {
    return nullptr;
  }
}

template <class T, class... Functors>
ElementwiseLauncher find_launcher(ElementwiseKernel kernel, TypeList<Functors...> /*unused*/) {
  using functors::Formula;
  static constexpr ElementwiseLauncher kLaunchers[][1 + kMaxGradients] = {
      {launcher_of<Formula<Functors, 0>, T>(), launcher_of<Formula<Functors, 1>, T>(),
       launcher_of<Formula<Functors, 2>, T>(), launcher_of<Formula<Functors, 3>, T>()}...};
  return kLaunchers[kernel.functor][kernel.formula];
}

ElementwiseLauncher float32_launcher(ElementwiseKernel kernel);
ElementwiseLauncher float64_launcher(ElementwiseKernel kernel);

}  // namespace tapewatch::detail::gpu
