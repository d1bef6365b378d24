// The pool's slow paths: the shared depot, and each thread's spare lists.
#include "core/memory/pool.h"

#include <cstdlib>
#include <utility>

#include "core/frame.h"
#include "core/locks.h"

namespace tapewatch::detail::pool {
namespace {

constexpr int32_t kBatch = 128;  // blocks in a full list
constexpr size_t kSlabAlignment = 64;

// The first block of a list that waits in the depot.
struct Batch : FreeBlock {
  Batch* next_batch;
  int32_t room;
};
static_assert(sizeof(Batch) <= kGranule);

[[noreturn]] void out_of_memory(size_t bytes) { fail("cannot allocate {} bytes: out of memory", bytes); }

class Depot {
 public:
  void put(size_t size_class, FreeList list) noexcept {
    if (list.head == nullptr) return;
    const std::lock_guard lock(mutex_of(Lock::Pool));
    auto* batch = static_cast<Batch*>(list.head);
    batch->next_batch = std::exchange(batches_[size_class], batch);
    batch->room = list.room;
  }

  FreeList take(size_t size_class) {
    const std::lock_guard lock(mutex_of(Lock::Pool));
    Batch* batch = batches_[size_class];
    if (batch == nullptr) return allocate_slab((size_class + 1) * kGranule);
    batches_[size_class] = batch->next_batch;
    return {batch, batch->room};
  }

  size_t reserved_bytes() const {
    const std::lock_guard lock(mutex_of(Lock::Pool));
    return reserved_bytes_;
  }

 private:
  // Blocks are handed out in address order, so the nodes of a graph lie side by side.
  FreeList allocate_slab(size_t block_bytes) {
    auto* slab = static_cast<std::byte*>(std::aligned_alloc(kSlabAlignment, kBatch * block_bytes));
    if (slab == nullptr) out_of_memory(kBatch * block_bytes);
    reserved_bytes_ += kBatch * block_bytes;
    FreeBlock* head = nullptr;
    for (size_t i = kBatch; i-- > 0;) head = new (slab + i * block_bytes) FreeBlock{head};
    return {head, 0};
  }

  Batch* batches_[kSizeClasses] = {};
  size_t reserved_bytes_ = 0;
};

// It has no destructor, so static tensors can still be freed at exit.
constinit Depot depot;

constinit thread_local bool thread_has_ended = false;

// One more full list per size, so that a loop which hovers at a list's limit does not visit the depot.
struct Spares {
  FreeBlock* full[kSizeClasses] = {};

  Spares() {
    for (FreeList& list : free_lists) list.room = kBatch;
  }
  ~Spares() {
    thread_has_ended = true;
    for (size_t size_class = 0; size_class < kSizeClasses; ++size_class) {
      depot.put(size_class, std::exchange(free_lists[size_class], {}));
      depot.put(size_class, {full[size_class], 0});
    }
  }
  Spares(const Spares&) = delete;
  Spares& operator=(const Spares&) = delete;
};

FreeBlock*& spare_list(size_t size_class) {
  thread_local Spares spares;
  return spares.full[size_class];
}

}  // namespace

constinit thread_local FreeList free_lists[kSizeClasses];

void* allocate_slow_path(size_t bytes) {
  if (!kEnabled || bytes > kLargestBlock) {
    void* block = std::malloc(bytes);
    if (block == nullptr) out_of_memory(bytes);
    return block;
  }
  const size_t size_class = (bytes - 1) / kGranule;
  if (thread_has_ended) {
    const FreeList list = depot.take(size_class);
    depot.put(size_class, {list.head->next, list.room + 1});
    return list.head;
  }
  FreeBlock*& spare = spare_list(size_class);
  free_lists[size_class] = spare != nullptr ? FreeList{std::exchange(spare, nullptr), 0} : depot.take(size_class);
  return allocate(bytes);
}

void deallocate_slow_path(void* block, size_t bytes) noexcept {
  if (!kEnabled || bytes > kLargestBlock) return std::free(block);
  const size_t size_class = (bytes - 1) / kGranule;
  if (thread_has_ended) return depot.put(size_class, {new (block) FreeBlock{nullptr}, kBatch - 1});
  FreeBlock*& spare = spare_list(size_class);
  FreeList& list = free_lists[size_class];
  if (list.room == 0) {
    depot.put(size_class, {std::exchange(spare, list.head), 0});
    list = {nullptr, kBatch};
  }
  deallocate(block, bytes);
}

size_t reserved_bytes() { return depot.reserved_bytes(); }

}  // namespace tapewatch::detail::pool
