// The library in a host process: cgroup CPU quotas, the host's own OpenMP, fork(), and small stacks.
#include <omp.h>
#include <pthread.h>
#include <sys/wait.h>

#include <atomic>
#include <climits>
#include <csignal>
#include <latch>
#include <thread>

#include "cpu/runtime/cores.h"
#include "cpu/runtime/parallel.h"
#include "tests/ops/records/samples.h"
#include "tests/support/catch.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/targets.h"

using namespace testing;
using tw::detail::cpu::parallel_for;

namespace {

// Evaluates `condition` in a forked child. An alarm ends a child that hangs.
bool holds_in_child(const std::function<bool()>& condition) {
  const pid_t child = fork();
  if (child == 0) {
    static_cast<void>(std::signal(SIGALRM, SIG_DFL));
    alarm(60);
    _exit(condition() ? 0 : 1);
  }
  int status = 1;
  return waitpid(child, &status, 0) == child && status == 0;
}

// Runs a training step that takes the locks of the allocators, the generator, the scopes and the hooks.
bool trains() {
  const tw::Scope scope("step");
  const Tensor x = tw::rand({1 << 17}, tw::requires_grad());
  x.register_hook([](const Tensor& gradient) { return gradient; });
  (x * 3).sum().backward();
  return x.grad().equal(tw::full_like(x, 3));
}

// Hangs unless a worker thread runs one of the two tasks.
bool has_a_worker() {
  std::latch both_started(2);
  parallel_for(2, true, [&](int64_t /*index*/) { both_started.arrive_and_wait(); });
  return true;
}

// Runs `work` on a thread with a 64 KiB stack. A large guard region turns any overflow into a crash.
void on_small_stack(std::function<void()> work) {
  constexpr size_t kStackBytes = 64 << 10, kGuardBytes = 4 << 20;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setguardsize(&attributes, kGuardBytes);
  // On some architectures, the minimum stack size is larger.
  pthread_attr_setstacksize(&attributes, std::max<size_t>(kStackBytes, PTHREAD_STACK_MIN));
  pthread_t thread{};
  const auto enter = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  REQUIRE(pthread_create(&thread, &attributes, enter, &work) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

void expect_same_on_small_stack(const Op& op, const Tensors& inputs) {
  const auto results = [&] {
    Tensors leaves, all;
    for (const Tensor& input : inputs) leaves.push_back(input.detach().requires_grad_(input.is_floating_point()));
    all.push_back(op(leaves));
    if (all[0].requires_grad()) all[0].square().sum().backward();
    for (const Tensor& input : leaves) {
      if (input.grad().defined()) all.push_back(input.grad());
    }
    return all;
  };
  Tensors actual;
  on_small_stack([&] { actual = results(); });
  const Tensors expected = results();
  for (size_t i = 0; i < expected.size(); ++i) CHECK(actual.at(i).allclose(expected[i], 0, 0, true));
}

}  // namespace

TEST_CASE("the quota is the tightest of a cgroup and its parents") {
  const auto quota_of = [](const std::vector<std::pair<std::string, std::string>>& files) {
    const ScratchFolder root;
    for (const auto& [name, text] : files) {
      std::filesystem::create_directories((root / name).parent_path());
      root.write(name, text);
    }
    return tw::detail::cpu::cgroup_quota(root / ".");
  };
  const std::string groups = "proc/self/cgroup", top = "sys/fs/cgroup/";
  CHECK(quota_of({}) == INT_MAX);
  CHECK(quota_of({{groups, "0::/\n"}, {top + "cpu.max", "max 100000\n"}}) == INT_MAX);
  CHECK(quota_of({{groups, "0::/\n"}, {top + "cpu.max", "20000 100000\n"}}) == 1);
  CHECK(quota_of({{groups, "0::/jobs/a:b\n"},
                  {top + "jobs/cpu.max", "250000 100000\n"},
                  {top + "jobs/a:b/cpu.max", "800000 100000\n"}}) == 3);
  CHECK(quota_of({{groups, "3:cpuset:/other\n2:cpu,cpuacct:/job\n0::/\n"},
                  {top + "cpu/cpu.cfs_quota_us", "-1\n"},
                  {top + "cpu/cpu.cfs_period_us", "100000\n"},
                  {top + "cpu/other/cpu.cfs_quota_us", "100\n"},
                  {top + "cpu/other/cpu.cfs_period_us", "100\n"},
                  {top + "cpu/job/cpu.cfs_quota_us", "100000\n"},
                  {top + "cpu/job/cpu.cfs_period_us", "25000\n"}}) == 4);
  // A container that sees its own group at the top.
  CHECK(quota_of({{groups, "4:cpu:/docker/1f\n"},
                  {top + "cpu/cpu.cfs_quota_us", "200000\n"},
                  {top + "cpu/cpu.cfs_period_us", "100000\n"}}) == 2);
}

TEST_CASE("a call from the host's parallel region stays on its thread") {
  tw::set_num_threads(4);
  std::atomic<int> elsewhere{0}, team{0};
#pragma omp parallel num_threads(2)
  {
    ++team;
    parallel_for(4, true, [&, caller = std::this_thread::get_id()](int64_t /*index*/) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));  // gives any worker time to start
      if (std::this_thread::get_id() != caller) ++elsewhere;
    });
  }
  CHECK(team == 2);
  CHECK(elsewhere == 0);
}

TEST_CASE("a child of fork() has workers of its own, whatever other threads were doing") {
  tw::set_num_threads(2);
  REQUIRE(has_a_worker());
  CHECK(holds_in_child([] { return has_a_worker() && holds_in_child(has_a_worker); }));
  const auto keep_training = [](const std::stop_token& stop) {
    while (!stop.stop_requested()) trains();
  };
  // This loop holds the host cache's lock for most of its time.
  const auto keep_allocating = [](const std::stop_token& stop) {
    for (; !stop.stop_requested(); tw::cpu::empty_cache()) tw::empty({1 << 20});
  };
  const std::jthread first(keep_training), second(keep_allocating);
  for (int round = 0; round < 30; ++round) REQUIRE(holds_in_child([] { return trains() && has_a_worker(); }));
}

TEST_CASE("workers exit with the last thread that has used them") {
  tw::set_num_threads(2);
  bool has_ended = false;
  // In the child this is the only thread, and the process ends with it.
  std::thread([&] {
    const pid_t child = fork();
    if (child == 0) {
      timer_t timer{};
      sigevent kill_it{};
      kill_it.sigev_signo = SIGKILL;  // workers block all other signals
      const itimerspec late{{}, {60, 0}};
      timer_create(CLOCK_MONOTONIC, &kill_it, &timer);
      timer_settime(timer, 0, &late, nullptr);
      has_a_worker();
      return;
    }
    int status = 1;
    has_ended = waitpid(child, &status, 0) == child && status == 0;
  }).join();
  CHECK(has_ended);
}

TEST_CASE("workers started by a low-priority thread do not serve a higher-priority one") {
  CHECK(holds_in_child([] {
    tw::set_num_threads(2);
    has_a_worker();
    tw::set_num_threads(3);
    std::thread([] {
      const sched_param none{};
      sched_setscheduler(0, SCHED_IDLE, &none);
      trains();
    }).join();
    std::latch all_started(3);
    std::atomic<int> idle{0};
    parallel_for(3, true, [&](int64_t /*index*/) {
      all_started.arrive_and_wait();
      if (sched_getscheduler(0) == SCHED_IDLE) ++idle;
    });
    return idle == 0;
  }));
}

TEST_CASE("every op runs on a small stack") {
  tw::set_num_threads(1);
  for_each_case([](const Record& /*record*/, const Case& entry) {
    for (const Storing storing : kStorings)
      expect_same_on_small_stack(entry.run, tensors_for(entry, sample(entry), tw::kFloat64, storing));
  });
}

TEST_CASE("large matrices, convolutions and reports fit on a small stack") {
  tw::set_num_threads(1);
  on_each_instruction_set([] {
    for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64}) {
      for (const int64_t n : {25, 40, 90, 127, 200}) {
        const Tensor a = tw::rand({n, n}, dtype) + n * tw::eye(n, dtype), columns = tw::rand({n, n}, dtype).t();
        expect_same_on_small_stack(RUN(tw::linalg_cholesky(x[0]).inverse().mm(x[0]).matmul(x[0][0])), {a});
        expect_same_on_small_stack(RUN(tw::linalg_solve(x[0], x[1]) * (x[0] / n).det()), {a, columns});
        expect_same_on_small_stack(RUN(x[0].clamp(x[1], x[2]).pow(x[0])), {columns, columns.flip(0).t(), a.t()});
      }
      for (const auto& [channels, groups] : {std::pair(4, 1), {40, 1}, {40, 40}}) {
        const Tensor image = tw::rand({2, channels, 5, 12, 20}, dtype);
        expect_same_on_small_stack(
            [by = groups](const Tensors& x) { return tw::group_norm(tw::conv3d(x[0], x[1], {}, 1, 1, 1, by), 2); },
            {image, tw::rand({channels, channels / groups, 3, 3, 3}, dtype)});
      }
    }
  });
  std::string page;
  on_small_stack([&] {
    const tw::Profiler profiler;
    trains();
    const tw::Report report = profiler.report();
    page = report.text() + report.json() + report.html();
  });
  CHECK(mentions(page, "process_test.cpp"));
}
