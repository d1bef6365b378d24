// Splits strided arrays into tiles. With long rows, the kernel is called once per row, and only operands whose rows are
// not contiguous go through a buffer. With short rows, it is called once per tile, on operands that are gathered with a
// table of offsets.
#include "cpu/elementwise/strided_loop.h"

#include <span>

#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/offsets.h"

namespace tapewatch::detail::cpu {
namespace {

constexpr size_t kMaxOperands = 1 + kMaxElementwiseInputs;
constexpr int64_t kLongRow = 32;       // a row this long is worth a kernel call of its own
constexpr int64_t kBufferedTiles = 3;  // few, since the buffers are on a stack that may be small
constexpr int64_t kTileBytes = 16 << 10, kMinTransposedRows = 8, kTransposedRows = 32, kTableElements = 512;

// An element of any dtype, for copying.
template <size_t kBytes>
struct [[gnu::may_alias]] alignas(kBytes) Bits {
  std::byte bytes[kBytes];
};

template <class Visitor>
void visit_bits(int64_t element_bytes, const Visitor& visit) {
  element_bytes == 1   ? visit(Bits<1>{})
  : element_bytes == 2 ? visit(Bits<2>{})
  : element_bytes == 4 ? visit(Bits<4>{})
                       : visit(Bits<8>{});
}

struct StridedOperand {
  std::byte* data;
  int64_t element_bytes;
  Dims strides;
};

// The loop nest, with at least two dims.
class LoopNest {
 public:
  LoopNest(const LoopShape& shape, ArrayRef<LoopOperand> given) : sizes(shape.sizes), count(given.size()) {
    for (size_t i = 0; i < count; ++i) {
      operands[i] = {static_cast<std::byte*>(const_cast<void*>(given[i].data)), given[i].element_bytes,
                     IntArrayRef(shape.strides[i], sizes.size())};
    }
    if (sizes.size() < 2) add_leading_dim();
  }

  void swap_dims(int a, int b) {
    std::swap(sizes[a], sizes[b]);
    for (size_t i = 0; i < count; ++i) std::swap(operands[i].strides[a], operands[i].strides[b]);
  }

  // Calls `visit(origins, extents)` for one chunk of the tiles. `origins` has each operand's first element.
  template <class Visitor>
  void for_each_tile(const Dims& tile, int64_t chunks, int64_t index, const Visitor& visit) const {
    Dims tile_counts = sizes, first = sizes, extents = sizes;
    for (int d = 0; d < sizes.size(); ++d) tile_counts[d] = ceil_div(sizes[d], tile[d]);
    const Range chunk = partition(numel_of(tile_counts), chunks, index);
    for (int64_t d = sizes.size() - 1, rest = chunk.begin; d >= 0; rest /= tile_counts[d--])
      first[d] = rest % tile_counts[d] * tile[d];
    for (int64_t remaining = chunk.size(); remaining > 0; --remaining) {
      std::byte* origins[kMaxOperands];
      for (size_t i = 0; i < count; ++i) {
        int64_t offset = 0;
        for (int d = 0; d < sizes.size(); ++d) offset += first[d] * operands[i].strides[d];
        origins[i] = operands[i].data + offset * operands[i].element_bytes;
      }
      for (int d = 0; d < sizes.size(); ++d) extents[d] = std::min(tile[d], sizes[d] - first[d]);
      visit(origins, extents);
      for (int d = sizes.size() - 1; d >= 0 && (first[d] += tile[d]) >= sizes[d]; --d) first[d] = 0;
    }
  }

  Dims sizes;
  size_t count;
  StridedOperand operands[kMaxOperands];

 private:
  void add_leading_dim() {
    sizes.insert(0, 1);
    for (size_t i = 0; i < count; ++i) operands[i].strides.insert(0, 1);
  }
};

struct StridedRows {
  std::byte* first;
  int64_t row_stride, column_stride;
};

void copy_rows(StridedRows to, StridedRows from, int64_t rows, int64_t columns, int64_t element_bytes) {
  const auto transpose = [&]<class T>(T) {
    kernels().floats->of<T>().transpose(reinterpret_cast<const T*>(from.first), from.column_stride, columns, rows,
                                        reinterpret_cast<T*>(to.first), to.row_stride);
  };
  if (from.row_stride == 1 && to.column_stride == 1 && rows >= kMinTransposedRows && element_bytes > 2)
    return element_bytes == sizeof(float) ? transpose(float{}) : transpose(double{});
  visit_bits(element_bytes, [&]<class T>(T) {
    for (int64_t row = 0; row < rows; ++row) {
      copy_strided(reinterpret_cast<T*>(to.first) + row * to.row_stride, to.column_stride,
                   reinterpret_cast<const T*>(from.first) + row * from.row_stride, from.column_stride, columns);
    }
  });
}

// Whether all rows are contiguous and some have gaps between them, as in a crop of small images. A kernel call for each
// row then costs less than a table of offsets, even if the rows are fairly short.
bool is_cropped(const LoopNest& nest) {
  constexpr int64_t kLeastRow = 8;
  const int row_dim = nest.sizes.size() - 2;
  const std::span operands(nest.operands, nest.count);
  return std::min(nest.sizes.back(), nest.sizes[row_dim]) >= kLeastRow &&
         std::ranges::all_of(operands, [](const StridedOperand& operand) { return operand.strides.back() <= 1; }) &&
         std::ranges::any_of(
             operands, [&](const StridedOperand& operand) { return operand.strides[row_dim] > nest.sizes.back(); });
}

// Whether a copy transposes a matrix that is large enough for vector shuffles.
bool is_transposition(const LoopNest& nest) {
  if (nest.sizes.back() < kMinTransposedRows || nest.operands[0].element_bytes <= 2) return false;
  for (int d = 0; d + 1 < nest.sizes.size(); ++d) {
    if (nest.operands[1].strides[d] == 1 && nest.sizes[d] >= kMinTransposedRows) return true;
  }
  return false;
}

// Chooses the tile size. If an operand is transposed, its contiguous dim is moved into the tile.
Dims tile_of_long_rows(LoopNest& nest) {
  const int row_dim = nest.sizes.size() - 2;
  int64_t widest = 1, min_rows = 1, strided_operands = 0;
  for (size_t i = 0; i < nest.count; ++i) {
    const Dims& strides = nest.operands[i].strides;
    widest = std::max(widest, nest.operands[i].element_bytes);
    strided_operands += strides.back() > 1 ? 1 : 0;
    for (int d = 0; d <= row_dim && strides.back() > 1 && min_rows == 1; ++d) {
      if (strides[d] != 1) continue;
      nest.swap_dims(d, row_dim);
      min_rows = std::min(nest.sizes[row_dim], kTransposedRows);
    }
  }
  Dims tile = Dims::filled(row_dim + 2, 1);
  static_assert(kMaxOperands <= 2 * kBufferedTiles);
  const int64_t elements = kTileBytes / widest / (strided_operands > kBufferedTiles ? 2 : 1);
  tile.back() = std::min(nest.sizes.back(), elements / min_rows / kLongRow * kLongRow);
  tile[row_dim] = elements / tile.back();
  return tile;
}

void loop_over_long_rows(const LoopNest& nest, const Dims& tile, int64_t chunks, int64_t index, LoopKernel kernel,
                         bool is_copy) {
  const int row_dim = tile.size() - 2;
  alignas(64) std::byte buffers[kBufferedTiles * kTileBytes];
  nest.for_each_tile(tile, chunks, index, [&](std::byte* const* origins, const Dims& extents) {
    const int64_t rows = extents[row_dim], columns = extents.back();
    const auto stored = [&](size_t i) -> StridedRows {
      return {origins[i], nest.operands[i].strides[row_dim], nest.operands[i].strides.back()};
    };
    const auto copy = [&](size_t i, StridedRows to, StridedRows from) {
      copy_rows(to, from, rows, columns, nest.operands[i].element_bytes);
    };
    if (is_copy && (stored(0).column_stride > 1 || stored(1).column_stride > 1)) return copy(0, stored(0), stored(1));

    void* pointers[kMaxOperands] = {};
    int64_t steps[kMaxOperands];
    unsigned repeated = 0;
    std::byte* unused = buffers;
    for (size_t i = 0; i < nest.count; ++i) {
      const bool is_strided = stored(i).column_stride > 1;
      const StridedRows used = is_strided ? StridedRows{unused, columns, 1} : stored(i);
      if (is_strided) unused += round_up(rows * columns * nest.operands[i].element_bytes, kCacheLineBytes);
      if (is_strided && i > 0) copy(i, used, stored(i));
      pointers[i] = used.first;
      steps[i] = used.row_stride * nest.operands[i].element_bytes;
      repeated |= used.column_stride == 0 ? 1U << i : 0;
    }
    for (int64_t row = 0; row < rows; ++row) {
      for (size_t i = 0; i < nest.count && row > 0; ++i) pointers[i] = static_cast<std::byte*>(pointers[i]) + steps[i];
      kernel(columns, pointers[0], pointers + 1, repeated >> 1);
    }
    if (stored(0).column_stride > 1) copy(0, stored(0), {buffers, columns, 1});
  });
}

// Chooses the tile size. The last dims are whole, so a partial tile uses a prefix of a full tile's offsets.
Dims tile_of_short_rows(const LoopNest& nest) {
  Dims tile = Dims::filled(nest.sizes.size(), 1);
  for (int64_t d = tile.size() - 1, room = kTableElements; d >= 0; room /= nest.sizes[d--]) {
    tile[d] = std::clamp<int64_t>(room, 1, nest.sizes[d]);
  }
  return tile;
}

// Gathers and scatters one operand's elements in a tile of short rows.
class Gatherer {
 public:
  void prepare(const StridedOperand& operand, const Dims& tile) {
    element_bytes_ = operand.element_bytes;
    for (int64_t d = tile.size() - 1, dense = 1; d >= 0; dense *= tile[d--]) {
      is_dense_ &= tile[d] == 1 || operand.strides[d] == dense;
      is_broadcast_ &= tile[d] == 1 || operand.strides[d] == 0;
    }
    offsets_[0] = 0;
    for (int64_t d = tile.size() - 1, known = 1; d >= 0 && needs_buffer(); known *= tile[d--]) {
      for (int64_t step = 1; step < tile[d]; ++step) {
        for (int64_t i = 0; i < known; ++i) offsets_[step * known + i] = offsets_[i] + step * operand.strides[d];
      }
    }
  }

  bool needs_buffer() const { return !is_dense_ && !is_broadcast_; }
  bool is_broadcast() const { return is_broadcast_; }
  void* data(std::byte* origin) { return needs_buffer() ? buffer_ : origin; }

  void gather(void* to, const std::byte* origin, int64_t count) const {
    visit_bits(element_bytes_, [&]<class T>(T) {
      copy_at<false>(static_cast<T*>(to), reinterpret_cast<const T*>(origin), offsets_, count);
    });
  }

  // A broadcast row is the same for each tile, so it is gathered only once.
  const void* read(std::byte* origin, int64_t count) {
    if (needs_buffer() && (origin != buffered_origin_ || count > buffered_count_))
      gather(buffer_, buffered_origin_ = origin, buffered_count_ = count);
    return data(origin);
  }

  void write_back(std::byte* origin, int64_t count) const {
    if (!needs_buffer()) return;
    visit_bits(element_bytes_, [&]<class T>(T) {
      copy_at<true>(reinterpret_cast<T*>(origin), reinterpret_cast<const T*>(buffer_), offsets_, count);
    });
  }

 private:
  // The stores may alias anything, so a lambda would load its captures again after each.
  template <bool kScatters, class T>
  static void copy_at(T* to, const T* from, const int64_t* offsets, int64_t count) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) to[kScatters ? offsets[i] : i] = from[kScatters ? i : offsets[i]];
  }

  alignas(64) std::byte buffer_[kTableElements * sizeof(double)];
  int64_t offsets_[kTableElements];
  int64_t element_bytes_ = 0, buffered_count_ = 0;
  const std::byte* buffered_origin_ = nullptr;
  bool is_dense_ = true, is_broadcast_ = true;
};

void loop_over_short_rows(const LoopNest& nest, const Dims& tile, int64_t chunks, int64_t index, LoopKernel kernel,
                          bool is_copy) {
  Gatherer operands[kMaxOperands];
  for (size_t i = 0; i < nest.count; ++i) operands[i].prepare(nest.operands[i], tile);
  nest.for_each_tile(tile, chunks, index, [&](std::byte* const* origins, const Dims& extents) {
    const int64_t count = numel_of(extents);
    void* const out = operands[0].data(origins[0]);
    if (is_copy && operands[1].needs_buffer()) {
      operands[1].gather(out, origins[1], count);
    } else {
      const void* inputs[kMaxElementwiseInputs];
      unsigned repeated = 0;
      for (size_t i = 1; i < nest.count; ++i) {
        inputs[i - 1] = operands[i].read(origins[i], count);
        repeated |= operands[i].is_broadcast() ? 1U << (i - 1) : 0;
      }
      kernel(count, out, inputs, repeated);
    }
    operands[0].write_back(origins[0], count);
  });
}

}  // namespace

void strided_loop(const LoopShape& shape, ArrayRef<LoopOperand> operands, LoopKernel kernel, bool is_copy) {
  LoopNest nest(shape, operands);
  const bool has_long_rows =
      nest.sizes.back() >= kLongRow || nest.sizes[0] == 1 || is_cropped(nest) || (is_copy && is_transposition(nest));
  Dims tile = has_long_rows ? tile_of_long_rows(nest) : tile_of_short_rows(nest);
  int64_t chunks = chunks_for(numel_of(shape.sizes));
  // Each element of a column takes a cache line, which is best left with the core that has the rest of its row.
  if (shape.sizes.size() == 1) {
    for (const StridedOperand& operand : std::span(nest.operands, nest.count))
      chunks = std::max(
          chunks, chunks_for(nest.sizes[1] * std::min(operand.strides[1], kCacheLineBytes / operand.element_bytes)));
    tile[1] = std::min(tile[1], round_up(ceil_div(nest.sizes[1], chunks), kLongRow));
  }
  parallel_for(chunks, true, [&](int64_t index) {
    (has_long_rows ? loop_over_long_rows : loop_over_short_rows)(nest, tile, chunks, index, kernel, is_copy);
  });
}

}  // namespace tapewatch::detail::cpu
