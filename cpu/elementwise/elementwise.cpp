// Elementwise formulas, conversions, arange and random values.
#include <algorithm>
#include <cstring>

#include "core/kernels/functor_list.h"
#include "core/kernels/philox.h"
#include "cpu/cpu_backend.h"
#include "cpu/elementwise/strided_loop.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {
namespace {

const void* input_of(const ElementwiseCall& call, int input) {
  return call.is_scalar(input) ? call.scalars[input].bytes : call.inputs[input].data;
}

[[gnu::noinline]] void run_strided(const ElementwiseCall& call) {
  const int64_t bytes = size_of(call.dtype);
  LoopOperand operands[1 + kMaxElementwiseInputs] = {{call.out, call.kernel.mask_output ? 1 : bytes}};
  for (int i = 0; i < call.kernel.arity; ++i)
    operands[1 + i] = {input_of(call, i), contains(call.kernel.mask_inputs, i) ? 1 : bytes};
  // A narrow call's scalar is a float32, and cannot be copied as it is.
  const bool is_copy = call.kernel.functor == kElementwiseKernel<functors::Identity>.functor &&
                       !(is_narrow(call.dtype) && call.is_scalar(0));
  strided_loop(call.loop_shape(), {operands, 1U + call.kernel.arity}, {kernels(), call}, is_copy);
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

void CpuBackend::run(const ElementwiseCall& call) {
  const InstructionSet* set = chosen_instruction_set.load(std::memory_order_relaxed);
  if (set == nullptr || !call.is_dense() || call.numel >= kParallelElements) return run_strided(call);
  const void* inputs[kMaxElementwiseInputs];
  for (int i = 0; i < call.kernel.arity; ++i) inputs[i] = input_of(call, i);
  LoopKernel(*set, call)(call.numel, call.out, inputs, call.scalar_inputs);
}

void CpuBackend::run(const ConvertCall& call) {
  const ElementwiseFunction kernel = dispatch<AllTypes>(call.out_dtype, [&]<class To>(To) {
    return dispatch<AllTypes>(call.in_dtype, []<class From>(From) -> ElementwiseFunction {
      if constexpr (kIsNarrow<To> && std::is_same_v<From, float>) {
        return kernels().narrow->of(dtype_of<To>()).round;
      } else if constexpr (kIsNarrow<From> && std::is_same_v<To, float>) {
        return kernels().narrow->of(dtype_of<From>()).widen;
      } else {
        // As bytes, bools convert without a branch.
        return convert_kernel<To, std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>>;
      }
    });
  });
  strided_loop(call.shape, {{call.out, size_of(call.out_dtype)}, {call.in, size_of(call.in_dtype)}}, kernel, false);
}

void CpuBackend::run(const ArangeCall& call) {
  dispatch<BuiltInTypes>(call.dtype, [&]<class T>(T) {
    const auto fill = [&]<class Wide>(Wide start, Wide step) {
      using Value = std::conditional_t<std::is_integral_v<Wide>, int64_t, double>;
      // The inner loop counts in 32 bits, since SSE2 converts no wider integers to double.
      constexpr int64_t kBlock = 1024;
      parallel_ranges(ceil_div(call.count, kBlock), kBlock, [&](Range blocks) {
        for (int64_t done = blocks.begin * kBlock; done < blocks.end * kBlock; done += kBlock) {
          T* const out = static_cast<T*>(call.out) + done;
          const auto first = static_cast<Wide>(call.first + done);
          for (int i = 0, count = static_cast<int>(std::min(kBlock, call.count - done)); i < count; ++i)
            out[i] = detail::convert<T>(static_cast<Value>(start + (first + static_cast<Wide>(i)) * step));
        }
      });
    };
    if (call.start.isFloatingPoint() || call.step.isFloatingPoint())
      return fill(call.start.toDouble(), call.step.toDouble());
    fill(static_cast<uint64_t>(call.start.toLong()),
         static_cast<uint64_t>(call.step.toLong()));  // the products may wrap
  });
}

void CpuBackend::run(const RandomCall& call) {
  dispatch<FloatsAndInt64>(call.dtype, [&]<class T>(T) {
    constexpr int64_t kCount = RandomBlock<T>::kCount, kBlocksAtOnce = 128, kAtOnce = kBlocksAtOnce * kCount;
    parallel_ranges(ceil_div(call.numel, kAtOnce), 2 * kAtOnce, [&](Range chunk) {
      RandomBits bits[kBlocksAtOnce];
      RandomBlock<T> blocks[kBlocksAtOnce];
      for (int64_t done = chunk.begin * kAtOnce; done < chunk.end * kAtOnce; done += kAtOnce) {
        const int64_t values = std::min(kAtOnce, call.numel - done), count = ceil_div(values, kCount);
        const RandomPosition first = position_of_block(call, done / kCount);
        kernels().random_bits(first.seed, first.block, count, bits);
        for (int64_t i = 0; i < count; ++i) blocks[i] = distributed<T>(call, bits[i]);
        std::memcpy(static_cast<T*>(call.out) + done, blocks, values * sizeof(T));
      }
    });
  });
}

void CpuBackend::run(const CheckCall& call) {
  if (*call.has_failed) fail("{}", call.cause);
}

}  // namespace tapewatch::detail::cpu
