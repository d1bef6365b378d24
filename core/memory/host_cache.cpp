// A cache of host buffers, with one free list for each size class.
#include "core/memory/host_cache.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "core/backend/device_watcher.h"
#include "core/locks.h"
#include "core/memory/pool.h"

namespace tapewatch::detail::host_cache {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kSmallest = 512;
constexpr size_t kLargest = size_t{1} << 56;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kMinMargin = size_t{128} << 20;
constexpr int kStepBits = 3;  // eight sizes per doubling, so rounding up wastes at most an eighth

size_t class_of(size_t bytes) {
  const size_t last = std::max(bytes, kSmallest + 1) - 1;
  const int shift = static_cast<int>(std::bit_width(last)) - 1 - kStepBits;
  return (static_cast<size_t>(shift) << kStepBits) + (last >> shift) - (1U << kStepBits);
}

size_t bytes_of(size_t size_class) {
  return ((1U << kStepBits) + size_class % (1U << kStepBits) + 1) << (size_class >> kStepBits);
}

class Cache {
 public:
  void* allocate(size_t size_class) {
    const size_t bytes = bytes_of(size_class);
    const std::lock_guard lock(mutex_of(Lock::HostCache));
    void* buffer = pop(size_class);
    if (buffer == nullptr) {
      const size_t in_use = statistics_.in_use + bytes;
      const size_t peak = std::max(statistics_.peak_in_use, in_use);
      shrink_to(peak + std::max(peak / 32, kMinMargin) - in_use);
      ++statistics_.system_allocations;
      buffer = take_from_system(bytes);
    }
    if (buffer == nullptr) {
      shrink_to(0);
      buffer = take_from_system(bytes);
    }
    if (buffer == nullptr) return nullptr;
    statistics_.in_use += bytes;
    note_peak();
    return buffer;
  }

  void deallocate(void* buffer, size_t size_class) noexcept {
    const std::lock_guard lock(mutex_of(Lock::HostCache));
    Bin& bin = bins_[size_class];
    bin.top = new (buffer) FreeBuffer{bin.top};
    bin.last_use = ++clock_;
    statistics_.in_use -= bytes_of(size_class);
    statistics_.kept += bytes_of(size_class);
    shrink_to(max_cached_bytes_);
  }

  void count_unpooled(size_t taken, size_t returned) {
    const std::lock_guard lock(mutex_of(Lock::HostCache));
    statistics_.in_use += taken - returned;
    note_peak();
  }

  void release_kept() {
    const std::lock_guard lock(mutex_of(Lock::HostCache));
    shrink_to(0);
    statistics_.peak_in_use = statistics_.in_use;
  }

  Statistics statistics() {
    const std::lock_guard lock(mutex_of(Lock::HostCache));
    return statistics_;
  }

 private:
  struct FreeBuffer {
    FreeBuffer* next;
  };
  struct Bin {
    FreeBuffer* top = nullptr;
    uint64_t last_use = 0;
  };

  void note_peak() {
    statistics_.peak_in_use = std::max(statistics_.peak_in_use, statistics_.in_use);
    thread_state.peak_host_bytes = std::max<uint64_t>(thread_state.peak_host_bytes, statistics_.in_use);
  }

  void* pop(size_t size_class) {
    FreeBuffer* buffer = bins_[size_class].top;
    if (buffer == nullptr) return nullptr;
    bins_[size_class].top = buffer->next;
    __builtin_prefetch(buffer->next, 1);  // the next pop() reads that buffer's `next`
    statistics_.kept -= bytes_of(size_class);
    return buffer;
  }

  // Frees cached buffers, starting with the least recently used size class.
  void shrink_to(size_t limit) {
    while (statistics_.kept > limit) {
      const auto age = [](const Bin& bin) { return bin.top != nullptr ? bin.last_use : UINT64_MAX; };
      const auto* oldest = std::ranges::min_element(bins_, {}, age);
      const auto size_class = static_cast<size_t>(oldest - bins_.begin());
      while (statistics_.kept > limit && oldest->top != nullptr) give_to_system(pop(size_class), bytes_of(size_class));
    }
  }

  std::array<Bin, (64 << kStepBits)> bins_;
  Statistics statistics_;
  uint64_t clock_ = 0;
  size_t max_cached_bytes_ =
      static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) / 4 * static_cast<size_t>(sysconf(_SC_PAGESIZE));
};

// Never destroyed, because static tensors are freed after any destructor of ours.
Cache& cache() {
  static auto* const instance = new Cache;
  return *instance;
}
[[maybe_unused]] const Cache& cache_at_load = cache();  // see core/locks.cpp

void* try_allocate(size_t bytes) {
  if (bytes > kLargest) return nullptr;
  if (pool::kEnabled) return cache().allocate(class_of(bytes));
  void* buffer = nullptr;
  if (posix_memalign(&buffer, kAlignment, bytes) != 0) return nullptr;
  cache().count_unpooled(bytes, 0);
  return buffer;
}

}  // namespace

// Large buffers bypass malloc, which would keep their pages, and start on a huge page's boundary.
void* take_from_system(size_t bytes) {
  const Allocating timed(bytes);
  if (bytes < kHugePage) return std::aligned_alloc(kAlignment, bytes);
  void* mapped = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const size_t lead = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  std::byte* buffer = static_cast<std::byte*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(buffer + bytes, kHugePage - lead);
#ifdef MADV_HUGEPAGE
  madvise(buffer, bytes, MADV_HUGEPAGE);
#endif
  return buffer;
}

void give_to_system(void* buffer, size_t bytes) {
  const Allocating timed(size_t{0});
  if (bytes < kHugePage) return std::free(buffer);
  munmap(buffer, bytes);
}

void* allocate(size_t bytes) {
  void* buffer = try_allocate(bytes);
  if (buffer == nullptr) {
    fail("cannot allocate {} bytes ({:.1f} GB): out of memory", bytes, static_cast<double>(bytes) / 1e9);
  }
  return buffer;
}

void deallocate(void* buffer, size_t bytes) noexcept {
  if (pool::kEnabled) return cache().deallocate(buffer, class_of(bytes));
  cache().count_unpooled(0, bytes);
  std::free(buffer);
}

void release_kept() { cache().release_kept(); }

Statistics statistics() { return cache().statistics(); }

}  // namespace tapewatch::detail::host_cache
