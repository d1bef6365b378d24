// Reading by an array of indices, and making such arrays.
#include <atomic>

#include "cpu/cpu_backend.h"
#include "cpu/index/index_loop.h"
#include "cpu/runtime/offsets.h"

namespace tapewatch::detail::cpu {
namespace {

[[noreturn, gnu::noinline]] void fail_on_first_bad_index(const IndexCall& call) {
  const int64_t* index = call.index;
  while (!is_outside(*index, call.shape.extent)) ++index;
  fail(kIndexOutOfRange, *index, call.shape.extent);
}

template <class T>
void gather_elements(const IndexCall& call) {
  Strip<T>::share_out(call, true, [&](const auto& visit_all) {
    visit_all([&, extent = call.shape.extent](const Strip<T> strip) {
      strip.for_each_pick([&](T& picked, Cell cell) {
        if (is_outside(cell.index, extent)) [[unlikely]]
          fail_on_first_bad_index(call);
        picked = strip.table[cell.in_table()];
      });
    });
  });
}

}  // namespace

void check_indices(const IndexCall& call) {
  std::atomic<bool> has_bad_index{false};
  parallel_ranges(call.index_count(), 1, [&](Range mine) {
    const auto last = static_cast<uint64_t>(call.shape.extent - 1);
    uint64_t signs = 0;  // by arithmetic, which the baseline has vectors for
    for (int64_t i = mine.begin; i < mine.end; ++i)
      signs |= static_cast<uint64_t>(call.index[i]) | (last - static_cast<uint64_t>(call.index[i]));
    if (static_cast<int64_t>(signs) < 0) has_bad_index = true;
  });
  if (has_bad_index) fail_on_first_bad_index(call);
}

void CpuBackend::run(const GatherCall& call) {
  const int64_t extent = call.shape.extent, inner = call.shape.inner;
  dispatch<AllTypes>(call.dtype, [&]<class T>(T) {
    if (picks_elements(call)) return gather_elements<T>(call);
    check_indices(call);
    for_each_slice(call, [&](int64_t block, int64_t i) {
      const T* const table = static_cast<const T*>(call.table) + block * extent * inner;
      if (i + kSlicesAhead < call.count) prefetch_slice(table + call.index[i + kSlicesAhead] * inner, inner);
      std::copy_n(table + call.index[i] * inner, inner,
                  static_cast<T*>(call.values) + (block * call.count + i) * inner);
    });
  });
}

void CpuBackend::run(const IndexOffsetsCall& call) {
  check_indices(call);
  const Layout walked = walkable(call.layout.sizes, call.layout.strides.data());
  const int64_t extent = call.shape.extent, inner = call.shape.inner;
  for_each_slice(call, [&](int64_t block, int64_t i) {
    int64_t next = (block * call.count + i) * inner;
    if (call.per_element) {
      for (int64_t column = 0; column < inner; ++column, ++next)
        call.offsets[next] =
            call.layout.offset + offset_of(walked, (block * extent + call.index[next]) * inner + column);
      return;
    }
    const int64_t start = (block * extent + call.index[i]) * inner;
    for_each_run(walked, {start, start + inner}, [&](int64_t offset, int64_t count) {
      for (int64_t step = 0; step < count; ++step)
        call.offsets[next++] = call.layout.offset + offset + step * walked.strides.back();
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
