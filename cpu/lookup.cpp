// Slices picked by an array of indices.
#include <algorithm>
#include <numeric>

#include "core/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/walk.h"

namespace tapewatch::detail::cpu {
namespace {

void check_indices(const LookupCall& call) {
  for (int64_t i = 0; i < call.count; ++i) {
    if (call.index[i] < 0 || call.index[i] >= call.extent) fail(kIndexOutOfRange, call.index[i], call.extent);
  }
}

// Calls `visit(block, i)` for each of the `outer` blocks and each i below `count`.
template <class Visitor>
void for_each_slice(const LookupCall& call, const Visitor& visit) {
  const int64_t slices = call.outer * call.count, parts = std::min(slices, parts_for(slices * call.inner));
  parallel_for(parts, true, [&](int64_t part) {
    const Range mine = share_of(slices, parts, part);
    for (int64_t done = mine.begin, block = done / call.count, i = done % call.count; done < mine.end; ++done) {
      visit(block, i);
      if (++i < call.count) continue;
      i = 0;
      ++block;
    }
  });
}

// Adds the picked slices whose numbers are in `sources` to the slice `target`.
template <class T>
void add_slices(T* target, const T* picked, IntArrayRef sources, int64_t length) {
  constexpr int64_t kPiece = 256;
  TotalOf<T> totals[kPiece];
  for (int64_t start = 0; start < length; start += kPiece) {
    const int64_t width = std::min(kPiece, length - start);
    std::copy_n(target + start, width, totals);
    for (const int64_t source : sources) {
      for (int64_t i = 0; i < width; ++i) totals[i] += static_cast<TotalOf<T>>(picked[source * length + start + i]);
    }
    for (int64_t i = 0; i < width; ++i) target[start + i] = static_cast<T>(totals[i]);
  }
}

}  // namespace

void CpuBackend::gather(const LookupCall& call) {
  check_indices(call);
  visit_dtype(call.dtype, [&]<class T>(T) {
    for_each_slice(call, [&](int64_t block, int64_t i) {
      copy_run(static_cast<T*>(call.picked) + (block * call.count + i) * call.inner, 1,
               static_cast<const T*>(call.table) + (block * call.extent + call.index[i]) * call.inner, 1, call.inner);
    });
  });
}

// In the order of the sorted indices, the first of each run of equal ones adds the whole run.
void CpuBackend::scatter_add(const LookupCall& call) {
  check_indices(call);
  const host_cache::Scratch<int64_t> order(call.count);
  std::iota(order.data(), order.data() + call.count, 0);
  std::stable_sort(order.data(), order.data() + call.count,
                   [&](int64_t a, int64_t b) { return call.index[a] < call.index[b]; });
  visit_dtype(call.dtype, [&]<class T>(T) {
    for_each_slice(call, [&](int64_t block, int64_t first) {
      const int64_t target = call.index[order[first]];
      if (first > 0 && call.index[order[first - 1]] == target) return;
      int64_t end = first + 1;
      while (end < call.count && call.index[order[end]] == target) ++end;
      add_slices(static_cast<T*>(call.table) + (block * call.extent + target) * call.inner,
                 static_cast<const T*>(call.picked) + block * call.count * call.inner,
                 IntArrayRef(&order[first], end - first), call.inner);
    });
  });
}

}  // namespace tapewatch::detail::cpu
