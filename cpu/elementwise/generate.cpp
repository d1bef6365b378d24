// Arrays that are computed from the position alone.
#include <algorithm>

#include "core/kernels/philox.h"
#include "cpu/cpu_backend.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {

void CpuBackend::sequence(void* out, ScalarType dtype, int64_t count, Scalar start, Scalar step) {
  visit_dtype(dtype, [&]<class T>(T) {
    const auto fill = [&]<class Number>(Number first, Number stride) {
      for (int64_t i = 0; i < count; ++i) {
        const Number value = first + static_cast<Number>(i) * stride;
        static_cast<T*>(out)[i] =
            detail::convert<T>(static_cast<std::conditional_t<std::is_integral_v<Number>, int64_t, double>>(value));
      }
    };
    if (start.isFloatingPoint() || step.isFloatingPoint()) return fill(start.toDouble(), step.toDouble());
    fill(static_cast<uint64_t>(start.toLong()), static_cast<uint64_t>(step.toLong()));  // the products may wrap
  });
}

void CpuBackend::random(const RandomCall& call) {
  visit_summable(call.dtype, [&]<class T>(T) {
    constexpr int64_t kCount = RandomBlock<T>::kCount;
    parallel_ranges(ceil_div(call.numel, kCount), kCount, [&](Range blocks) {
      for (int64_t i = blocks.begin; i < blocks.end; ++i) {
        std::copy_n(draw_block<T>(call, i).values, std::min(kCount, call.numel - i * kCount),
                    static_cast<T*>(call.out) + i * kCount);
      }
    });
  });
}

}  // namespace tapewatch::detail::cpu
