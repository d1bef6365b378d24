// Small blocks (nodes, tensors, tiny buffers) without malloc and without a lock.
//
// Each thread keeps a free list per size. A block may be freed on any thread and joins that thread's list; full lists
// go to a shared depot, as do those of a thread that ends. Memory in the pool is reused but not given back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#if defined(__SANITIZE_ADDRESS__)
#define TW_ADDRESS_SANITIZER 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TW_ADDRESS_SANITIZER 1
#endif
#endif
#ifndef TW_ADDRESS_SANITIZER
#define TW_ADDRESS_SANITIZER 0
#endif

namespace tapewatch::detail::pool {

inline constexpr size_t kGranule = 32;
inline constexpr size_t kLargestBlock = 768;
inline constexpr size_t kSizeClasses = kLargestBlock / kGranule;

// Reusing blocks would hide overruns and leaks from AddressSanitizer.
inline constexpr bool kEnabled = TW_ADDRESS_SANITIZER == 0;

struct FreeBlock {
  FreeBlock* next;
};

struct FreeList {
  FreeBlock* head = nullptr;
  int32_t room = 0;  // how many more blocks fit; 0 also before the thread's first use and after its end
};

extern constinit thread_local FreeList free_lists[kSizeClasses];

void* allocate_slow_path(size_t bytes);
void deallocate_slow_path(void* block, size_t bytes) noexcept;

// Aligned to 16 bytes. `bytes` is not 0; sizes over kLargestBlock are passed on to malloc.
inline void* allocate(size_t bytes) {
  if (kEnabled && bytes <= kLargestBlock) {
    FreeList& list = free_lists[(bytes - 1) / kGranule];
    if (FreeBlock* block = list.head) [[likely]] {
      list.head = block->next;
      ++list.room;
      return block;
    }
  }
  return allocate_slow_path(bytes);
}

inline void deallocate(void* memory, size_t bytes) noexcept {
  if (kEnabled && bytes <= kLargestBlock) {
    FreeList& list = free_lists[(bytes - 1) / kGranule];
    if (list.room > 0) [[likely]] {
      auto* block = static_cast<FreeBlock*>(memory);
      block->next = list.head;
      list.head = block;
      --list.room;
      return;
    }
  }
  deallocate_slow_path(memory, bytes);
}

// The bytes that the pool has taken from the system.
size_t reserved_bytes();

// A base class that sends `new` and `delete` to the pool.
struct Allocated {
  static void* operator new(size_t bytes) { return allocate(bytes); }  // NOLINT(misc-new-delete-overloads): sized
  static void operator delete(void* block, size_t bytes) noexcept { deallocate(block, bytes); }
};

template <class T>
struct Allocator {
  using value_type = T;
  Allocator() = default;
  template <class Other>
  Allocator(const Allocator<Other>& /*unused*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer
  T* allocate(size_t count) { return static_cast<T*>(pool::allocate(count * sizeof(T))); }
  void deallocate(T* block, size_t count) noexcept { pool::deallocate(block, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)
  friend bool operator==(Allocator /*unused*/, Allocator /*unused*/) { return true; }
};

template <class T>
using Vector = std::vector<T, Allocator<T>>;

}  // namespace tapewatch::detail::pool
