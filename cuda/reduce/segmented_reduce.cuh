// Deterministic reduction of the segments of a list, for scatters and SpMM.
//
// Note [Segmented reduction]
// A segment is a range of list elements with the same key, such as the edges of one node. One thread reduces one
// segment in one channel. So that a long segment does not stall its thread, the list is also cut into aligned chunks:
// of 64 elements at level 1, of 64 * 64 at level 2, and so on. One kernel per level reduces the chunks that lie wholly
// inside a segment, using the partial results of the level below. The last kernel then needs fewer than 128 terms from
// each level for any segment. There are no atomics, and the order of the terms depends only on the segment's position.
#pragma once

#include "cuda/runtime/kernel.cuh"

namespace tapewatch::detail::gpu {

struct Segment {
  int64_t key, begin, end;
};
// A position in the dims outside and inside the list: for SpMM, the sample and the pack of channels.
struct Coordinates {
  int64_t outer, inner;
};

// The threads form an array [outer, slots, inner]. Each slot owns one segment, or none.
struct SegmentShape {
  int64_t outer, slots, inner;
  int64_t length, max_segment_length;  // the list's length, and an upper bound on a segment's
};

// `Segments` describes the problem. It has a type Value, and these methods:
// - key_at(i) is the key of list element i;
// - find_segment(slot, at, segment) sets the segment that a slot owns, or returns false if there is none;
// - load(i, at, key) is the value of list element i;
// - initial(segment, at) is the value to start from, and reduce(a, b) is the operator;
// - store(segment, at, total) writes a segment's result.
template <class Segments>
struct SegmentedReduce {
  static constexpr int kThreads = 256, kResidentBlocks = 2;
  static constexpr int kChunkBits = 6;
  using Value = typename Segments::Value;

  // The number of chunks in levels 1 to at_level - 1.
  __host__ __device__ static int64_t chunks_below(int at_level, int64_t length) {
    int64_t count = 0;
    while (--at_level > 0) count += length >> kChunkBits * at_level;
    return count;
  }
  __device__ int64_t width() const { return outer * inner.value(); }
  __device__ Value* partials_of(int at_level, const Coordinates& at) const {
    return partials + chunks_below(at_level, length) * width() + at.outer * inner.value() + at.inner;
  }

  // Uses the partial results of the levels up to `top`.
  __device__ Value reduce_segment(const Segment& segment, const Coordinates& at, int top) const {
    Value total = segments.initial(segment, at);
    int64_t begin = segment.begin, end = segment.end;
    for (int at_level = 0; begin < end; ++at_level) {
      // Chunks [low, high) of the next level cover the middle of the range, so this level reduces only the two ends.
      int64_t low = (begin + (1 << kChunkBits) - 1) >> kChunkBits, high = end >> kChunkBits;
      if (at_level == top || low > high) low = high = 0;
      const int64_t gap = (high - low) << kChunkBits;
      const auto skip_gap = [&](int64_t i) { return i < low << kChunkBits ? i : i + gap; };
      if (at_level == 0) {
#pragma unroll 4
        for (int64_t i = begin; i < end - gap; ++i)
          total = segments.reduce(total, segments.load(skip_gap(i), at, segment.key));
      } else {
        const Value* first = partials_of(at_level, at);
#pragma unroll 4
        for (int64_t i = begin; i < end - gap; ++i) total = segments.reduce(total, first[skip_gap(i) * width()]);
      }
      begin = low;
      end = high;
    }
    return total;
  }

  __device__ void operator()() const {
    Coordinates at{thread_number(), 0};
    at.inner = inner.divmod(at.outer);
    const int64_t slot = slots.divmod(at.outer);
    if (at.outer >= outer) return;
    Segment segment{0, slot << kChunkBits * level, (slot + 1) << kChunkBits * level};
    if (level > 0) segment.key = segments.key_at(segment.begin);
    if (level > 0 ? segments.key_at(segment.end - 1) != segment.key : !segments.find_segment(slot, at, segment)) return;
    const Value total = reduce_segment(segment, at, level > 0 ? level - 1 : levels);
    if (level == 0) return segments.store(segment, at, total);
    partials_of(level, at)[slot * width()] = total;
  }

  Segments segments;
  int level, levels;  // level 0 is the last launch, which reduces the segments themselves
  int64_t outer;
  FastDivmod slots, inner;
  int64_t length;
  Value* partials;  // [chunks of all levels, outer, inner]
};

template <class Segments>
void segmented_reduce(const StreamGuard& guard, const Segments& segments, const SegmentShape& shape) {
  using Kernel = SegmentedReduce<Segments>;
  int levels = 0;
  // A level is worth its launch only if a segment can be as long as two of its chunks.
  while (shape.max_segment_length >> Kernel::kChunkBits * (levels + 1) >= 2) ++levels;
  const int64_t width = shape.outer * shape.inner;
  const Scratch<typename Segments::Value> partials(guard, Kernel::chunks_below(levels + 1, shape.length) * width);
  for (int step = 1; step <= levels + 1; ++step) {
    const int level = step <= levels ? step : 0;
    const int64_t slots = level > 0 ? shape.length >> Kernel::kChunkBits * level : shape.slots;
    launch(guard, Kernel{segments, level, levels, shape.outer, slots, shape.inner, shape.length, partials.data()},
           slots * width);
  }
}

}  // namespace tapewatch::detail::gpu
