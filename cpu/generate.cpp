// Arrays that are computed from the position alone.
#include <algorithm>

#include "core/philox.h"
#include "cpu/cpu_backend.h"
#include "cpu/parallel.h"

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
  visit_floating(call.dtype, [&]<class T>(T) {
    constexpr int64_t kCount = RandomBlock<T>::kCount;
    const auto first = static_cast<T>(call.first), second = static_cast<T>(call.second);
    const int64_t parts = parts_for(call.numel);
    parallel_for(parts, true, [&](int64_t part) {
      const Range blocks = share_of(ceil_div(call.numel, kCount), parts, part);
      for (int64_t i = blocks.begin; i < blocks.end; ++i) {
        const uint64_t block = call.first_block + static_cast<uint64_t>(i);
        const RandomBlock<T> drawn = call.distribution == Distribution::Uniform
                                         ? uniform_block(call.seed, block, first, second)
                                         : normal_block(call.seed, block, first, second);
        std::copy_n(drawn.values, std::min(kCount, call.numel - i * kCount), static_cast<T*>(call.out) + i * kCount);
      }
    });
  });
}

}  // namespace tapewatch::detail::cpu
