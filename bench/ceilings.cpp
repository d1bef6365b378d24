#include "bench/ceilings.h"

#include <tapewatch/tapewatch.h>

#include <algorithm>
#include <atomic>
#include <chrono>

#include "cpu/instruction_sets.h"
#include "cpu/parallel.h"

namespace {

namespace tw = tapewatch;

// `work` returns how much it did.
template <class Work>
double best_rate(const Work& work) {
  double best = 0;
  for (int attempt = 0; attempt < 15; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    const auto amount = static_cast<double>(work());
    best = std::max(best, amount / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace

Ceilings measure_ceilings() {
  const double flops = best_rate([] {
    std::atomic<int64_t> total{0};
    tw::detail::cpu::parallel_for(tw::get_num_threads(), true, [&](int64_t /*thread*/) {
      total += tw::detail::cpu::kernels().reals->float32.spin(2'000'000);
    });
    return total.load();
  });
  // In place, so that no line is read only to be overwritten.
  const tw::Tensor array = tw::ones({int64_t{1} << 27});
  const double bytes = best_rate([&] { return 2 * array.neg_().numel() * array.element_size(); });
  return {flops, bytes};
}
