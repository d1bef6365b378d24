// A tiled rasterizer: bins the points by tile, sorts each tile's list by depth, and gives each pixel its nearest
// points. See Note [Splats].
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
constexpr int64_t kBatchEntries = 1 << 21;
constexpr int64_t kPointCost = 16;  // the work per point, in elements

template <class Key>
struct DepthEntry {
  Key depth;
  int32_t point;
};

// A stable LSD radix sort. Returns whichever of the two arrays holds the result.
template <class Key>
const DepthEntry<Key>* sort_by_depth(DepthEntry<Key>* entries, DepthEntry<Key>* scratch, int64_t count) {
  constexpr int64_t kMinForRadix = 48;
  if (count < kMinForRadix) {
    std::sort(entries, entries + count, [](DepthEntry<Key> a, DepthEntry<Key> b) {
      return std::pair(a.depth, a.point) < std::pair(b.depth, b.point);
    });
    return entries;
  }
  const auto digit = [](DepthEntry<Key> entry, size_t byte) { return static_cast<uint8_t>(entry.depth >> 8 * byte); };
  std::array<std::array<uint32_t, 256>, sizeof(Key)> offsets{};
  for (int64_t i = 0; i < count; ++i) {
    for (size_t byte = 0; byte < sizeof(Key); ++byte) ++offsets[byte][digit(entries[i], byte)];
  }
  for (size_t byte = 0; byte < sizeof(Key); ++byte) {
    if (offsets[byte][digit(entries[0], byte)] == count) continue;
    uint32_t sum = 0;
    for (uint32_t& offset : offsets[byte]) sum += std::exchange(offset, sum);
    for (int64_t i = 0; i < count; ++i) scratch[offsets[byte][digit(entries[i], byte)]++] = entries[i];
    std::swap(entries, scratch);
  }
  return entries;
}

// Rasterizes one cloud. Binning is a parallel counting sort: each chunk of points writes its own range of every tile's
// list, so the lists are in the order of the points.
template <class T>
class Rasterizer {
 public:
  using ListEntry = DepthEntry<typename Splats<T>::DepthKey>;

  Rasterizer(const Splats<T>& splats, int64_t cloud, bool uses_threads)
      : splats_(splats),
        cloud_(cloud),
        count_(splats.length_of(cloud)),
        tile_columns_(ceil_div(splats.width, kTileWidth)),
        tiles_(tile_columns_ * ceil_div(splats.height, kTileHeight)),
        chunks_(uses_threads ? chunks_for(count_ * kPointCost) : 1),
        uses_threads_(uses_threads && count_ * kPointCost + tiles_ * kTileWidth * kTileHeight >= kParallelElements),
        cursors_(chunks_ * chunk_stride()),
        tile_offsets_(tiles_ + 1) {}

  void run() const {
    std::fill_n(cursors_.data(), chunks_ * chunk_stride(), 0);
    for_each_entry({0, tiles_}, [](int64_t& cursor, int64_t /*point*/) { ++cursor; });
    tile_offsets_[0] = 0;
    for (int64_t tile = 0, sum = 0; tile < tiles_; tile_offsets_[++tile] = sum) {
      for (int64_t chunk = 0; chunk < chunks_; ++chunk)
        sum += std::exchange(cursors_[chunk * chunk_stride() + tile], sum);
    }
    // To bound the memory, tiles are binned in batches. Each batch reads all points again, which is cheap by
    // comparison.
    const int64_t max_entries = std::max(kBatchEntries, 2 * count_);
    for (Range batch{0, 0}; batch.end < tiles_;) {
      batch = {batch.end, std::upper_bound(&tile_offsets_[batch.end], &tile_offsets_[tiles_] + 1,
                                           tile_offsets_[batch.end] + max_entries) -
                              tile_offsets_.data() - 1};
      const int64_t first = tile_offsets_[batch.begin];
      const Scratch<ListEntry> entries(tile_offsets_[batch.end] - first + 1);
      for_each_entry(batch, [&](int64_t& cursor, int64_t point) {
        entries[cursor++ - first] = {splats_.depth_key(point), static_cast<int32_t>(point)};
      });
      parallel_for(batch.size(), uses_threads_, [&](int64_t i) {
        const int64_t tile = batch.begin + i;
        rasterize_tile(tile, &entries[tile_offsets_[tile] - first], tile_offsets_[tile + 1] - tile_offsets_[tile]);
      });
    }
  }

 private:
  // Padded, so that no two chunks write to the same cache line.
  int64_t chunk_stride() const { return tiles_ + 16; }

  // Calls `visit(cursor, point)` for each point and each tile of `batch` that its bounding box overlaps.
  template <class Visitor>
  void for_each_entry(Range batch, const Visitor& visit) const {
    parallel_for(chunks_, true, [&](int64_t chunk) {
      const Splats<T> splats = splats_;  // a local copy, which stores cannot alias
      const Range points = partition(count_, chunks_, chunk);
      const int64_t first = cloud_ * splats.points_per_cloud, tile_columns = tile_columns_;
      const Range rows{batch.begin / tile_columns, ceil_div(batch.end, tile_columns)};
      int64_t* const cursors = &cursors_[chunk * chunk_stride()];
      for (int64_t point = first + points.begin; point < first + points.end; ++point) {
        const PixelBox box = splats.box(point);
        if (box.is_empty()) continue;
        const PixelBox overlap = box.in_tiles(kTileHeight, kTileWidth);
        for (int64_t row = std::max<int64_t>(overlap.top, rows.begin);
             row < std::min<int64_t>(overlap.bottom, rows.end); ++row) {
          const int64_t end = std::min(row * tile_columns + overlap.right, batch.end);
          for (int64_t tile = std::max(row * tile_columns + overlap.left, batch.begin); tile < end; ++tile)
            visit(cursors[tile], point);
        }
      }
    });
  }

  void rasterize_tile(int64_t tile, ListEntry* entries, int64_t count) const {
    constexpr int64_t kPrefetchPoints = 16;
    const Splats<T> splats = splats_;
    const auto top = static_cast<int>(tile / tile_columns_ * kTileHeight),
               left = static_cast<int>(tile % tile_columns_ * kTileWidth);
    const int bottom = std::min(top + kTileHeight, splats.height), right = std::min(left + kTileWidth, splats.width);
    const int64_t slots = splats.slots;
    const auto slots_at = [&](int row, int column) {
      return splats.idx + ((cloud_ * splats.height + row) * splats.width + column) * slots;
    };
    for (int row = top; row < bottom; ++row) std::fill(slots_at(row, left), slots_at(row, right), -1);

    const Scratch<ListEntry> scratch(count + 1);
    const ListEntry* const sorted = sort_by_depth(entries, scratch.data(), count);
    uint32_t filled[kTileHeight][kTileWidth] = {};
    int64_t free_slots = (bottom - top) * (right - left) * slots;
    for (int64_t i = 0; i < count && free_slots > 0; ++i) {
      if (i + kPrefetchPoints < count) __builtin_prefetch(splats.position(sorted[i + kPrefetchPoints].point), 0, 2);
      const int32_t point = sorted[i].point;
      const Splat<T> splat = splats.splat(point);
      const PixelBox box = splats.box(point);
      const int first = std::max(box.left, left), end = std::min(box.right, right);
      for (int row = std::max(box.top, top); row < std::min(box.bottom, bottom); ++row) {
        int32_t* fragments = slots_at(row, first);
        for (int column = first; column < end; ++column, fragments += slots) {
          uint32_t& used = filled[row - top][column - left];
          if (used == slots) continue;
          // Branch-free, since coverage is unpredictable. A point that does not cover the pixel writes -1.
          const int covers = splat.covers(splats.x_of(column), splats.y_of(row)) ? 1 : 0;
          fragments[used] = point | (covers - 1);
          used += covers;
          free_slots -= covers;
        }
      }
    }
  }

  const Splats<T>& splats_;
  int64_t cloud_, count_, tile_columns_, tiles_, chunks_;
  bool uses_threads_;
  Scratch<int64_t> cursors_;  // [chunk, tile]: first the counts, then the next position in the list
  Scratch<int64_t> tile_offsets_;
};

}  // namespace

void CpuBackend::run(const RasterizeCall& call) {
  const bool by_clouds = call.clouds >= 4 * threads();
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    const Splats<T> splats{call};
    parallel_for(call.clouds, by_clouds, [&](int64_t cloud) { Rasterizer<T>(splats, cloud, !by_clouds).run(); });
  });
}

}  // namespace tapewatch::detail::cpu
