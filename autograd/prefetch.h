// Software prefetching for the backward pass.
#pragma once

#include "autograd/node.h"

namespace tapewatch::detail {

// The address is computed as an integer, because `first` may be null and the range may end past the object.
inline void prefetch_lines(const void* first, size_t bytes) {
  constexpr size_t kLine = 64;
  for (size_t at = 0; at < bytes; at += kLine) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(first) + at), 0, 2);
  }
}

// A long tape has left the caches by the time that backward reaches it. Before `node` runs, this prefetches the inputs
// of its inputs, and those saved tensors of its inputs that are too short for the hardware prefetcher.
[[gnu::always_inline]] inline void prefetch_ahead(Node& node) {
  constexpr size_t kUsualNodeBytes = 256, kLongestFetched = 16 << 10;
  constexpr int64_t kFewestElements = 128;  // below it, borrowing the saved tensors costs more than waiting for them
  for (const Edge& edge : node.inputs()) {
    Node* next = edge.node.get();
    if (next == nullptr) continue;
    for (const Edge& later : next->inputs()) prefetch_lines(later.node.get(), kUsualNodeBytes);
    if (next->saved().empty() || numel_of(next->outputs()[0].sizes()) < kFewestElements || !next->begin_run()) continue;
    for (const SavedTensor& entry : next->saved()) {
      if (entry.storage && entry.storage->bytes() <= kLongestFetched)
        prefetch_lines(entry.storage->data(), entry.storage->bytes());
    }
    next->end_run(false);
  }
}

}  // namespace tapewatch::detail
