// The CPU's elementwise kernels: one vector loop for each formula and dtype.
#include <utility>

#include "core/kernels/functor_list.h"
#include "cpu/runtime/tables.h"
#include "cpu/simd/tile.h"
#include "cpu/simd/vec_math.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

// Reads one input, a vector at a time. A repeated element is copied into the buffer `broadcast`, which is then read
// with a step of 0, so the loop needs no branch.
template <class T, bool kIsMask>
class Reader {
 public:
  using Element = std::conditional_t<kIsMask, bool, T>;
  static constexpr int kLanes = Vec<T>::kLanes;

  TW_PORTABLE Reader(const void* data, bool repeated, Element* broadcast)
      : next_(static_cast<const Element*>(data)), step_(repeated ? 0 : kLanes) {
    if (!repeated) return;
    if constexpr (kIsMask) {
      __builtin_memset(broadcast, *next_, kLanes);
    } else {
      T value;
      __builtin_memcpy(&value, data, sizeof value);
      Vec<T>(value).store(broadcast);
    }
    next_ = broadcast;
  }

  TW_PORTABLE auto load_next(int64_t count) {
    const Element* from = next_;
    next_ += step_;
    return std::conditional_t<kIsMask, Mask<T>, Vec<T>>::load(from, count);
  }

 private:
  const Element* next_;
  int64_t step_;
};

// Most of a backward pass is additions and multiplications, whose loop overhead costs as much as the formula.
template <class Formula>
constexpr bool kIsWorthUnrolling = false;
template <class Functor, int kFormula>
constexpr bool kIsWorthUnrolling<functors::Formula<Functor, kFormula>> =
    std::is_same_v<Functor, functors::Add> || std::is_same_v<Functor, functors::Mul> ||
    std::is_same_v<Functor, functors::Times>;

template <class Formula, class T, class Out, class... Readers>
TW_PORTABLE void apply_all(int64_t count, Out* out, Readers... readers) {
  constexpr int kLanes = Vec<T>::kLanes;
  if constexpr (kIsFloat<T> && kIsWorthUnrolling<Formula>) {
    constexpr int kUnroll = 4;
    for (; count >= kUnroll * kLanes; count -= kUnroll * kLanes, out += kUnroll * kLanes) {
      TW_UNROLLED (i, kUnroll) Formula::apply(readers.load_next(kLanes)...).store(out + i * kLanes, kLanes);
    }
  }
  for (; count >= kLanes; count -= kLanes, out += kLanes)
    Formula::apply(readers.load_next(kLanes)...).store(out, kLanes);
  if (count > 0) Formula::apply(readers.load_next(count)...).store(out, count);
}

template <class Formula, class T, size_t... kIndex>
void elementwise_kernel(int64_t count, void* out, const void* const* inputs, unsigned repeated) {
  union alignas(kVectorBytes) Broadcast {
    T values[Vec<T>::kLanes];
    bool flags[Vec<T>::kLanes];
  } broadcast[Formula::kArity];
  const auto reader = [&]<size_t kInput>() __attribute__((always_inline)) {
    const bool is_repeated = (repeated >> kInput & 1) != 0;
    if constexpr ((Formula::kMaskInputs >> kInput & 1) != 0) {
      return Reader<T, true>(inputs[kInput], is_repeated, broadcast[kInput].flags);
    } else {
      return Reader<T, false>(inputs[kInput], is_repeated, broadcast[kInput].values);
    }
  };
  using Out = std::conditional_t<Formula::kMaskOutput, bool, T>;
  apply_all<Formula, T>(count, static_cast<Out*>(out), reader.template operator()<kIndex>()...);
}

template <class Formula, class T>
constexpr ElementwiseFunction kernel_for() {
  if constexpr (Formula::kExists && (kIsFloat<T> || Formula::kTakesIntegers)) {
    return []<size_t... kIndex>(std::index_sequence<kIndex...>) { return &elementwise_kernel<Formula, T, kIndex...>; }
    (std::make_index_sequence<Formula::kArity>());
  } else {
    return nullptr;
  }
}

template <class... Formulas>
inline constexpr FunctorKernels kKernelsOf = {
    {{kernel_for<Formulas, uint8_t>(), kernel_for<Formulas, uint8_t>(), kernel_for<Formulas, int32_t>(),
      kernel_for<Formulas, int64_t>(), kernel_for<Formulas, float>(), kernel_for<Formulas, double>()}...}};

template <class List>
struct Table;
template <class... Functors>
struct Table<TypeList<Functors...>> {
  static constexpr FunctorKernels kEntries[] = {
      kKernelsOf<functors::Formula<Functors, 0>, functors::Formula<Functors, 1>, functors::Formula<Functors, 2>,
                 functors::Formula<Functors, 3>>...};
};

}  // namespace

constinit const InstructionSet kInstructionSet = {TW_ISA_NAME,       Table<functors::All>::kEntries,
                                                  &kFloatKernels,    &kPlaneKernels,
                                                  &kEdgeKernels,     &kEigenKernels,
                                                  &kFactorKernels,   &kReductionKernels,
                                                  &kNormKernels,     &kNarrowKernels,
                                                  &kWinogradKernels, factorise,
                                                  random_bits,       sample_linear};

}  // namespace tapewatch::detail::cpu::TW_ISA
