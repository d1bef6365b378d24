// Slices picked by an array of indices.
#include <algorithm>
#include <numeric>
#include <utility>

#include "core/graph_calls.h"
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
void order_by_index(Backend& backend, const LookupCall& call, int64_t* order) {
  const int64_t *const first = call.index, extent = call.lines.extent;
  const bool is_in_order = std::is_sorted(first, first + call.count);
  if (!is_in_order && extent / 16 <= call.count)
    return backend.group({first, call.count, extent, host_cache::Scratch<int64_t>(extent + 1).data(), order});
  std::iota(order, order + call.count, 0);
  if (!is_in_order)
    std::stable_sort(order, order + call.count, [&](int64_t a, int64_t b) { return first[a] < first[b]; });
}

// In the order of the sorted indices, the first of each run of equal ones does the whole run. So that one run cannot
// keep the other threads idle, the fixed windows that lie within a run are folded beforehand.
template <class T, class Total, class Fold>
class RunFolder {
 public:
  RunFolder(const LookupCall& call, const int64_t* order, const Fold& fold)
      : call_(call),
        order_(order),
        fold_(fold),
        inner_(call.lines.inner),
        windows_(call.count / kWindow),
        partial_(call.lines.outer * windows_ * inner_ + 1) {}

  void run() const {
    parallel_ranges(call_.lines.outer * windows_, kWindow * inner_, [&](Range mine) {
      for (int64_t window = mine.begin; window < mine.end; ++window)
        fold_window(window / windows_, window % windows_ * kWindow);
    });
    for_each_slice(call_, [&](int64_t block, int64_t first) {
      if (first == 0 || index_at(first - 1) != index_at(first)) fold_run(block, first);
    });
  }

 private:
  static constexpr int64_t kWindow = 1024, kPiece = 256;

  int64_t index_at(int64_t i) const { return call_.index[order_[i]]; }
  bool is_whole_window(int64_t i) const {
    return i % kWindow == 0 && i + kWindow <= call_.count && index_at(i) == index_at(i + kWindow - 1);
  }
  const T* slice(int64_t block, int64_t i) const {
    return static_cast<const T*>(call_.picked) + (block * call_.count + order_[i]) * inner_;
  }
  Total* window_at(int64_t block, int64_t i) const { return &partial_[(block * windows_ + i / kWindow) * inner_]; }

  template <class Term>
  void add(Total* totals, const Term* terms, int64_t width) const {
    for (int64_t i = 0; i < width; ++i) totals[i] = fold_(totals[i], static_cast<Total>(terms[i]));
  }

  void fold_window(int64_t block, int64_t first) const {
    if (!is_whole_window(first)) return;
    std::copy_n(slice(block, first), inner_, window_at(block, first));
    for (int64_t i = first + 1; i < first + kWindow; ++i) add(window_at(block, first), slice(block, i), inner_);
  }

  void fold_run(int64_t block, int64_t first) const {
    const int64_t index = index_at(first);
    T* target = static_cast<T*>(call_.table) + (block * call_.lines.extent + index) * inner_;
    Total totals[kPiece];
    for (int64_t start = 0; start < inner_; start += kPiece) {
      const int64_t width = std::min(kPiece, inner_ - start);
      for (int64_t i = 0; i < width; ++i) totals[i] = static_cast<Total>(target[start + i]);
      for (int64_t i = first; i < call_.count && index_at(i) == index;) {
        const bool is_folded = is_whole_window(i);
        is_folded ? add(totals, window_at(block, i) + start, width) : add(totals, slice(block, i) + start, width);
        i += is_folded ? kWindow : 1;
      }
      for (int64_t i = 0; i < width; ++i) target[start + i] = static_cast<T>(totals[i]);
    }
  }

  const LookupCall& call_;
  const int64_t* order_;
  Fold fold_;
  int64_t inner_, windows_;
  host_cache::Scratch<Total> partial_;
};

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

void CpuBackend::group(const GroupCall& call) {
  // Each count stands one place late, where filling turns its start into the next one's.
  int64_t* const next = call.starts + 1;
  std::fill_n(call.starts, call.extent + 1, 0);
  for (int64_t i = 0; i < call.count; ++i) ++next[call.keys[i]];
  for (int64_t key = 0, start = 0; key < call.extent; ++key) start += std::exchange(next[key], start);
  for (int64_t i = 0; i < call.count; ++i) call.order[next[call.keys[i]]++] = i;
}

void CpuBackend::scatter(const LookupCall& call, Combine combine, bool* is_last) {
  check_indices(call);
  const host_cache::Scratch<int64_t> order(call.count);
  order_by_index(*this, call, order.data());
  for (int64_t i = 0; i < call.count && is_last != nullptr; ++i)
    is_last[order[i]] = i + 1 == call.count || call.index[order[i + 1]] != call.index[order[i]];
  visit_dtype(call.dtype, [&]<class T>(T) {
    if (combine == Combine::Add) return RunFolder<T, TotalOf<T>, std::plus<>>(call, order.data(), {}).run();
    const auto choose = [=](T a, T b) { return chosen(combine, a, b); };
    RunFolder<T, T, decltype(choose)>(call, order.data(), choose).run();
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
