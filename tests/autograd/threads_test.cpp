// Tensors that move between threads. The preset `threads` runs these under ThreadSanitizer.
#include <deque>
#include <latch>
#include <mutex>
#include <thread>

#include "tests/support/catch.h"
#include "tests/support/checks.h"

using namespace testing;

namespace {

void on_threads(int count, const std::function<void(int)>& work) {
  std::latch start(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int number = 0; number < count; ++number) {
    threads.emplace_back([&, number] {
      start.arrive_and_wait();
      work(number);
    });
  }
}

}  // namespace

TEST_CASE("graphs are recorded, run and freed on different threads, which end in between") {
  constexpr int kThreads = 4, kRounds = 20, kEach = 10;
  const Tensor weight = tw::ones({300}, tw::dtype(tw::kFloat64).requires_grad(true));
  std::mutex mutex;
  std::deque<Tensor> recorded, finished;
  const auto take = [&](std::deque<Tensor>& queue) {
    const std::lock_guard lock(mutex);
    Tensor first = queue.empty() ? Tensor() : std::move(queue.front());
    if (first.defined()) queue.pop_front();
    return first;
  };
  const auto put = [&](std::deque<Tensor>& queue, Tensor tensor) {
    const std::lock_guard lock(mutex);
    queue.push_back(std::move(tensor));
  };
  for (int round = 0; round < kRounds; ++round) {
    on_threads(kThreads, [&](int number) {
      const tw::Profiler profiler;
      const tw::Scope scope("thread " + std::to_string(number));
      for (int i = 0; i < kEach; ++i) {
        if (Tensor loss = take(recorded); loss.defined()) {
          loss.backward();
          put(finished, std::move(loss));
        }
        const Tensor squares = weight.slice(0, 0, 200).square();
        squares.register_hook([](const Tensor& gradient) { return gradient * 0.5; });
        put(recorded, squares.sum());
        take(finished);
      }
    });
  }
  for (const Tensor& loss : recorded) loss.backward();
  CHECK(holds(weight.grad().slice(0, 199, 201), {kThreads * kRounds * kEach, 0}));
}

TEST_CASE("threads share a view whose base has a new grad_fn, and add recorded gradients to one leaf") {
  constexpr int kThreads = 4, kRounds = 25;
  const Tensor x = tw::ones({2, 150}, tw::dtype(tw::kFloat64).requires_grad(true));
  for (int round = 0; round < kRounds; ++round) {
    const Tensor base = x.clone(), row = base[1];
    base.mul_(3);
    on_threads(kThreads, [&](int number) { row.square().sum().backward({}, true, number % 2 == 0); });
  }
  CHECK(holds(x.grad().select(1, 7), {0, 18 * kThreads * kRounds}));
}

TEST_CASE("threads draw random numbers, share a tw::Graph, and make reports at once") {
  constexpr int kThreads = 3;
  const tw::Graph ring(tw::tensor({{0, 1, 2}, {1, 2, 0}}), 3);
  Tensors draws(kThreads), gradients(kThreads);
  std::vector<int64_t> steps(kThreads);
  on_threads(kThreads, [&](int number) {
    const tw::Profiler profiler;
    const Tensor x = tw::rand({3, 20'000}).requires_grad_();
    for (int step = 0; step < 3; ++step) tw::aggregate(x, ring).sum().backward();
    draws[number] = x.detach();
    gradients[number] = x.grad();
    steps[number] = profiler.report().steps_seen;
  });
  for (int number = 0; number < kThreads; ++number) {
    CHECK(!draws[number].equal(draws[(number + 1) % kThreads]));
    CHECK(gradients[number].equal(tw::full({3, 20'000}, 3.)));
    CHECK(steps[number] == 3);
  }
}
