// Note [Long runs]
// A list is made of runs, such as the edges of each node, and one thread folds a run in one column. For that to be
// short work even at a hub, the list is cut into fixed windows of 64, those into windows of 64 windows, and so on. A
// kernel for each level folds the windows that lie within one run, from the level below. A run then takes fewer than
// 128 terms from each level, in an order that its place alone fixes.
#pragma once

#include "cuda/runtime/kernel.cuh"

namespace tapewatch::detail::gpu {

struct Segment {
  int64_t key, begin, end;
};
struct Coordinates {
  int64_t outer, inner;
};

// Threads are numbered by [blocks, slots, columns]. A slot holds one run, or none.
struct SegmentShape {
  int64_t outer, slots, inner;
  int64_t length, max_segment_length;  // of the list, and of a run at most
};

// `Runs` has a Value, and owner_at(), find(), term(), neutral(), join() and finish().
template <class Segments>
struct SegmentedReduce {
  static constexpr int kThreads = 256, kResidentBlocks = 2;
  static constexpr int kChunkBits = 6;
  using Value = typename Segments::Value;

  // Of the levels from 1 to before this one.
  __host__ __device__ static int64_t chunks_below(int at_level, int64_t length) {
    int64_t count = 0;
    while (--at_level > 0) count += length >> kChunkBits * at_level;
    return count;
  }
  __device__ int64_t width() const { return outer * inner.value(); }
  __device__ Value* partials_of(int at_level, const Coordinates& at) const {
    return partials + chunks_below(at_level, length) * width() + at.outer * inner.value() + at.inner;
  }

  __device__ Value reduce_segment(const Segment& segment, const Coordinates& at, int top) const {
    Value total = segments.initial(segment, at);
    int64_t begin = segment.begin, end = segment.end;
    for (int at_level = 0; begin < end; ++at_level) {
      // The windows of the next level leave a gap here.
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
  int level, levels;  // level 0 stands for the runs themselves, which come last
  int64_t outer;
  FastDivmod slots, inner;
  int64_t length;
  Value* partials;
};

template <class Segments>
void segmented_reduce(const StreamGuard& guard, const Segments& segments, const SegmentShape& shape) {
  using Kernel = SegmentedReduce<Segments>;
  int levels = 0;
  // A window pays only if a run can hold two.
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
