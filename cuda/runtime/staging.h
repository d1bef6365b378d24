// Pinned host memory that copies pass through. From there the device copies while the host goes on.
#pragma once

#include <array>
#include <cstddef>

#include "cuda/runtime/runtime.h"

namespace tapewatch::detail::gpu {

// A ring of buffers, each handed out piece by piece. So the host waits only when the ring is full of queued copies.
class StagingRing {
 public:
  static constexpr size_t kBufferBytes = size_t{4} << 20;

  struct Chunk {
    std::byte* data;
    cudaEvent_t last_use;  // to be recorded after the copy; it may be recorded again for later pieces
  };
  // The device must be current.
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
