// Pinned staging buffers, which make copies from the host asynchronous.
#pragma once

#include <array>
#include <cstddef>

#include "cuda/runtime/runtime.h"

namespace tapewatch::detail::gpu {

// A ring of pinned buffers, each handed out in chunks. The host waits only when the ring is full of queued copies.
class StagingRing {
 public:
  static constexpr size_t kBufferBytes = size_t{4} << 20;

  struct Chunk {
    std::byte* data;
    cudaEvent_t last_use;  // record it after the copy; all chunks of a buffer share this event
  };
  // `bytes` is at most kBufferBytes. The device must be current.
  Chunk acquire(size_t bytes);

 private:
  struct Buffer {
    void* data = nullptr;
    UniqueEvent last_use;
  };
  std::array<Buffer, 4> buffers_;
  size_t current_ = 0, used_ = 0;
};

}  // namespace tapewatch::detail::gpu
