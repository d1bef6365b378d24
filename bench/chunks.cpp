// Shows how finely a step's work is split for a machine of 64 threads, without needing one. The linker sends the pool's
// loops here, where each chunk is run and timed on this thread.
// usage: chunks NAME:SIZE...
#include <fmt/format.h>
#include <tapewatch/tapewatch.h>

#include <algorithm>
#include <chrono>

#include "cpu/runtime/parallel.h"
#include "workloads.h"

namespace {

constexpr int kThreads = 64;

// In seconds. The work of all loops, of those with a chunk for each thread, and the time that threads would take.
struct Totals {
  double parallel = 0, in_enough_chunks = 0, on_16 = 0, on_64 = 0;
};
Totals totals;

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// The thread that is free first takes the next chunk.
double time_on(int threads, const std::vector<double>& chunks) {
  std::vector<double> ends(threads);
  for (const double chunk : chunks) *std::ranges::min_element(ends) += chunk;
  return std::ranges::max(ends);
}

}  // namespace

bool time_chunks(int threads, int64_t count, tapewatch::detail::cpu::TaskFunction run,
                 const void* task) asm("__wrap_" POOL_SYMBOL);

bool time_chunks(int /*threads*/, int64_t count, tapewatch::detail::cpu::TaskFunction run, const void* task) {
  static bool is_running = false;
  if (std::exchange(is_running, true)) return false;
  std::vector<double> chunks(count);
  for (int64_t i = 0; i < count; ++i) chunks[i] = seconds_of([&] { run(task, i); });
  totals.parallel += time_on(1, chunks);
  if (count >= kThreads) totals.in_enough_chunks += time_on(1, chunks);
  totals.on_16 += time_on(16, chunks);
  totals.on_64 += time_on(kThreads, chunks);
  is_running = false;
  return true;
}

int main(int argc, char** argv) try {
  fmt::print("| workload | serial | in 64 chunks or more | bound on 16 threads | on 64 |\n|---|---|---|---|---|\n");
  for (const std::string& word : std::vector<std::string>(argv + 1, argv + argc)) {
    const size_t colon = word.find(':');
    const Workload workload =
        make_workload(word.substr(0, colon), std::stoll(word.substr(colon + 1)), "contiguous", "cpu", "float32");
    const auto warm_step_for = [&](int threads) {
      tapewatch::set_num_threads(threads);
      workload.step();
      workload.step();
      totals = {};
      return seconds_of(workload.step);
    };
    // Smaller chunks may repeat some work, so the speed-ups are over a step that is split for one thread.
    const double alone = warm_step_for(1), step = warm_step_for(kThreads), serial = step - totals.parallel;
    fmt::print("| `{}` | {:.1f}% | {:.0f}% | {:.1f}x | {:.1f}x |\n", word, 100 * serial / step,
               100 * totals.in_enough_chunks / step, alone / (serial + totals.on_16), alone / (serial + totals.on_64));
  }
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "chunks: %s\n", error.what()));
  return 1;
}
