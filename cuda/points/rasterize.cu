// Tile-based rasterization, which finds the nearest points of each pixel. See Note [Splats].
// The points are sorted by depth. Each then gets one entry (tile, point) for every tile that its bounding box overlaps.
// A stable sort of the entries by tile gives each tile's list in order of depth. To bound memory, the entries are
// processed in chunks, from near to far, so a later chunk only appends to a pixel's fragments.
#include <bit>

#include "core/kernels/splats.h"
#include "cuda/runtime/kernel.cuh"

namespace tapewatch::detail::gpu {
namespace {

constexpr int kTileHeight = 4, kTileWidth = 8;  // one warp per tile

// The number of entries in a chunk. It grows with the points and the fragments, because each chunk has a cost in
// proportion to those, and their memory is needed anyway.
int64_t chunk_length(const RasterCall& call) {
  return std::clamp<int64_t>(call.clouds * (8 * call.points_per_cloud + call.slots * call.height * call.width), 1 << 16,
                             1 << 23);
}

template <class T>
struct MakeDepthKeys {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const int64_t point = thread_number();
    if (point < count) pairs[point] = {splats.depth_key(point), point};
  }

  Splats<T> splats;
  int64_t count;
  KeyValue* pairs;
};

template <class T>
struct Binning {
  __device__ PixelBox tiles_of(int64_t point, int64_t& cloud) const {
    cloud = point;
    const int64_t index = points_per_cloud.divmod(cloud);
    const PixelBox box = index < splats.length_of(cloud) ? splats.box(point) : PixelBox{};
    return box.is_empty() ? box : box.in_tiles(kTileHeight, kTileWidth);
  }

  Splats<T> splats;
  FastDivmod points_per_cloud;
  int64_t count, tiles_down, tiles_across;
  const KeyValue* by_depth;
  int64_t* offsets;  // [count + 1]: the first entry of each point in `by_depth`, then the number of entries
};

template <class T>
struct CountEntries : Binning<T> {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const int64_t i = thread_number();
    int64_t cloud = 0;
    if (i <= this->count)
      this->offsets[i] = i < this->count ? this->tiles_of(this->by_depth[i].value, cloud).area() : 0;
  }
};

// A thread for each entry of the chunk, so that the load is balanced even if a point covers many tiles.
template <class T>
struct FillEntries : Binning<T> {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    if (thread_number() >= length) return;
    const int64_t entry = first + thread_number();
    const int64_t i = first_where(0, this->count, [&](int64_t at) { return this->offsets[at + 1] > entry; });
    const int64_t point = this->by_depth[i].value, nth = entry - this->offsets[i];
    int64_t cloud = 0;
    const PixelBox tiles = this->tiles_of(point, cloud);
    const int64_t row = cloud * this->tiles_down + tiles.top + nth / (tiles.right - tiles.left);
    entries[thread_number()] = {
        static_cast<uint64_t>(row * this->tiles_across + tiles.left + nth % (tiles.right - tiles.left)), point};
  }

  int64_t first, length;
  KeyValue* entries;
};

// A warp for each tile, and a lane for each pixel. The warp stages the tile's list in shared memory, 32 points at a
// time, and stops when all its pixels are full.
template <class T>
struct RasterizeTiles {
  static constexpr int kThreads = 128;

  __device__ void operator()() const {
    TW_SHARED(Splat<T>, staged, kThreads);
    TW_SHARED(int32_t, staged_points, kThreads);
    const auto tile = static_cast<uint64_t>(thread_number() / kWarpSize);
    int64_t cloud = thread_number() / kWarpSize;
    const int64_t column = tiles_across.divmod(cloud) * kTileWidth + lane_number() % kTileWidth;
    const int64_t row = tiles_down.divmod(cloud) * kTileHeight + lane_number() / kTileWidth;
    if (cloud >= splats.clouds) return;
    const bool is_inside = row < splats.height && column < splats.width;
    const T x = is_inside ? splats.x_of(column) : 0, y = is_inside ? splats.y_of(row) : 0;
    const int64_t slots = is_inside ? splats.slots : 0;
    int32_t* const kept =
        splats.idx + (is_inside ? ((cloud * splats.height + row) * splats.width + column) * slots : 0);
    int64_t used = is_first_chunk ? 0 : first_where(0, slots, [&](int64_t k) { return kept[k] < 0; });

    const int64_t begin = first_where(0, length, [&](int64_t i) { return entries[i].key >= tile; });
    const int64_t end = first_where(begin, length, [&](int64_t i) { return entries[i].key > tile; });
    const unsigned warp_start = threadIdx.x - lane_number();
    for (int64_t next = begin; next < end && __ballot_sync(kFullMask, used < slots) != 0; next += kWarpSize) {
      if (next + lane_number() < end) {
        staged_points[threadIdx.x] = static_cast<int32_t>(entries[next + lane_number()].value);
        staged[threadIdx.x] = splats.splat(staged_points[threadIdx.x]);
      }
      __syncwarp();
      for (int i = 0; i < kWarpSize && next + i < end; ++i) {
        if (staged[warp_start + i].covers(x, y) && used < slots) kept[used++] = staged_points[warp_start + i];
      }
      __syncwarp();
    }
    if (has_room != nullptr && used < slots) atomicExch(has_room, 1);
    while (is_first_chunk && used < slots) kept[used++] = -1;
  }

  Splats<T> splats;
  FastDivmod tiles_down, tiles_across;
  const KeyValue* entries;
  int64_t length;
  bool is_first_chunk;
  int* has_room;  // set if a pixel still has a free slot; null in the last chunk
};

template <class T>
// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes to it
void rasterize_chunk(const StreamGuard& guard, const Binning<T>& binning, int64_t total, int64_t first, int* has_room) {
  const int64_t length = std::min(total - first, chunk_length(binning.splats)),
                tiles = binning.splats.clouds * binning.tiles_down * binning.tiles_across;
  const Scratch<KeyValue> entries(guard, length), spare(guard, length);
  const KeyValue* lists = nullptr;
  if (length > 0) {
    launch(guard, FillEntries<T>{binning, first, length, entries.data()}, length);
    lists = sort_by_key(guard, entries.data(), spare.data(), length,
                        static_cast<int>(std::bit_width(static_cast<uint64_t>(tiles - 1))));
  }
  launch(
      guard,
      RasterizeTiles<T>{binning.splats, binning.tiles_down, binning.tiles_across, lists, length, first == 0, has_room},
      tiles * kWarpSize);
}

}  // namespace

// No StreamGuard is held across the copies, because they must lock staging_mutex_ before mutex_.
void CudaBackend::run(const RasterizeCall& call) {
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    const int64_t count = call.clouds * call.points_per_cloud;
    const Scratch<KeyValue> pairs(StreamGuard(*this), count), spare(StreamGuard(*this), count);
    const Scratch<int64_t> offsets(StreamGuard(*this), count + 1);
    const Scratch<int> has_room(StreamGuard(*this), 1);
    Binning<T> binning{
        {call},  call.points_per_cloud, count, ceil_div(call.height, kTileHeight), ceil_div(call.width, kTileWidth),
        nullptr, offsets.data()};
    {
      const StreamGuard guard(*this);
      launch(guard, MakeDepthKeys<T>{binning.splats, count, pairs.data()}, count);
      binning.by_depth = sort_by_key(guard, pairs.data(), spare.data(), count, 8 * sizeof(T));
      launch(guard, CountEntries<T>{binning}, count + 1);
      exclusive_scan(guard, offsets.data(), count + 1);
    }
    int64_t total = 0;
    copy_to_host(&total, offsets.data() + count, sizeof total);
    for (int64_t first = 0; true; first += chunk_length(call)) {
      if (total - first <= chunk_length(call))
        return rasterize_chunk(StreamGuard(*this), binning, total, first, nullptr);
      int needs_more = 0;
      copy_from_host(has_room.data(), &needs_more, sizeof needs_more);
      rasterize_chunk(StreamGuard(*this), binning, total, first, has_room.data());
      copy_to_host(&needs_more, has_room.data(), sizeof needs_more);
      if (needs_more == 0) return;
    }
  });
}

}  // namespace tapewatch::detail::gpu
