// Elementwise formulas and conversions.
#include "core/kernels/functor_list.h"
#include "cpu/cpu_backend.h"
#include "cpu/elementwise/strided_loop.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {
namespace {

ElementwiseFunction kernel_for(const InstructionSet& set, const ElementwiseCall& call) {
  return set.functors[call.kernel.functor].formulas[call.kernel.formula][static_cast<int>(call.dtype)];
}

[[gnu::noinline]] void loop_in_chunks(const ElementwiseCall& call) {
  constexpr int64_t kStandsStill[kMaxRank] = {};
  const ElementwiseLayout layout = call.layout != nullptr ? *call.layout : ElementwiseLayout{call.numel, nullptr, {}};
  const int64_t bytes = size_of(call.dtype);
  LoopOperand operands[1 + kMaxElementwiseInputs] = {
      {call.out, call.kernel.mask_output ? 1 : bytes, layout.out_strides}};
  for (int i = 0; i < call.kernel.arity; ++i) {
    operands[1 + i] = {call.inputs[i], contains(call.kernel.mask_inputs, i) ? 1 : bytes,
                       contains(call.numbers, i) ? kStandsStill : layout.input_strides[i]};
  }
  strided_loop(layout.sizes, {operands, 1U + call.kernel.arity}, kernel_for(kernels(), call),
               call.kernel.functor == kElementwiseKernel<functors::Identity>.functor);
}

template <class To, class From>
void convert_kernel(int64_t count, void* out, const void* const* inputs, unsigned repeated) {
  auto* to = static_cast<To*>(out);
  const auto* from = static_cast<const From*>(inputs[0]);
  if (repeated != 0) {
    std::fill_n(to, count, detail::convert<To>(*from));
  } else {
    std::transform(from, from + count, to, [](From value) { return detail::convert<To>(value); });
  }
}

}  // namespace

void CpuBackend::map(const ElementwiseCall& call) {
  const InstructionSet* set = chosen_instruction_set.load(std::memory_order_relaxed);
  if (set == nullptr || call.layout != nullptr || call.numel >= kParallelElements) return loop_in_chunks(call);
  kernel_for(*set, call)(call.numel, call.out, call.inputs, call.numbers);
}

void CpuBackend::convert(IntArrayRef sizes, StridedArray out, StridedArray in) {
  const ElementwiseFunction kernel = visit_dtype(out.dtype, [&]<class To>(To) {
    // As bytes, bools convert without a branch.
    return visit_dtype(in.dtype, []<class From>(From) -> ElementwiseFunction {
      return convert_kernel<To, std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>>;
    });
  });
  strided_loop(sizes, {{out.data, size_of(out.dtype), out.strides}, {in.data, size_of(in.dtype), in.strides}}, kernel,
               false);
}

}  // namespace tapewatch::detail::cpu
