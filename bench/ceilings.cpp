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

double cpu_flops() {
  return best_rate([] {
    std::atomic<int64_t> total{0};
    tw::detail::cpu::parallel_for(tw::get_num_threads(), true, [&](int64_t /*thread*/) {
      total += tw::detail::cpu::kernels().reals->float32.spin(2'000'000);
    });
    return total.load();
  });
}

// Of cuBLAS on large matrices, without tensor cores.
double device_flops(tw::Device device) {
  constexpr int64_t kEdge = 8192;
  const tw::Tensor matrix = tw::randn({kEdge, kEdge}, device);
  return best_rate([&] {
    matrix.mm(matrix);
    tw::cuda::synchronize(device.index());
    return 2 * kEdge * kEdge * kEdge;
  });
}

// In place, so that no line is read only to be overwritten.
double bandwidth(tw::Device device) {
  const tw::Tensor array = tw::ones({int64_t{1} << (device.is_cuda() ? 28 : 27)}, device);
  return best_rate([&] {
    array.neg_();
    if (device.is_cuda()) tw::cuda::synchronize(device.index());
    return 2 * array.numel() * array.element_size();
  });
}

}  // namespace

Ceilings measure_ceilings(tw::Device device) {
  const Ceilings ceilings{device.is_cuda() ? device_flops(device) : cpu_flops(), bandwidth(device)};
  device.is_cuda() ? tw::cuda::empty_cache(device.index()) : tw::cpu::empty_cache();
  return ceilings;
}
