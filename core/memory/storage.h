// A block of memory on one device, shared by a tensor and its views.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>

#include "core/backend/backend.h"
#include "core/frame.h"
#include "core/memory/pool.h"
#include "core/memory/ref.h"

namespace tapewatch::detail {

class alignas(16) Storage : public RefCounted {
 public:
  static Ref<Storage> allocate(Backend& backend, size_t bytes) {
    if (bytes > kMaxInlineBytes || !backend.device().is_cpu()) return allocate_separate(backend, bytes);
    auto* block = static_cast<std::byte*>(pool::allocate(sizeof(Storage) + bytes));
    return Ref<Storage>::adopt(new (block) Storage(backend, block + sizeof(Storage), bytes, Kind::Inline));
  }
  static Ref<Storage> borrow(Backend& backend, void* data, size_t bytes, std::function<void(void*)> deleter);

  void dispose() noexcept {
    if (is_shared()) [[unlikely]]
      drop_snapshot();
    if ((packed() & (kRecorded | kKindMask)) != 0) return dispose_slowly();
    pool::deallocate(this, sizeof(Storage) + bytes());
  }

  Backend& backend() const { return *backend_; }
  std::byte* data() const { return data_; }
  size_t bytes() const { return packed() >> kFlagBits; }
  // Whether this is the user's memory, which the library must never reuse for a result of its own.
  bool is_borrowed() const { return kind() == Kind::Borrowed; }

  // Counts writes, so that backward can tell whether a saved tensor still holds its values.
  uint32_t version() const { return version_in(stamp()); }
  void bump_version() { stamp_.fetch_add(2, std::memory_order_relaxed); }

  // Whether code outside the library can write to the data. See Note [Shared memory].
  bool is_shared() const { return (stamp() & 1) != 0; }
  void set_shared(bool shared) { shared ? stamp_.fetch_or(1) : stamp_.fetch_and(~1U); }
  // Keeps a copy of the values from before the storage became shared. An existing snapshot is not replaced.
  void keep_snapshot(Ref<Storage> copy);
  Storage* snapshot() const;
  void drop_snapshot() noexcept;

  // The version and the shared bit in one word, so that saving a tensor and checking it each take one load.
  uint32_t stamp() const { return stamp_.load(std::memory_order_relaxed); }
  static uint32_t version_in(uint32_t stamp) { return stamp >> 1; }

  enum Flag : uint8_t {
    // The timer sets these two. Threads that set flags at once may lose one, which only makes their reports less exact.
    kCountedAsSaved = 4,
    kTainted = 8,  // see Note [Loops]
    kWasSaved = 16,
    kReadOnly = 32,      // borrowed as const
    kWasHandedOut = 64,  // the user has had its address
    kRecorded = 128,     // a recorded step has captured it, or is using it
  };
  bool has(Flag flag) const { return (packed() & flag) != 0; }
  void set(Flag flag) { bytes_and_flags_.store(packed() | flag, std::memory_order_relaxed); }
  void clear(Flag flag) { bytes_and_flags_.store(packed() & ~size_t{flag}, std::memory_order_relaxed); }

 private:
  enum class Kind : uint8_t { Inline, Separate, Borrowed };
  struct Borrowed;
  static constexpr int kKindMask = 3, kFlagBits = 8;
  static constexpr size_t kMaxInlineBytes = 512;

  Storage(Backend& backend, void* data, size_t bytes, Kind kind)
      : backend_(&backend),
        data_(static_cast<std::byte*>(data)),
        bytes_and_flags_(bytes << kFlagBits | thread_state.storage_flags | static_cast<size_t>(kind)) {
    if (thread_state.recorder != nullptr) [[unlikely]]
      tell_recorder();
  }
  void tell_recorder() noexcept;
  size_t packed() const { return bytes_and_flags_.load(std::memory_order_relaxed); }
  Kind kind() const { return static_cast<Kind>(packed() & kKindMask); }
  static Ref<Storage> allocate_separate(Backend& backend, size_t bytes);
  void dispose_slowly() noexcept;

  std::atomic<uint32_t> stamp_{0};
  Backend* backend_;
  std::byte* data_;
  std::atomic<size_t> bytes_and_flags_;
};

}  // namespace tapewatch::detail
