// Writing and adding by an array of indices.
#include <functional>
#include <numeric>
#include <utility>

#include "core/backend/graph_calls.h"
#include "core/kernels/ordering.h"
#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/index/index_loop.h"

namespace tapewatch::detail::cpu {
namespace {

// The totals of a strip need an array of its size. That must not be out of proportion to the picks.
bool has_room_for_totals(const IndexCall& call) {
  constexpr int64_t kAlwaysAffordable = 1 << 12;
  return call.shape.extent <= std::max(16 * call.count, kAlwaysAffordable);
}

// In the order of the indices, with no sorting. Where picks are sparse, only their own totals are read and written.
template <class T, class Total, class Fold>
void scatter_elements(const IndexCall& call, const Fold& fold) {
  const int64_t extent = call.shape.extent, count = call.count;
  Strip<T>::share_out(call, false, [&](const auto& visit_all) {
    const host_cache::Scratch<Total> scratch(extent * Strip<T>::most_columns(call));
    visit_all([&, totals = scratch.data()](const Strip<T> strip) {
      const auto for_each_total = [&](const auto& visit) {
        if (extent > 4 * count)
          return strip.for_each_pick(
              [&](T& /*picked*/, Cell cell) { visit(totals[cell.in_strip()], strip.table[cell.in_table()]); });
        const int64_t rows = strip.width == strip.inner ? 1 : extent;
        const int64_t length = strip.width == strip.inner ? extent * strip.width : strip.width;
        for (int64_t row = 0; row < rows; ++row) {
          for (int64_t i = 0; i < length; ++i) visit(totals[row * length + i], strip.table[row * strip.inner + i]);
        }
      };
      for_each_total([](Total& total, T& element) { total = static_cast<Total>(element); });
      strip.for_each_pick([&](T& picked, Cell cell) {
        totals[cell.in_strip()] = fold(totals[cell.in_strip()], static_cast<Total>(picked));
      });
      for_each_total([](Total& total, T& element) { element = static_cast<T>(total); });
    });
  });
}

// The numbers of the indices, ordered by index and else as they come.
void order_by_index(CpuBackend& backend, const IndexCall& call, int64_t* order) {
  const int64_t *const first = call.index, extent = call.shape.extent;
  const bool is_in_order = std::is_sorted(first, first + call.count);
  if (!is_in_order && extent / 16 <= call.count)
    return backend.run(CooToCsrCall{first, call.count, extent, host_cache::Scratch<int64_t>(extent + 1).data(), order});
  std::iota(order, order + call.count, 0);
  if (!is_in_order)
    std::stable_sort(order, order + call.count, [&](int64_t a, int64_t b) { return first[a] < first[b]; });
}

// In the order of the sorted indices, the first of each run of equal ones does the whole run. So that one run cannot
// keep the other threads idle, the fixed windows that lie within a run are folded beforehand.
template <class T, class Total, class Fold>
class RunFolder {
 public:
  RunFolder(const IndexCall& call, const int64_t* order, const Fold& fold)
      : call_(call),
        order_(order),
        fold_(fold),
        inner_(call.shape.inner),
        windows_(call.count / kWindow),
        partial_(call.shape.outer * windows_ * inner_ + 1) {}

  void run() const {
    parallel_ranges(call_.shape.outer * windows_, kWindow * inner_, [&](Range mine) {
      for (int64_t window = mine.begin; window < mine.end; ++window)
        fold_window(window / windows_, window % windows_ * kWindow);
    });
    for_each_slice(call_, [&](int64_t block, int64_t first) {
      if (const int64_t ahead = first + kSlicesAhead; ahead < call_.count) {
        prefetch_slice(slice(block, ahead), inner_);
        prefetch_slice(target_of(block, index_at(ahead)), inner_);
      }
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
    return static_cast<const T*>(call_.values) + (block * call_.count + order_[i]) * inner_;
  }
  T* target_of(int64_t block, int64_t index) const {
    return static_cast<T*>(call_.table) + (block * call_.shape.extent + index) * inner_;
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
    T* target = target_of(block, index);
    if (first + 1 == call_.count || index_at(first + 1) != index) {
      // One term rounds the same without the way through double.
      using Alone = std::conditional_t<std::is_floating_point_v<T>, T, Total>;
      const T* const terms = slice(block, first);
      for (int64_t i = 0, count = inner_; i < count; ++i)
        target[i] = static_cast<T>(fold_(static_cast<Alone>(target[i]), static_cast<Alone>(terms[i])));
      return;
    }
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

  const IndexCall& call_;
  const int64_t* order_;
  Fold fold_;
  int64_t inner_, windows_;
  host_cache::Scratch<Total> partial_;
};

}  // namespace

void CpuBackend::run(const CooToCsrCall& call) {
  // Each count stands one place late, where filling turns its start into the next one's.
  int64_t* const next = call.row_offsets + 1;
  std::fill_n(call.row_offsets.data, call.extent + 1, 0);
  for (int64_t i = 0; i < call.count; ++i) ++next[call.keys[i]];
  for (int64_t key = 0, start = 0; key < call.extent; ++key) start += std::exchange(next[key], start);
  for (int64_t i = 0; i < call.count; ++i) call.order[next[call.keys[i]]++] = i;
}

void CpuBackend::run(const ScatterCall& call) {
  check_indices(call);
  // Calls `run<T, Total>(fold)`.
  const auto with_fold = [&](const auto& apply) {
    dispatch<AllTypes>(call.dtype, [&]<class T>(T) {
      if (call.op == ReduceOp::Add) return apply.template operator()<T, TotalOf<T>>(std::plus<>());
      apply.template operator()<T, T>([op = call.op](T a, T b) { return chosen(op, a, b); });
    });
  };
  if (picks_elements(call) && has_room_for_totals(call) && call.is_last == nullptr)
    return with_fold([&]<class T, class Total>(const auto& fold) { scatter_elements<T, Total>(call, fold); });

  const host_cache::Scratch<int64_t> order(call.index_count());
  if (call.per_element) {
    run(IndexOffsetsCall{{call}, Layout::contiguous({call.shape.numel()}), order.data()});
    return run(ScatterCall{call.flattened(order.data()), call.op, call.is_last});
  }
  order_by_index(*this, call, order.data());
  for (int64_t i = 0; i < call.count && call.is_last != nullptr; ++i)
    call.is_last[order[i]] = i + 1 == call.count || call.index[order[i + 1]] != call.index[order[i]];
  with_fold([&]<class T, class Total, class Fold>(const Fold& fold) {
    RunFolder<T, Total, Fold>(call, order.data(), fold).run();
  });
}

}  // namespace tapewatch::detail::cpu
