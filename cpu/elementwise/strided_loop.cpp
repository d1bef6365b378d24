// The arrays are cut into tiles. Where rows are long, the kernel is called for each, and only an operand whose rows
// have gaps goes through a buffer. Where they are short, it is called for a whole tile, which is gathered by a table
// of offsets.
#include "cpu/elementwise/strided_loop.h"

#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/offsets.h"

namespace tapewatch::detail::cpu {
namespace {

constexpr size_t kMostOperands = 1 + kMaxElementwiseInputs;
constexpr int64_t kLongRow = 32;       // worth a kernel call of its own
constexpr int64_t kBufferedTiles = 3;  // of full size, on a stack that may be small
constexpr int64_t kTileBytes = 16 << 10, kTransposedRows = 32, kTableElements = 512;

// Moves the bits of an element of any dtype.
template <size_t kBytes>
struct [[gnu::may_alias]] alignas(kBytes) Bits {
  std::byte bytes[kBytes];
};

template <class Visitor>
void visit_bits(int64_t element_bytes, const Visitor& visit) {
  element_bytes == 1 ? visit(Bits<1>{}) : element_bytes == 4 ? visit(Bits<4>{}) : visit(Bits<8>{});
}

struct Walked {
  std::byte* data;
  int64_t element_bytes;
  Dims strides;
};

// The loop nest, with at least two dims.
class Nest {
 public:
  Nest(const LoopShape& shape, ArrayRef<LoopOperand> given) : sizes(shape.sizes), count(given.size()) {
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

  // Calls `visit(corners, extents)` for one of `parts` shares of the tiles that have at most these extents.
  template <class Visitor>
  void for_each_tile(const Dims& tile, int64_t parts, int64_t part, const Visitor& visit) const {
    Dims across = sizes, first = sizes, extents = sizes;
    for (int d = 0; d < sizes.size(); ++d) across[d] = ceil_div(sizes[d], tile[d]);
    const Range mine = partition(numel_of(across), parts, part);
    for (int64_t d = sizes.size() - 1, rest = mine.begin; d >= 0; rest /= across[d--])
      first[d] = rest % across[d] * tile[d];
    for (int64_t left = mine.size(); left > 0; --left) {
      std::byte* corners[kMostOperands];
      for (size_t i = 0; i < count; ++i) {
        int64_t offset = 0;
        for (int d = 0; d < sizes.size(); ++d) offset += first[d] * operands[i].strides[d];
        corners[i] = operands[i].data + offset * operands[i].element_bytes;
      }
      for (int d = 0; d < sizes.size(); ++d) extents[d] = std::min(tile[d], sizes[d] - first[d]);
      visit(corners, extents);
      for (int d = sizes.size() - 1; d >= 0 && (first[d] += tile[d]) >= sizes[d]; --d) first[d] = 0;
    }
  }

  Dims sizes;
  size_t count;
  Walked operands[kMostOperands];

 private:
  void add_leading_dim() {
    sizes.insert(0, 1);
    for (size_t i = 0; i < count; ++i) operands[i].strides.insert(0, 1);
  }
};

struct Rows {
  std::byte* first;
  int64_t row_stride, column_stride;
};

void copy_rows(Rows to, Rows from, int64_t rows, int64_t columns, int64_t element_bytes) {
  constexpr int64_t kFewestToTranspose = 8;
  const auto transpose = [&]<class T>(T) {
    kernels().floats->of<T>().transpose(reinterpret_cast<const T*>(from.first), from.column_stride, columns, rows,
                                        reinterpret_cast<T*>(to.first), to.row_stride);
  };
  if (from.row_stride == 1 && to.column_stride == 1 && rows >= kFewestToTranspose && element_bytes > 1)
    return element_bytes == sizeof(float) ? transpose(float{}) : transpose(double{});
  visit_bits(element_bytes, [&]<class T>(T) {
    for (int64_t row = 0; row < rows; ++row) {
      copy_run(reinterpret_cast<T*>(to.first) + row * to.row_stride, to.column_stride,
               reinterpret_cast<const T*>(from.first) + row * from.row_stride, from.column_stride, columns);
    }
  });
}

// An operand that is transposed gets its own rows into the tile.
Dims tile_of_long_rows(Nest& nest) {
  const int down = nest.sizes.size() - 2;
  int64_t widest = 1, least_rows = 1, with_gaps = 0;
  for (size_t i = 0; i < nest.count; ++i) {
    const Dims& strides = nest.operands[i].strides;
    widest = std::max(widest, nest.operands[i].element_bytes);
    with_gaps += strides.back() > 1 ? 1 : 0;
    for (int d = 0; d <= down && strides.back() > 1 && least_rows == 1; ++d) {
      if (strides[d] != 1) continue;
      nest.swap_dims(d, down);
      least_rows = std::min(nest.sizes[down], kTransposedRows);
    }
  }
  Dims tile = Dims::filled(down + 2, 1);
  static_assert(kMostOperands <= 2 * kBufferedTiles);
  const int64_t elements = kTileBytes / widest / (with_gaps > kBufferedTiles ? 2 : 1);
  tile.back() = std::min(nest.sizes.back(), elements / least_rows / kLongRow * kLongRow);
  tile[down] = elements / tile.back();
  return tile;
}

void loop_over_long_rows(const Nest& nest, const Dims& tile, int64_t parts, int64_t part, ElementwiseFunction kernel,
                         bool copies) {
  const int down = tile.size() - 2;
  alignas(64) std::byte buffers[kBufferedTiles * kTileBytes];
  nest.for_each_tile(tile, parts, part, [&](std::byte* const* corners, const Dims& extents) {
    const int64_t rows = extents[down], columns = extents.back();
    const auto stored = [&](size_t i) -> Rows {
      return {corners[i], nest.operands[i].strides[down], nest.operands[i].strides.back()};
    };
    const auto copy = [&](size_t i, Rows to, Rows from) {
      copy_rows(to, from, rows, columns, nest.operands[i].element_bytes);
    };
    if (copies && (stored(0).column_stride > 1 || stored(1).column_stride > 1)) return copy(0, stored(0), stored(1));

    void* pointers[kMostOperands] = {};
    int64_t steps[kMostOperands];
    unsigned repeated = 0;
    std::byte* unused = buffers;
    for (size_t i = 0; i < nest.count; ++i) {
      const bool has_gaps = stored(i).column_stride > 1;
      const Rows used = has_gaps ? Rows{unused, columns, 1} : stored(i);
      if (has_gaps) unused += round_up(rows * columns * nest.operands[i].element_bytes, kLineBytes);
      if (has_gaps && i > 0) copy(i, used, stored(i));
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

// Whole in the last dims, so that a tile which is cut short is the start of a full one.
Dims tile_of_short_rows(const Nest& nest) {
  Dims tile = Dims::filled(nest.sizes.size(), 1);
  for (int64_t d = tile.size() - 1, room = kTableElements; d >= 0; room /= nest.sizes[d--]) {
    tile[d] = std::clamp<int64_t>(room, 1, nest.sizes[d]);
  }
  return tile;
}

// One operand's elements in a tile of short rows.
class Gatherer {
 public:
  void prepare(const Walked& operand, const Dims& tile) {
    element_bytes_ = operand.element_bytes;
    for (int64_t d = tile.size() - 1, dense = 1; d >= 0; dense *= tile[d--]) {
      is_dense_ &= tile[d] == 1 || operand.strides[d] == dense;
      repeats_ &= tile[d] == 1 || operand.strides[d] == 0;
    }
    offsets_[0] = 0;
    for (int64_t d = tile.size() - 1, known = 1; d >= 0 && is_spread(); known *= tile[d--]) {
      for (int64_t step = 1; step < tile[d]; ++step) {
        for (int64_t i = 0; i < known; ++i) offsets_[step * known + i] = offsets_[i] + step * operand.strides[d];
      }
    }
  }

  bool is_spread() const { return !is_dense_ && !repeats_; }
  bool repeats() const { return repeats_; }
  void* place(std::byte* corner) { return is_spread() ? buffer_ : corner; }

  void gather(void* to, const std::byte* corner, int64_t count) const {
    visit_bits(element_bytes_, [&]<class T>(T) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) static_cast<T*>(to)[i] = reinterpret_cast<const T*>(corner)[offsets_[i]];
    });
  }

  // A row that is broadcast is the same for each tile, and is gathered once.
  const void* read(std::byte* corner, int64_t count) {
    if (is_spread() && (corner != held_ || count > held_count_)) gather(buffer_, held_ = corner, held_count_ = count);
    return place(corner);
  }

  void write_back(std::byte* corner, int64_t count) const {
    visit_bits(element_bytes_, [&]<class T>(T) {
      for (int64_t i = 0; i < count && is_spread(); ++i)
        reinterpret_cast<T*>(corner)[offsets_[i]] = reinterpret_cast<const T*>(buffer_)[i];
    });
  }

 private:
  alignas(64) std::byte buffer_[kTableElements * sizeof(double)];
  int64_t offsets_[kTableElements];
  int64_t element_bytes_ = 0, held_count_ = 0;
  const std::byte* held_ = nullptr;
  bool is_dense_ = true, repeats_ = true;
};

void loop_over_short_rows(const Nest& nest, const Dims& tile, int64_t parts, int64_t part, ElementwiseFunction kernel,
                          bool copies) {
  Gatherer operands[kMostOperands];
  for (size_t i = 0; i < nest.count; ++i) operands[i].prepare(nest.operands[i], tile);
  nest.for_each_tile(tile, parts, part, [&](std::byte* const* corners, const Dims& extents) {
    const int64_t count = numel_of(extents);
    void* const out = operands[0].place(corners[0]);
    if (copies && operands[1].is_spread()) {
      operands[1].gather(out, corners[1], count);
    } else {
      const void* inputs[kMaxElementwiseInputs];
      unsigned repeated = 0;
      for (size_t i = 1; i < nest.count; ++i) {
        inputs[i - 1] = operands[i].read(corners[i], count);
        repeated |= operands[i].repeats() ? 1U << (i - 1) : 0;
      }
      kernel(count, out, inputs, repeated);
    }
    operands[0].write_back(corners[0], count);
  });
}

}  // namespace

void strided_loop(const LoopShape& shape, ArrayRef<LoopOperand> operands, ElementwiseFunction kernel, bool copies) {
  Nest nest(shape, operands);
  const bool has_long_rows = nest.sizes.back() >= kLongRow || nest.sizes[0] == 1;
  const Dims tile = has_long_rows ? tile_of_long_rows(nest) : tile_of_short_rows(nest);
  const int64_t parts = parts_for(numel_of(shape.sizes));
  parallel_for(parts, true, [&](int64_t part) {
    (has_long_rows ? loop_over_long_rows : loop_over_short_rows)(nest, tile, parts, part, kernel, copies);
  });
}

}  // namespace tapewatch::detail::cpu
