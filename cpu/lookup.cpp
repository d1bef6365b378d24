// Slices picked by an array of indices.
#include <algorithm>
#include <numeric>

#include "core/host_cache.h"
#include "core/ordering.h"
#include "cpu/cpu_backend.h"
#include "cpu/walk.h"

namespace tapewatch::detail::cpu {
namespace {

void check_indices(const LookupCall& call) {
  for (int64_t i = 0; i < call.count; ++i) {
    if (call.index[i] < 0 || call.index[i] >= call.lines.extent)
      fail(kIndexOutOfRange, call.index[i], call.lines.extent);
  }
}

// Calls `visit(block, i)` for each of the outer blocks and each i below the count of indices.
template <class Visitor>
void for_each_slice(const LookupCall& call, const Visitor& visit) {
  parallel_ranges(call.lines.outer * call.count, call.lines.inner, [&](Range mine) {
    for (int64_t done = mine.begin, block = done / call.count, i = done % call.count; done < mine.end; ++done) {
      visit(block, i);
      if (++i < call.count) continue;
      i = 0;
      ++block;
    }
  });
}

// The numbers of the indices, ordered by index and else as they come.
void order_by_index(const LookupCall& call, int64_t* order) {
  const int64_t *const first = call.index, *const last = first + call.count, extent = call.lines.extent;
  std::iota(order, order + call.count, 0);
  if (std::is_sorted(first, last)) return;
  if (extent / 16 > call.count)
    return std::stable_sort(order, order + call.count, [&](int64_t a, int64_t b) { return first[a] < first[b]; });
  const host_cache::Scratch<int64_t> starts(extent);
  std::fill_n(starts.data(), extent, 0);
  std::for_each(first, last, [&](int64_t index) { ++starts[index]; });
  std::exclusive_scan(starts.data(), starts.data() + extent, starts.data(), int64_t{0});
  for (int64_t i = 0; i < call.count; ++i) order[starts[first[i]]++] = i;
}

// Folds the picked slices whose numbers are in `sources` into the slice `target`.
template <class Total, class T, class Fold>
void fold_slices(T* target, const T* picked, IntArrayRef sources, int64_t length, const Fold& fold) {
  constexpr int64_t kPiece = 256;
  Total totals[kPiece];
  for (int64_t start = 0; start < length; start += kPiece) {
    const int64_t width = std::min(kPiece, length - start);
    for (int64_t i = 0; i < width; ++i) totals[i] = static_cast<Total>(target[start + i]);
    for (const int64_t source : sources) {
      const T* slice = picked + source * length + start;
      for (int64_t i = 0; i < width; ++i) totals[i] = fold(totals[i], static_cast<Total>(slice[i]));
    }
    for (int64_t i = 0; i < width; ++i) target[start + i] = static_cast<T>(totals[i]);
  }
}

}  // namespace

void CpuBackend::gather(const LookupCall& call) {
  check_indices(call);
  const int64_t extent = call.lines.extent, inner = call.lines.inner;
  visit_dtype(call.dtype, [&]<class T>(T) {
    for_each_slice(call, [&](int64_t block, int64_t i) {
      copy_run(static_cast<T*>(call.picked) + (block * call.count + i) * inner, 1,
               static_cast<const T*>(call.table) + (block * extent + call.index[i]) * inner, 1, inner);
    });
  });
}

// In the order of the sorted indices, the first of each run of equal ones does the whole run.
void CpuBackend::scatter(const LookupCall& call, Combine combine, bool* is_last) {
  check_indices(call);
  const host_cache::Scratch<int64_t> order(call.count);
  order_by_index(call, order.data());
  const auto index_at = [&](int64_t i) { return i >= 0 && i < call.count ? call.index[order[i]] : -1; };
  for (int64_t i = 0; i < call.count && is_last != nullptr; ++i) is_last[order[i]] = index_at(i + 1) != index_at(i);
  const int64_t extent = call.lines.extent, inner = call.lines.inner;
  visit_dtype(call.dtype, [&]<class T>(T) {
    for_each_slice(call, [&](int64_t block, int64_t first) {
      const int64_t index = index_at(first);
      if (index_at(first - 1) == index) return;
      int64_t end = first + 1;
      while (index_at(end) == index) ++end;
      T* target = static_cast<T*>(call.table) + (block * extent + index) * inner;
      const T* picked = static_cast<const T*>(call.picked) + block * call.count * inner;
      const IntArrayRef sources(&order[first], end - first);
      if (combine == Combine::Add) return fold_slices<TotalOf<T>>(target, picked, sources, inner, std::plus());
      fold_slices<T>(target, picked, sources, inner, [=](T a, T b) { return chosen(combine, a, b); });
    });
  });
}

void CpuBackend::locate(const LocateCall& call) {
  for (int64_t i = 0; i < call.count; ++i) {
    const int64_t given = call.index[i], index = given < 0 && call.wraps ? given + call.extent : given;
    if (index < 0 || index >= call.extent) fail(kIndexOutOfRange, given, call.extent);
    call.positions[i] += index * call.stride;
  }
}

void CpuBackend::list_true(const bool* mask, IntArrayRef sizes, int64_t* out) {
  const int rank = rank_of(sizes);
  for (int64_t i = 0, count = numel_of(sizes); i < count; ++i) {
    if (!mask[i]) continue;
    int64_t rest = i;
    for (int d = rank - 1; d > 0; rest /= sizes[d--]) out[d] = rest % sizes[d];
    out[0] = rest;
    out += rank;
  }
}

}  // namespace tapewatch::detail::cpu
