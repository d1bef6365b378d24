// Gathers along the edges of a graph, in tasks with equal numbers of edges. A hub's edges are folded in fixed windows
// beforehand, which spreads them over the threads and keeps sums in float32 short.
#include <numeric>

#include "core/backend/graph_calls.h"
#include "core/kernels/ordering.h"
#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {
namespace {

constexpr int64_t kWindow = 256, kFewestForHub = 2 * kWindow;
constexpr int64_t kCachedBytes = 512 << 10;

template <class T>
EdgeJob<T> job_for(const EdgeCall& call, int64_t item, Range rows, Range positions) {
  const CsrView& csr = call.csr;
  const auto arrays = [&](const EdgeArrays& whole) -> typename EdgeJob<T>::Arrays {
    if (whole.at_rows == nullptr) return {};
    return {static_cast<T*>(whole.at_rows) + (item * csr.rows + rows.begin) * call.channels,
            static_cast<T*>(whole.at_neighbours) + item * csr.neighbour_count * call.channels,
            static_cast<T*>(whole.weights) + item * whole.weight_stride};
  };
  const bool is_cached = csr.neighbour_count * call.channels * static_cast<int64_t>(sizeof(T)) <= kCachedBytes;
  return {csr.row_offsets + rows.begin,
          csr.neighbours,
          csr.edges,
          rows.size(),
          call.channels,
          positions.begin,
          positions.end,
          is_cached ? 0 : csr.edge_count - kEdgesAhead,
          arrays(call.arrays),
          arrays(call.winners),
          call.rows_are_targets};
}

int64_t row_at(const CsrView& csr, int64_t position) { return csr.row_of_edge[csr.edges[position]]; }

// Calls `visit(item, share)` for shares of `steps`, each of which is a pass over the channels, in every item.
template <class Visitor>
void for_each_share(const EdgeCall& call, int64_t steps, const Visitor& visit) {
  constexpr int64_t kMostTasks = 256, kFewestChannels = 16;
  const int64_t work = call.batch * steps * std::max(call.channels, kFewestChannels);
  const int64_t wanted = std::clamp<int64_t>(work / (2 * kParallelElements), 1, kMostTasks);
  const int64_t cuts = ceil_div(wanted, call.batch), tasks = std::min(wanted, call.batch * cuts);
  parallel_for(tasks, true, [&](int64_t task) {
    const Range mine = partition(call.batch * cuts, tasks, task);
    for (int64_t i = mine.begin; i < mine.end; ++i) visit(i / cuts, partition(steps, cuts, i % cuts));
  });
}

template <class T>
class RowFolder {
 public:
  RowFolder(const EdgeCall& call, ReduceOp combine)
      : call_(call),
        csr_(call.csr),
        combine_(combine),
        windows_(csr_.max_degree >= kFewestForHub ? csr_.edge_count / kWindow : 0),
        partial_(call.batch * windows_ * call.channels + 1) {
    const EdgeKernels<T>& all = kernels().edges->of<T>();
    kernel_ = combine == ReduceOp::Max          ? all.max
              : combine == ReduceOp::Min        ? all.min
              : call.winners.at_rows != nullptr ? all.sum_of_winners
                                                : all.sum;
  }

  void run() const {
    if (gains_by_joining_items()) return fold_joined_items();
    for_each_share(call_, windows_ * kWindow, [&](int64_t item, Range positions) {
      for (int64_t first = round_up(positions.begin, kWindow); first < positions.end; first += kWindow) {
        const int64_t row = row_at(csr_, first);
        if (is_hub(row) && first + kWindow <= csr_.row_offsets[row + 1])
          fold_part(item, row, {first, first + kWindow}, window_at(item, first));
      }
    });
    for_each_share(call_, csr_.edge_count + csr_.rows, [&](int64_t item, Range steps) {
      fold_rows(item, {row_from_step(steps.begin), row_from_step(steps.end)});
    });
  }

 private:
  static constexpr int64_t kJoinedItems = 32;

  bool gains_by_joining_items() const {
    constexpr int64_t kMostChannels = 8;
    const int64_t bytes = (csr_.rows + csr_.neighbour_count) * call_.channels * kJoinedItems * sizeof(T);
    return call_.channels <= kMostChannels && call_.batch >= kJoinedItems && bytes <= kCachedBytes && windows_ == 0 &&
           call_.arrays.weight_stride == 0 && call_.winners.at_rows == nullptr;
  }

  // Few channels would leave the vectors empty. Transposed, several items are one with more channels.
  void fold_joined_items() const {
    const int64_t read = csr_.neighbour_count * call_.channels, written = csr_.rows * call_.channels;
    const auto transpose = kernels().floats->of<T>().transpose;
    const int64_t cost = (csr_.edge_count + csr_.rows) * call_.channels * kJoinedItems;
    parallel_ranges(ceil_div(call_.batch, kJoinedItems), cost, [&](Range groups) {
      const host_cache::Scratch<T> joined((read + written) * kJoinedItems);
      for (int64_t item = groups.begin * kJoinedItems; item < groups.end * kJoinedItems; item += kJoinedItems) {
        const int64_t count = std::min(kJoinedItems, call_.batch - item);
        const EdgeJob<T> stored = job_for<T>(call_, item, {0, csr_.rows}, {0, csr_.edge_count});
        EdgeJob<T> job = stored;
        job.channels *= count;
        job.arrays.at_neighbours = joined.data();
        job.arrays.at_rows = joined.data() + read * kJoinedItems;
        transpose(stored.arrays.at_neighbours, read, count, read, joined.data(), count);
        kernel_(job);
        transpose(job.arrays.at_rows, count, written, count, stored.arrays.at_rows, written);
      }
    });
  }

  bool is_hub(int64_t row) const { return csr_.row_offsets[row + 1] - csr_.row_offsets[row] >= kFewestForHub; }
  T* window_at(int64_t item, int64_t position) const {
    return &partial_[(item * windows_ + position / kWindow) * call_.channels];
  }

  // A row is a step, and so is each of its edges.
  int64_t row_from_step(int64_t step) const {
    const auto is_earlier = [&](const int64_t& start) { return start + (&start - csr_.row_offsets) < step; };
    return std::partition_point(csr_.row_offsets.data, csr_.row_offsets + csr_.rows, is_earlier) - csr_.row_offsets;
  }

  void fold_part(int64_t item, int64_t row, Range positions, T* out) const {
    EdgeJob<T> job = job_for<T>(call_, item, {row, row + 1}, positions);
    job.arrays.at_rows = out;
    kernel_(job);
  }

  void fold_rows(int64_t item, Range rows) const {
    while (rows.size() > 0) {
      int64_t hub = windows_ > 0 ? rows.begin : rows.end;
      while (hub < rows.end && !is_hub(hub)) ++hub;
      EdgeJob<T> job = job_for<T>(call_, item, {rows.begin, hub}, {0, csr_.edge_count});
      // Within a small graph the reads jump about, so the processor cannot see that the batch is read in order.
      const int64_t row_bytes = call_.channels * sizeof(T), item_bytes = csr_.neighbour_count * row_bytes;
      if (item_bytes <= kCachedBytes / 4 && call_.batch * item_bytes > 4 * kCachedBytes) {
        job.later_rows = csr_.rows * row_bytes;
        job.later_neighbours = item_bytes;
      }
      kernel_(job);
      if (hub < rows.end) fold_hub(item, hub);
      rows.begin = hub + 1;
    }
  }

  void fold_hub(int64_t item, int64_t row) const {
    const int64_t begin = csr_.row_offsets[row], end = csr_.row_offsets[row + 1];
    const int64_t low = round_up(begin, kWindow), high = end / kWindow * kWindow;
    const host_cache::Scratch<double> totals(call_.channels);
    std::copy_n(window_at(item, low), call_.channels, totals.data());
    const auto add = [&](const T* terms) {
      if (combine_ == ReduceOp::Add) return kernels().floats->of<T>().add_to_sums(totals.data(), terms, call_.channels);
      for (int64_t c = 0; c < call_.channels; ++c) totals[c] = chosen<double>(combine_, totals[c], terms[c]);
    };
    for (int64_t first = low + kWindow; first < high; first += kWindow) add(window_at(item, first));
    T* const out = static_cast<T*>(call_.arrays.at_rows) + (item * csr_.rows + row) * call_.channels;
    for (const Range rest : {Range{begin, low}, Range{high, end}}) {
      if (rest.size() == 0) continue;
      fold_part(item, row, rest, out);
      add(out);
    }
    std::transform(totals.data(), totals.data() + call_.channels, out,
                   [](double total) { return static_cast<T>(total); });
  }

  const EdgeCall& call_;
  const CsrView& csr_;
  ReduceOp combine_;
  typename EdgeKernels<T>::Kernel kernel_;
  int64_t windows_;
  host_cache::Scratch<T> partial_;  // [batch, windows, channels]; only hubs touch it
};

}  // namespace

void CpuBackend::run(const SpmmCall& call) {
  dispatch<Floats>(call.dtype, [&]<class T>(T) { RowFolder<T>(call, call.op).run(); });
}

void CpuBackend::run(const SddmmCall& call) {
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    const EdgeKernels<T>& all = kernels().edges->of<T>();
    for_each_share(call, call.csr.edge_count, [&](int64_t item, Range positions) {
      if (positions.size() == 0) return;
      const Range rows{row_at(call.csr, positions.begin), row_at(call.csr, positions.end - 1) + 1};
      (call.winners.at_rows != nullptr ? all.dot_of_winners : all.dot)(job_for<T>(call, item, rows, positions));
    });
  });
}

}  // namespace tapewatch::detail::cpu
