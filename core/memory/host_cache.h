// Host buffers too large for the pool. Freed ones are kept for reuse, because fresh pages cost more to fault in than
// most kernels take to fill them.
//
// The cache is bounded twice: buffers in use and kept together stay within a margin of the most ever in use, so it
// hardly raises the peak; and it keeps at most a quarter of the machine's memory.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tapewatch::detail::host_cache {

// Aligned to 64 bytes. Throws if the system refuses even after the cache has been emptied.
void* allocate(size_t bytes);
void deallocate(void* buffer, size_t bytes) noexcept;
// Returns all cached buffers to the system, and resets the peak.
void release_kept();

// These bypass the cache. The first returns null if the system refuses.
void* take_from_system(size_t bytes);
void give_to_system(void* buffer, size_t bytes);

struct Statistics {
  size_t in_use = 0;
  size_t peak_in_use = 0;
  size_t kept = 0;
  size_t system_allocations = 0;
};
Statistics statistics();

// A kernel's uninitialised working memory.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count)
      : bytes_(static_cast<size_t>(count) * sizeof(T)), data_(static_cast<T*>(allocate(bytes_))) {}
  ~Scratch() { deallocate(data_, bytes_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T* data() const { return data_; }
  T& operator[](int64_t index) const { return data_[index]; }

 private:
  size_t bytes_;
  T* data_;
};

}  // namespace tapewatch::detail::host_cache
