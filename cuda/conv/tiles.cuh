// What the direct and depthwise convolution kernels share.
//
// Note [Direct convolution on the device]
// Adjacent lanes take adjacent columns along W, so a warp's loads are coalesced at stride 1. Each thread accumulates a
// register tile: a block of rows along H, times a few channels. With stride 1 and dilation 1 along H, adjacent rows and
// filter taps read the same inputs, so the thread loads them once for a tap group of 3 or 5 taps. All other geometry is
// handled by run-time loops, so any convolution works. Inputs come through the L1 cache, and not shared memory.
#pragma once

#include "cuda/runtime/stored.cuh"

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
    TW_UNROLLED (i, kCount) inside |= first + i * step < size ? 1U << i : 0;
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
  __device__ Cursor(const T* array, Format format, uint64_t offset)
      : address_(reinterpret_cast<uintptr_t>(array)), format_(format) {
    advance(offset);
  }
  __device__ void advance(uint64_t elements) { address_ += elements * sizeof(T); }
  __device__ Wide<T> operator[](int i) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return format_.widen(__ldg(reinterpret_cast<const T*>(address_ + i * sizeof(T))));
  }

 private:
  uintptr_t address_;
  Format format_;
};

// Where a split-K kernel writes its partial sums of the weight gradient, of shape [splits, weights].
template <class Stored>
class PartialWeights {
 public:
  PartialWeights(const StreamGuard& guard, const ConvCall& call, int64_t splits)
      : guard_(guard),
        call_(call),
        splits_(splits),
        weights_(call.shape.w_layout().numel()),
        scratch_(guard, ((splits > 1 ? splits : 0) + (kIsStoredNarrow<Stored> ? 1 : 0)) * weights_) {}

  Wide<Stored>* data() const {
    return splits_ > 1 ? scratch_.data() + (kIsStoredNarrow<Stored> ? weights_ : 0) : total();
  }
  // The last stage, which sums them into call.w.
  void reduce() const {
    CudaBackend& backend = guard_.backend();
    if (splits_ > 1)
      backend.run(SumCall{compute_type(call_.dtype), data(), Layout::contiguous({splits_, weights_}), 1, 1, total()});
    if (kIsStoredNarrow<Stored>)
      backend.run(ConvertCall{call_.dtype, kFloat32, call_.w, total(), {weights_, {nullptr, nullptr}}});
  }

 private:
  Wide<Stored>* total() const {
    return kIsStoredNarrow<Stored> ? scratch_.data() : static_cast<Wide<Stored>*>(call_.w);
  }

  const StreamGuard& guard_;
  const ConvCall& call_;
  int64_t splits_, weights_;
  Scratch<Wide<Stored>> scratch_;
};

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
