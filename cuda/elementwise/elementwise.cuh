// The elementwise kernel. It has an instance for each formula and dtype, so elementwise.cu, float32.cu, float64.cu and
// narrow.cu divide them up and compile in parallel.
#pragma once

#include <utility>

#include "cuda/elementwise/number.cuh"
#include "cuda/runtime/offset_calculator.cuh"
#include "cuda/runtime/stored.cuh"

namespace tapewatch::detail::gpu {

struct ElementwiseArguments {
  OffsetCalculator<1 + kMaxElementwiseInputs> indexer;  // the output, then the inputs
  void* out;
  const void* inputs[kMaxElementwiseInputs];  // null for a scalar
  uint64_t scalars[kMaxElementwiseInputs];    // a scalar's bits, in the low bytes
  Format format;
};

// Packs of 16 narrow bytes would double the code of each formula.
constexpr int pack_size_for(size_t element_bytes) {
  return element_bytes == 2 ? 4 : static_cast<int>(16 / element_bytes);
}

template <class Formula, int kInput>
inline constexpr bool kIsMaskInput = (Formula::kMaskInputs >> kInput & 1) != 0;

// An element as the formula takes it.
template <class Formula, int kInput, class T, class Element>
__device__ auto as_input(Element value) {
  if constexpr (kIsMaskInput<Formula, kInput>) {
    return Mask<T>{value != 0};
  } else {
    return Number<T>(value);
  }
}

// A thread applies the formula to one pack.
template <class Formula, class Stored>
struct ApplyElementwise {
  static constexpr int kThreads = 256;
  static constexpr int kSize = pack_size_for(sizeof(Stored));
  using T = Wide<Stored>;
  using Location = OffsetCalculator<1 + kMaxElementwiseInputs>::Location;

  template <int kInput>
  __device__ auto read(const Location& location) const {
    using Element = std::conditional_t<kIsMaskInput<Formula, kInput>, uint8_t, Stored>;
    if (const auto* data = static_cast<const Element*>(arguments.inputs[kInput]); data != nullptr)
      return arguments.format.widen(
          load_pack<kSize>(data + location.offsets[1 + kInput], arguments.indexer.step(1 + kInput), location.count));
    const uint64_t bits = arguments.scalars[kInput];
    Wide<Element> scalar;
    memcpy(&scalar, &bits, sizeof scalar);
    Pack<Wide<Element>, kSize> repeated;
#pragma unroll
    for (auto& value : repeated.values) value = scalar;
    return repeated;
  }

  template <int... kInput, class... Packs>
  __device__ void compute(const Location& location, const Packs&... packs) const {
    using Out = std::conditional_t<Formula::kMaskOutput, uint8_t, Stored>;
    Pack<Wide<Out>, kSize> result;
    TW_UNROLLED (i, kSize) result.values[i] = Formula::apply(as_input<Formula, kInput, T>(packs.values[i])...).value;
    store_pack(arguments.format.round<Out>(result), static_cast<Out*>(arguments.out) + location.offsets[0],
               arguments.indexer.step(0), location.count);
  }

  template <int... kInput>
  __device__ void apply(const Location& location, std::integer_sequence<int, kInput...> /*unused*/) const {
    compute<kInput...>(location, read<kInput>(location)...);
  }

  __device__ void operator()() const {
    if (thread_number() >= arguments.indexer.packs()) return;
    apply(arguments.indexer.template get<1 + Formula::kArity>(thread_number()),
          std::make_integer_sequence<int, Formula::kArity>());
  }

  ElementwiseArguments arguments;
};

using ElementwiseLauncher = void (*)(const StreamGuard& guard, const ElementwiseArguments& arguments);

template <class Formula, class T>
void launch_elementwise(const StreamGuard& guard, const ElementwiseArguments& arguments) {
  launch(guard, ApplyElementwise<Formula, T>{arguments}, arguments.indexer.packs());
}

// Null if the formula does not exist, or does not take T.
template <class Formula, class T>
constexpr ElementwiseLauncher launcher_of() {
  if constexpr (Formula::kExists && (std::is_floating_point_v<Wide<T>> || Formula::kTakesIntegers)) {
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
ElementwiseLauncher narrow_launcher(ElementwiseKernel kernel);

}  // namespace tapewatch::detail::gpu
