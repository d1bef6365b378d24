// The small-object pool, the host cache, and the freeing of graphs.
#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <new>
#include <thread>

#include "core/memory/host_cache.h"
#include "core/memory/pool.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"

using namespace testing;
namespace cache = tw::detail::host_cache;
namespace pool = tw::detail::pool;

// Under AddressSanitizer the pool and the cache call malloc directly, and its own checks replace these tests.
#if !TW_ADDRESS_SANITIZER && defined(__GLIBC__)

namespace {

constinit thread_local int64_t mallocs = 0;

}  // namespace

#ifndef __SANITIZE_THREAD__  // ThreadSanitizer defines its own malloc
extern "C" void* __libc_malloc(size_t bytes);
extern "C" void* malloc(size_t size) noexcept {
  ++mallocs;
  return __libc_malloc(size);
}
#endif

TEST_CASE("a warm step allocates nothing from the system") {
  const Tensor x = tw::ones({8, 4}, tw::requires_grad()), w = tw::ones({4, 4}, tw::requires_grad()),
               big = tw::ones({1 << 20});
  const auto step = [&] {
    Tensor y = x.clone();
    for (int i = 0; i < 200; ++i) y = (y.mm(w) * 0.25 + x[i % 8]).tanh();
    y = y.clone();
    y[0].mul_(big.sin().sum());
    y.sum().backward();
  };
  const auto system_use = [] {
    return std::tuple(mallocs, pool::reserved_bytes(), cache::statistics().system_allocations);
  };
  const auto cold = system_use();
  static_cast<void>(std::string(100, 'x'));
  REQUIRE(system_use() != cold);
  for (int i = 0; i < 3; ++i) step();
  const auto warm = system_use();
  step();
  const auto after = system_use();
  CHECK(after == warm);
}

// The pool only grows, so the tests that measure it are hidden, and each runs in a process of its own.
TEST_CASE("graphs that never see backward are freed", "[.pool_reuse]") {
  const Tensor small = leaf({3}), big = tw::zeros({1 << 16}, tw::requires_grad()), kept = small.square().sum();
  const auto churn = [&] {
    for (int i = 0; i < 2000; ++i) (small.exp() * small).sum();
    (big.exp() * big).sum();
  };
  churn();
  const size_t reserved = pool::reserved_bytes(), in_use = cache::statistics().in_use;
  churn();
  CHECK(pool::reserved_bytes() == reserved);
  CHECK(cache::statistics().in_use == in_use);
  kept.backward();
  CHECK(holds(small.grad(), {6}));
}

TEST_CASE("backward releases saved tensors, and create_graph leaves no cycle") {
  const size_t in_use = cache::statistics().in_use;
  {
    const Tensor x = tw::ones({1 << 16}, tw::requires_grad());
    const Tensor loss = x.exp().sin().sum();
    loss.backward();
    CHECK(cache::statistics().in_use - in_use == 2 * sizeof(float) * x.numel());
    x.exp().sum().backward({}, true, true);
  }
  CHECK(cache::statistics().in_use == in_use);
}

TEST_CASE("a chain of ten million nodes takes under 400 bytes each, runs backward and is freed", "[.node_size]") {
  constexpr size_t kNodes = 10'000'000;
  const size_t reserved = pool::reserved_bytes();
  const Tensor gain = leaf({1});
  Tensor y = gain;
  for (size_t i = 0; i < kNodes; ++i) y = y * gain;
  y.backward();
  y.reset();
  CHECK(holds(gain.grad(), {kNodes + 1}));
  CHECK(pool::reserved_bytes() - reserved < 400 * kNodes);
}

TEST_CASE("blocks freed by other threads are used again", "[.pool_threads]") {
  const auto round = [] {
    Tensors made;
    std::thread([&] { std::generate_n(std::back_inserter(made), 3000, [] { return tw::ones({2}); }); }).join();
    std::thread([&] { made.clear(); }).join();
  };
  round();
  round();
  const size_t reserved = pool::reserved_bytes();
  for (int i = 0; i < 20; ++i) round();
  CHECK(pool::reserved_bytes() == reserved);
}

TEST_CASE("the cache stays within its margin of the peak") {
  constexpr size_t kMegabyte = 1 << 20;
  tw::cpu::empty_cache();
  for (int64_t megabytes = 8; megabytes < 200; megabytes += 9) tw::empty({megabytes << 20}, tw::kUInt8);
  const cache::Statistics statistics = cache::statistics();
  CHECK(statistics.kept > 100 * kMegabyte);
  CHECK(statistics.kept + statistics.in_use <= statistics.peak_in_use + 128 * kMegabyte);
  tw::cpu::empty_cache();
  CHECK(cache::statistics().kept == 0);
}

#endif

TEST_CASE("the engine goes on after an allocation fails") {
  const Tensor x = leaf({2}), y = x * x, vast = y.expand({int64_t{1} << 50});
  CHECK(FAILS("exp: cannot allocate 9007199254740992 bytes", vast.exp()));
  y.sum().backward();
  CHECK(holds(x.grad(), {4}));
}
