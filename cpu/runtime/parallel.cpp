#include "cpu/runtime/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "core/frame.h"
#include "cpu/cpu_backend.h"
#include "cpu/runtime/cores.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/thread_pool.h"
#include "tapewatch/runtime.h"

namespace tapewatch {

using detail::cpu::kMostThreads;

namespace {

constinit std::atomic<int> requested_threads{0};
constinit std::atomic<int> most_by_default{0};

// A child of fork() is often given cores of its own.
[[maybe_unused]] const int kForgetsCores = pthread_atfork(nullptr, nullptr, [] { most_by_default = 0; });

int find_most_by_default() {
  const char* const setting = std::getenv("OMP_NUM_THREADS");
  if (setting != nullptr && std::strtol(setting, nullptr, 10) > 0) return kMostThreads;
  const cpu_set_t cores = detail::cpu::allowed_cores();
  return std::min(CPU_COUNT(&cores) > 0 ? CPU_COUNT(&cores) : kMostThreads, detail::cpu::cgroup_quota());
}

}  // namespace

int get_num_threads() {
  if (const int requested = requested_threads.load(std::memory_order_relaxed); requested > 0) return requested;
  if (most_by_default == 0) most_by_default = find_most_by_default();
  return std::min(omp_get_max_threads(), most_by_default.load());
}

void set_num_threads(int count, CallSite site) {
  const detail::Frame frame("set_num_threads", site);
  if (count < 1 || count > kMostThreads) detail::fail("the count must be from 1 to {}, got {}", kMostThreads, count);
  requested_threads.store(count, std::memory_order_relaxed);
}

namespace detail::cpu {

int CpuBackend::threads() const { return get_num_threads(); }

int64_t CpuBackend::spin(ScalarType dtype) {
  constexpr int64_t kRounds = 200'000;
  const auto run = dispatch<Floats>(dtype, []<class T>(T) { return kernels().floats->of<T>().spin; });
  std::atomic<int64_t> total{0};
  parallel_for(threads(), true, [&](int64_t /*thread*/) { total += run(kRounds); });
  return total;
}

int64_t parts_for(int64_t elements) {
  return elements < kParallelElements ? 1 : std::min<int64_t>(get_num_threads(), 2 * elements / kParallelElements);
}

void run_tasks(int64_t count, void (*run)(const void*, int64_t), const void* task) {
  // In a parallel region of the host's, the other cores are taken.
  const int threads = omp_in_parallel() != 0 ? 1 : get_num_threads();
  if (threads > 1 && try_to_run_on_pool(threads, count, run, task)) return;
  for (int64_t index = 0; index < count; ++index) run(task, index);
}

}  // namespace detail::cpu
}  // namespace tapewatch
