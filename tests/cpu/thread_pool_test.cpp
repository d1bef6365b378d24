// parallel_for and the thread pool. See Note [Thread pool].
#include <pthread.h>

#include <atomic>
#include <cfenv>
#include <csignal>
#include <latch>
#include <set>
#include <thread>

#include "cpu/runtime/parallel.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"

using namespace testing;
using tw::detail::cpu::parallel_for;

namespace {

class ThreadCount {
 public:
  explicit ThreadCount(int count) { tw::set_num_threads(count); }
  ~ThreadCount() { tw::set_num_threads(usual_); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;

 private:
  int usual_ = tw::get_num_threads();
};

// Runs `task` once on each thread. The tasks wait for each other, so no thread can run two.
void on_every_thread(const std::function<void(int64_t)>& task) {
  std::latch all_started(tw::get_num_threads());
  parallel_for(tw::get_num_threads(), true, [&](int64_t index) {
    all_started.arrive_and_wait();
    task(index);
  });
}

std::atomic<int> frozen_workers{0};
std::atomic<bool> stays_frozen{false};

}  // namespace

TEST_CASE("each task runs once, on any number of threads and from several callers") {
  for (const int threads : {1, 2, 7}) {
    const ThreadCount setting(threads);
    std::atomic<int> wrong{0};
    const auto call = [&] {
      for (int64_t count = 0; count < 300; ++count) {
        std::vector<int> runs(3 * (count % 20));
        parallel_for(count % 20, true,
                     [&](int64_t i) { parallel_for(3, true, [&](int64_t j) { ++runs[3 * i + j]; }); });
        if (runs != std::vector<int>(runs.size(), 1)) ++wrong;
      }
    };
    std::thread other(call);
    call();
    other.join();
    CHECK(wrong == 0);
  }
}

TEST_CASE("stalled workers delay no task") {
  constexpr int kWorkers = 3;
  const ThreadCount setting(1 + kWorkers);
  std::vector<pthread_t> threads(1 + kWorkers);
  on_every_thread([&](int64_t index) { threads[index] = pthread_self(); });
  // Block the workers in a signal handler, as if the scheduler did not run them.
  stays_frozen = true;
  const auto usual = std::signal(SIGPROF, [](int) {
    for (++frozen_workers; stays_frozen;) sched_yield();
    --frozen_workers;
  });
  for (const pthread_t thread : threads) {
    if (thread != pthread_self()) pthread_kill(thread, SIGPROF);
  }
  while (frozen_workers < kWorkers) sched_yield();
  for (const int64_t count : {2, 4, 50}) {
    std::vector<pthread_t> ran_on(count);
    parallel_for(count, true, [&](int64_t index) { ran_on[index] = pthread_self(); });
    CHECK(ran_on == std::vector<pthread_t>(count, pthread_self()));
  }
  stays_frozen = false;
  while (frozen_workers > 0) sched_yield();
  static_cast<void>(std::signal(SIGPROF, usual));
  on_every_thread([&](int64_t index) { threads[index] = pthread_self(); });
  CHECK(std::set(threads.begin(), threads.end()).size() == threads.size());
}

TEST_CASE("an exception on a worker thread reaches the caller, and the pool goes on") {
  const ThreadCount setting(3);
  for (const int64_t thrower : {0, 1, 2}) {
    CHECK_THROWS_AS(on_every_thread([&](int64_t index) {
                      if (index == thrower) throw std::domain_error("on purpose");
                    }),
                    std::domain_error);
  }
}

TEST_CASE("worker threads use their caller's rounding mode, and block the host program's signals") {
  const ThreadCount setting(3);
  for (const int rounding : {FE_DOWNWARD, FE_TONEAREST}) {
    std::vector<int> modes(3);
    std::fesetround(rounding);
    on_every_thread([&](int64_t index) { modes[index] = std::fegetround(); });
    CHECK(modes == std::vector<int>(3, rounding));
  }
  std::atomic<int> interruptible{0};
  on_every_thread([&](int64_t /*index*/) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    if (sigismember(&blocked, SIGTERM) == 0) ++interruptible;
  });
  CHECK(interruptible == 1);
}
