// What the direct and depthwise convolution kernels share.
//
// Note [Direct convolution on the device]
// Adjacent lanes take adjacent columns along W, so a warp's loads are coalesced at stride 1. Each thread accumulates a
// register tile: a block of rows along H, times a few channels. With stride 1 and dilation 1 along H, adjacent rows and
// filter taps read the same inputs, so the thread loads them once for a tap group of 3 or 5 taps. All other geometry is
// handled by run-time loops, so any convolution works. Inputs come through the L1 cache, and not shared memory.
#pragma once

#include "cuda/runtime/kernel.cuh"

namespace tapewatch::detail::gpu {

// The sliding window along one axis: output i and tap t read the input at start + i * step + t * tap_step. Positions
// are unsigned, so that a negative one wraps around and one comparison checks both bounds.
struct Window {
  static Window of(const ConvAxis& axis) {
    return {axis.kernel, static_cast<uint64_t>(axis.in), static_cast<uint64_t>(-axis.padding),
            static_cast<uint64_t>(axis.stride), static_cast<uint64_t>(axis.dilation)};
  }

  __device__ uint64_t position(int64_t result, int64_t tap) const {
    return start + static_cast<uint64_t>(result) * step + static_cast<uint64_t>(tap) * tap_step;
  }
  // A mask whose bit i is set if first + i * step is inside the input.
  template <int kCount>
  __device__ unsigned inside_from(uint64_t first) const {
    unsigned inside = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) inside |= first + i * step < size ? 1U << i : 0;
    return inside;
  }
  // The size of the largest tap group (5, 3 or 1) whose taps can share their loads.
  int tap_group() const { return step != 1 || tap_step != 1 ? 1 : taps % 5 == 0 ? 5 : taps % 3 == 0 ? 3 : 1; }

  int64_t taps;
  uint64_t size, start, step, tap_step;
};

// An address in a read-only array. Unlike a pointer, it may legally move outside the array, as long as nothing is read
// there. Advancing it takes two instructions, where indexing takes four.
template <class T>
class Cursor {
 public:
  __device__ Cursor(const T* array, uint64_t offset) : address_(reinterpret_cast<uintptr_t>(array)) { advance(offset); }
  __device__ void advance(uint64_t elements) { address_ += elements * sizeof(T); }
  __device__ T operator[](int i) const {
    return __ldg(reinterpret_cast<const T*>(address_ + i * sizeof(T)));  // NOLINT(performance-no-int-to-ptr)
  }

 private:
  uintptr_t address_;
};

// The last stage of a split-K weight gradient, which sums `partial`, of shape [splits, weights], into call.w.
inline void reduce_splits(const StreamGuard& guard, const ConvCall& call, void* partial, int64_t splits,
                          int64_t weights) {
  guard.backend().run(SumCall{call.dtype, partial, Layout::contiguous({splits, weights}), 1, 1, call.w});
}

template <class T>
inline constexpr int kRowsPerThread = sizeof(T) == 4 ? 8 : 4;

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

template <class Visitor>
void visit_tap_group(int size, const Visitor& visit) {
  size == 5 ? visit(Constant<5>()) : size == 3 ? visit(Constant<3>()) : visit(Constant<1>());
}

// Calls `visit` with the channels per tile (1, 2, 3, 4 or 6, up to kMax): the smallest number that covers `channels` in
// the fewest tiles.
template <int kMax, class Visitor>
void visit_tile_channels(int64_t channels, const Visitor& visit) {
  const int64_t per_tile = ceil_div(channels, ceil_div(channels, kMax));
  if constexpr (kMax == 6) {
    if (per_tile > 3) return per_tile > 4 ? visit(Constant<6>()) : visit(Constant<4>());
  }
  if constexpr (kMax >= 3) {
    if (per_tile == 3) return visit(Constant<3>());
  }
  per_tile == 2 ? visit(Constant<2>()) : visit(Constant<1>());
}

}  // namespace tapewatch::detail::gpu
