// Which points each pixel keeps. See Note [Splats].
#include <algorithm>
#include <array>
#include <utility>

#include "core/kernels/splats.h"
#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {
namespace {

using host_cache::Scratch;

constexpr int kTileHeight = 32, kTileWidth = 32;
constexpr int64_t kUsualEntries = 1 << 21;
constexpr int64_t kPointCost = 16;  // in elements

template <class Key>
struct Entry {
  Key depth;
  int32_t point;
};

// Stable. Returns the one of the two arrays that holds the result.
template <class Key>
const Entry<Key>* sort_by_depth(Entry<Key>* entries, Entry<Key>* spare, int64_t count) {
  constexpr int64_t kFewestForRadix = 48;
  if (count < kFewestForRadix) {
    std::sort(entries, entries + count,
              [](Entry<Key> a, Entry<Key> b) { return std::pair(a.depth, a.point) < std::pair(b.depth, b.point); });
    return entries;
  }
  const auto digit = [](Entry<Key> entry, size_t place) { return static_cast<uint8_t>(entry.depth >> 8 * place); };
  std::array<std::array<uint32_t, 256>, sizeof(Key)> starts{};
  for (int64_t i = 0; i < count; ++i) {
    for (size_t place = 0; place < sizeof(Key); ++place) ++starts[place][digit(entries[i], place)];
  }
  for (size_t place = 0; place < sizeof(Key); ++place) {
    if (starts[place][digit(entries[0], place)] == count) continue;
    uint32_t sum = 0;
    for (uint32_t& start : starts[place]) sum += std::exchange(start, sum);
    for (int64_t i = 0; i < count; ++i) spare[starts[place][digit(entries[i], place)]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

// One cloud. Its points are cut into shares, each with its own part of every list, so the lists are in their order.
template <class T>
class Selector {
 public:
  using Listed = Entry<typename Splats<T>::DepthKey>;

  Selector(const Splats<T>& splats, int64_t cloud, bool uses_threads)
      : splats_(splats),
        cloud_(cloud),
        count_(splats.length_of(cloud)),
        across_(ceil_div(splats.width, kTileWidth)),
        tiles_(across_ * ceil_div(splats.height, kTileHeight)),
        shares_(uses_threads ? parts_for(count_ * kPointCost) : 1),
        uses_threads_(uses_threads && count_ * kPointCost + tiles_ * kTileWidth * kTileHeight >= kParallelElements),
        places_(shares_ * share_stride()),
        starts_(tiles_ + 1) {}

  void run() const {
    std::fill_n(places_.data(), shares_ * share_stride(), 0);
    for_each_entry({0, tiles_}, [](int64_t& place, int64_t /*point*/) { ++place; });
    starts_[0] = 0;
    for (int64_t tile = 0, sum = 0; tile < tiles_; starts_[++tile] = sum) {
      for (int64_t share = 0; share < shares_; ++share)
        sum += std::exchange(places_[share * share_stride() + tile], sum);
    }
    // Each chunk of tiles goes through the points again, which costs less than its entries.
    const int64_t most = std::max(kUsualEntries, 2 * count_);
    for (Range chunk{0, 0}; chunk.end < tiles_;) {
      chunk = {chunk.end, std::upper_bound(&starts_[chunk.end], &starts_[tiles_] + 1, starts_[chunk.end] + most) -
                              starts_.data() - 1};
      const int64_t first = starts_[chunk.begin];
      const Scratch<Listed> entries(starts_[chunk.end] - first + 1);
      for_each_entry(chunk, [&](int64_t& place, int64_t point) {
        entries[place++ - first] = {splats_.depth_key(point), static_cast<int32_t>(point)};
      });
      parallel_for(chunk.size(), uses_threads_, [&](int64_t i) {
        const int64_t tile = chunk.begin + i;
        select(tile, &entries[starts_[tile] - first], starts_[tile + 1] - starts_[tile]);
      });
    }
  }

 private:
  // With a gap, so that no two shares write to one cache line.
  int64_t share_stride() const { return tiles_ + 16; }

  template <class Visitor>
  void for_each_entry(Range chunk, const Visitor& visit) const {
    parallel_for(shares_, true, [&](int64_t share) {
      const Splats<T> splats = splats_;  // which no store can change
      const Range mine = partition(count_, shares_, share);
      const int64_t first = cloud_ * splats.points_per_cloud, across = across_;
      const Range rows{chunk.begin / across, ceil_div(chunk.end, across)};
      int64_t* const places = &places_[share * share_stride()];
      for (int64_t point = first + mine.begin; point < first + mine.end; ++point) {
        const PixelBox box = splats.box(point);
        if (box.is_empty()) continue;
        const PixelBox met = box.in_tiles(kTileHeight, kTileWidth);
        for (int64_t row = std::max<int64_t>(met.top, rows.begin); row < std::min<int64_t>(met.bottom, rows.end);
             ++row) {
          const int64_t end = std::min(row * across + met.right, chunk.end);
          for (int64_t tile = std::max(row * across + met.left, chunk.begin); tile < end; ++tile)
            visit(places[tile], point);
        }
      }
    });
  }

  void select(int64_t tile, Listed* entries, int64_t count) const {
    constexpr int64_t kAhead = 16;
    const Splats<T> splats = splats_;
    const auto top = static_cast<int>(tile / across_ * kTileHeight),
               left = static_cast<int>(tile % across_ * kTileWidth);
    const int bottom = std::min(top + kTileHeight, splats.height), right = std::min(left + kTileWidth, splats.width);
    const int64_t slots = splats.slots;
    const auto slots_at = [&](int row, int column) {
      return splats.idx + ((cloud_ * splats.height + row) * splats.width + column) * slots;
    };
    for (int row = top; row < bottom; ++row) std::fill(slots_at(row, left), slots_at(row, right), -1);

    const Scratch<Listed> spare(count + 1);
    const Listed* const sorted = sort_by_depth(entries, spare.data(), count);
    uint32_t filled[kTileHeight][kTileWidth] = {};
    int64_t free_slots = (bottom - top) * (right - left) * slots;
    for (int64_t i = 0; i < count && free_slots > 0; ++i) {
      if (i + kAhead < count) __builtin_prefetch(splats.position(sorted[i + kAhead].point), 0, 2);
      const int32_t point = sorted[i].point;
      const Splat<T> splat = splats.splat(point);
      const PixelBox box = splats.box(point);
      const int first = std::max(box.left, left), end = std::min(box.right, right);
      for (int row = std::max(box.top, top); row < std::min(box.bottom, bottom); ++row) {
        int32_t* kept = slots_at(row, first);
        for (int column = first; column < end; ++column, kept += slots) {
          uint32_t& used = filled[row - top][column - left];
          if (used == slots) continue;
          // Without a branch, which could not be predicted.
          const int covers = splat.covers(splats.x_of(column), splats.y_of(row)) ? 1 : 0;
          kept[used] = point | (covers - 1);
          used += covers;
          free_slots -= covers;
        }
      }
    }
  }

  const Splats<T>& splats_;
  int64_t cloud_, count_, across_, tiles_, shares_;
  bool uses_threads_;
  Scratch<int64_t> places_;  // [share, tile]
  Scratch<int64_t> starts_;
};

}  // namespace

void CpuBackend::run(const RasterizeCall& call) {
  const bool by_clouds = call.clouds >= 4 * threads();
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    const Splats<T> splats{call};
    parallel_for(call.clouds, by_clouds, [&](int64_t cloud) { Selector<T>(splats, cloud, !by_clouds).run(); });
  });
}

}  // namespace tapewatch::detail::cpu
