// Note [Long runs]
// A list is made of runs, such as the edges of each node, and one thread folds a run in one column. For that to be
// short work even at a hub, the list is cut into fixed windows of 64, those into windows of 64 windows, and so on. A
// kernel for each level folds the windows that lie within one run, from the level below. A run then takes fewer than
// 128 terms from each level, in an order that its place alone fixes.
#pragma once

#include "cuda/runtime/kernel.cuh"

namespace tapewatch::detail::gpu {

struct Run {
  int64_t owner, begin, end;
};
struct Lane {
  int64_t block, column;
};

// Threads are numbered by [blocks, slots, columns]. A slot holds one run, or none.
struct SegmentShape {
  int64_t blocks, slots, columns;
  int64_t length, longest;  // of the list, and of a run at most
};

// `Runs` has a Value, and owner_at(), find(), term(), neutral(), join() and finish().
template <class Segments>
struct SegmentedReduce {
  static constexpr int kThreads = 256, kResidentBlocks = 2;
  static constexpr int kBits = 6;
  using Value = typename Segments::Value;

  // Of the levels from 1 to before this one.
  __host__ __device__ static int64_t windows_below(int at_level, int64_t length) {
    int64_t count = 0;
    while (--at_level > 0) count += length >> kBits * at_level;
    return count;
  }
  __device__ int64_t lanes() const { return blocks * columns.value(); }
  __device__ Value* first_window(int at_level, const Lane& lane) const {
    return windows + windows_below(at_level, length) * lanes() + lane.block * columns.value() + lane.column;
  }

  __device__ Value fold(const Run& run, const Lane& lane, int top) const {
    Value total = segments.neutral(run, lane);
    int64_t begin = run.begin, end = run.end;
    for (int at_level = 0; begin < end; ++at_level) {
      // The windows of the next level leave a gap here.
      int64_t low = (begin + (1 << kBits) - 1) >> kBits, high = end >> kBits;
      if (at_level == top || low > high) low = high = 0;
      const int64_t gap = (high - low) << kBits;
      const auto place = [&](int64_t i) { return i < low << kBits ? i : i + gap; };
      if (at_level == 0) {
#pragma unroll 4
        for (int64_t i = begin; i < end - gap; ++i)
          total = segments.join(total, segments.term(place(i), lane, run.owner));
      } else {
        const Value* first = first_window(at_level, lane);
#pragma unroll 4
        for (int64_t i = begin; i < end - gap; ++i) total = segments.join(total, first[place(i) * lanes()]);
      }
      begin = low;
      end = high;
    }
    return total;
  }

  __device__ void operator()() const {
    Lane lane{thread_number(), 0};
    lane.column = columns.divmod(lane.block);
    const int64_t slot = slots.divmod(lane.block);
    if (lane.block >= blocks) return;
    Run run{0, slot << kBits * level, (slot + 1) << kBits * level};
    if (level > 0) run.owner = segments.owner_at(run.begin);
    if (level > 0 ? segments.owner_at(run.end - 1) != run.owner : !segments.find(slot, lane, run)) return;
    const Value total = fold(run, lane, level > 0 ? level - 1 : levels);
    if (level == 0) return segments.finish(run, lane, total);
    first_window(level, lane)[slot * lanes()] = total;
  }

  Segments segments;
  int level, levels;  // level 0 stands for the runs themselves, which come last
  int64_t blocks;
  FastDivmod slots, columns;
  int64_t length;
  Value* windows;
};

template <class Segments>
void segmented_reduce(const StreamGuard& work, const Segments& segments, const SegmentShape& shape) {
  using Kernel = SegmentedReduce<Segments>;
  int levels = 0;
  // A window pays only if a run can hold two.
  while (shape.longest >> Kernel::kBits * (levels + 1) >= 2) ++levels;
  const int64_t lanes = shape.blocks * shape.columns;
  const Scratch<typename Segments::Value> windows(work, Kernel::windows_below(levels + 1, shape.length) * lanes);
  for (int step = 1; step <= levels + 1; ++step) {
    const int level = step <= levels ? step : 0;
    const int64_t slots = level > 0 ? shape.length >> Kernel::kBits * level : shape.slots;
    launch(work, Kernel{segments, level, levels, shape.blocks, slots, shape.columns, shape.length, windows.data()},
           slots * lanes);
  }
}

}  // namespace tapewatch::detail::gpu
