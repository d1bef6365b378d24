// Arrays that are computed from the position alone.
#include <algorithm>

#include "core/kernels/philox.h"
#include "cpu/cpu_backend.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {

void CpuBackend::run(const ArangeCall& call) {
  dispatch<AllTypes>(call.dtype, [&]<class T>(T) {
    const auto fill = [&]<class Wide>(Wide first, Wide stride) {
      for (int64_t i = 0; i < call.count; ++i) {
        const Wide value = first + static_cast<Wide>(i) * stride;
        static_cast<T*>(call.out)[i] =
            detail::convert<T>(static_cast<std::conditional_t<std::is_integral_v<Wide>, int64_t, double>>(value));
      }
    };
    if (call.start.isFloatingPoint() || call.step.isFloatingPoint())
      return fill(call.start.toDouble(), call.step.toDouble());
    fill(static_cast<uint64_t>(call.start.toLong()),
         static_cast<uint64_t>(call.step.toLong()));  // the products may wrap
  });
}

void CpuBackend::run(const RandomCall& call) {
  dispatch<FloatsAndInt64>(call.dtype, [&]<class T>(T) {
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
