// Gather, and the calls that compute arrays of indices.
#include <atomic>

#include "cpu/cpu_backend.h"
#include "cpu/index/index_loop.h"
#include "cpu/runtime/offsets.h"

namespace tapewatch::detail::cpu {
namespace {

[[noreturn, gnu::noinline]] void fail_on_first_bad_index(const IndexCall& call) {
  const int64_t* index = call.index;
  while (!is_out_of_range(*index, call.shape.extent)) ++index;
  fail(kIndexOutOfRange, *index, call.shape.extent);
}

template <class T>
void gather_elements(const IndexCall& call) {
  ColumnBlock<T>::parallel_blocks(call, true, [&](const auto& visit_all) {
    visit_all([&, extent = call.shape.extent](const ColumnBlock<T> block) {
      block.for_each_value([&](T& value, IndexedElement element) {
        if (is_out_of_range(element.index, extent)) [[unlikely]]
          fail_on_first_bad_index(call);
        value = block.table[element.in_table()];
      });
    });
  });
}

// The same indices for each of many rows.
template <class T>
void gather_in_rows(const IndexCall& call) {
  check_indices(call);
  const bool is_reversal = std::adjacent_find(call.index.data, call.index + call.count, [](int64_t a, int64_t b) {
                             return b != a - 1;
                           }) == call.index + call.count;
  parallel_ranges(call.shape.outer, call.count, [&](Range rows) {
    const int64_t *const index = call.index, count = call.count, extent = call.shape.extent;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const T* const table = static_cast<const T*>(call.table) + row * extent;
      T* const values = static_cast<T*>(call.values) + row * count;
      if (is_reversal) {
        std::reverse_copy(table + index[count - 1], table + index[0] + 1, values);
        continue;
      }
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) values[i] = table[index[i]];
    }
  });
}

}  // namespace

void check_indices(const IndexCall& call) {
  std::atomic<bool> has_bad_index{false};
  parallel_ranges(call.index_count(), 1, [&](Range chunk) {
    const auto last = static_cast<uint64_t>(call.shape.extent - 1);
    uint64_t signs = 0;  // a sign bit marks a bad index; SSE2 has no 64-bit vector comparison
    for (int64_t i = chunk.begin; i < chunk.end; ++i)
      signs |= static_cast<uint64_t>(call.index[i]) | (last - static_cast<uint64_t>(call.index[i]));
    if (static_cast<int64_t>(signs) < 0) has_bad_index = true;
  });
  if (has_bad_index) fail_on_first_bad_index(call);
}

void CpuBackend::run(const GatherCall& call) {
  const int64_t extent = call.shape.extent, inner = call.shape.inner;
  dispatch<AllTypes>(call.dtype, [&]<class T>(T) {
    constexpr int64_t kManyRows = 64;
    if (inner == 1 && !call.per_element && call.shape.outer >= kManyRows) return gather_in_rows<T>(call);
    if (indexes_single_elements(call)) return gather_elements<T>(call);
    check_indices(call);
    for_each_slice(call, [&](int64_t outer, int64_t i) {
      const T* const table = static_cast<const T*>(call.table) + outer * extent * inner;
      if (i + kPrefetchSlices < call.count) prefetch_slice(table + call.index[i + kPrefetchSlices] * inner, inner);
      std::copy_n(table + call.index[i] * inner, inner,
                  static_cast<T*>(call.values) + (outer * call.count + i) * inner);
    });
  });
}

void CpuBackend::run(const IndexOffsetsCall& call) {
  check_indices(call);
  const Layout layout = iteration_layout(call.layout.sizes, call.layout.strides.data());
  const int64_t extent = call.shape.extent, inner = call.shape.inner;
  for_each_slice(call, [&](int64_t outer, int64_t i) {
    int64_t next = (outer * call.count + i) * inner;
    if (call.per_element) {
      for (int64_t column = 0; column < inner; ++column, ++next)
        call.offsets[next] =
            call.layout.offset + offset_of(layout, (outer * extent + call.index[next]) * inner + column);
      return;
    }
    const int64_t start = (outer * extent + call.index[i]) * inner;
    for_each_segment(layout, {start, start + inner}, [&](int64_t offset, int64_t count) {
      for (int64_t step = 0; step < count; ++step)
        call.offsets[next++] = call.layout.offset + offset + step * layout.strides.back();
    });
  });
}

void CpuBackend::run(const RavelIndexCall& call) {
  for (int64_t i = 0; i < call.count; ++i) {
    const int64_t given = call.index[i], index = given < 0 && call.wraps ? given + call.extent : given;
    if (index < 0 || index >= call.extent) fail(kIndexOutOfRange, given, call.extent);
    call.positions[i] += index * call.stride;
  }
}

void CpuBackend::run(const NonzeroCall& call) {
  const int rank = call.sizes.size();
  int64_t* out = call.out;
  for (int64_t i = 0, count = numel_of(call.sizes); i < count; ++i) {
    if (!call.mask[i]) continue;
    int64_t rest = i;
    for (int d = rank - 1; d > 0; rest /= call.sizes[d--]) out[d] = rest % call.sizes[d];
    out[0] = rest;
    out += rank;
  }
}

}  // namespace tapewatch::detail::cpu
