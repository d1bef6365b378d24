// Extrema, running sums and sorting along one dim, and the maxima of windows.
#include <algorithm>

#include "core/host_cache.h"
#include "core/ordering.h"
#include "cpu/cpu_backend.h"
#include "cpu/parallel.h"

namespace tapewatch::detail::cpu {
namespace {

constexpr int64_t kMostColumns = 256;

// Calls `visit(block, columns)` for groups of lines that lie side by side.
template <class Visitor>
void for_each_group(Lines lines, const Visitor& visit) {
  const int64_t per_block = ceil_div(lines.inner, kMostColumns);
  parallel_ranges(lines.outer * per_block, lines.extent * std::min(lines.inner, kMostColumns), [&](Range groups) {
    for (int64_t group = groups.begin; group < groups.end; ++group) {
      const int64_t first = group % per_block * kMostColumns;
      visit(group / per_block, Range{first, std::min(first + kMostColumns, lines.inner)});
    }
  });
}

template <bool kLargest, class T>
void find_extrema(const LinesCall& call) {
  const int64_t extent = call.lines.extent, inner = call.lines.inner;
  for_each_group(call.lines, [&](int64_t block, Range columns) {
    const T* in = static_cast<const T*>(call.in) + block * extent * inner + columns.begin;
    T* best = static_cast<T*>(call.out) + block * inner + columns.begin;
    int64_t* places = call.indices + block * inner + columns.begin;
    if (inner == 1) {
      const T* found =
          std::max_element(in, in + extent, [](T holder, T next) { return beats(next, holder, kLargest); });
      *best = *found;
      *places = found - in;
      return;
    }
    std::copy_n(in, columns.size(), best);
    std::fill_n(places, columns.size(), 0);
    for (int64_t step = 1; step < extent; ++step) {
      for (int64_t i = 0; i < columns.size(); ++i) {
        const bool wins = beats(in[step * inner + i], best[i], kLargest);
        best[i] = wins ? in[step * inner + i] : best[i];
        places[i] = wins ? step : places[i];
      }
    }
  });
}

template <class T>
void add_along(const LinesCall& call, bool backwards) {
  const int64_t extent = call.lines.extent, inner = call.lines.inner;
  for_each_group(call.lines, [&](int64_t block, Range columns) {
    TotalOf<T> totals[kMostColumns];
    std::fill_n(totals, columns.size(), 0);
    for (int64_t step = 0; step < extent; ++step) {
      const int64_t first = (block * extent + (backwards ? extent - 1 - step : step)) * inner + columns.begin;
      for (int64_t i = 0; i < columns.size(); ++i) {
        totals[i] += static_cast<TotalOf<T>>(static_cast<const T*>(call.in)[first + i]);
        static_cast<T*>(call.out)[first + i] = static_cast<T>(totals[i]);
      }
    }
  });
}

template <class T>
void sort_rows(const LinesCall& call, bool descending, int64_t kept) {
  struct Entry {
    T value;
    int64_t place;
  };
  const auto comes_first = [descending](const Entry& a, const Entry& b) {
    if (beats(a.value, b.value, true)) return descending;
    return beats(b.value, a.value, true) ? !descending : a.place < b.place;
  };
  const int64_t extent = call.lines.extent;
  constexpr int64_t kCostPerElement = 16;
  parallel_ranges(call.lines.outer, kCostPerElement * extent, [&](Range rows) {
    const host_cache::Scratch<Entry> entries(extent);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t i = 0; i < extent; ++i) entries[i] = {static_cast<const T*>(call.in)[row * extent + i], i};
      std::nth_element(entries.data(), entries.data() + kept, entries.data() + extent, comes_first);
      std::sort(entries.data(), entries.data() + kept, comes_first);
      for (int64_t i = 0; i < kept; ++i) call.indices[row * kept + i] = entries[i].place;
    }
  });
}

}  // namespace

void CpuBackend::extremum(const LinesCall& call, bool largest) {
  visit_dtype(call.dtype, [&]<class T>(T) { largest ? find_extrema<true, T>(call) : find_extrema<false, T>(call); });
}

void CpuBackend::running_sum(const LinesCall& call, bool backwards) {
  visit_summable(call.dtype, [&]<class T>(T) { add_along<T>(call, backwards); });
}

void CpuBackend::sort(const LinesCall& call, bool descending, int64_t kept) {
  visit_summable(call.dtype, [&]<class T>(T) { sort_rows<T>(call, descending, kept); });
}

void CpuBackend::find_window_maxima(const WindowCall& call) {
  const ConvAxis &d = call.axes[0], &h = call.axes[1], &w = call.axes[2];
  const int64_t volume = d.in * h.in * w.in;
  visit_floating(call.dtype, [&]<class T>(T) {
    parallel_ranges(call.planes * d.out * h.out, w.out * w.kernel, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t start = row / h.out / d.out * volume;
        for (int64_t out[] = {row / h.out % d.out, row % h.out, 0}; out[2] < w.out; ++out[2])
          call.positions[row * w.out + out[2]] =
              start + window_maximum(static_cast<const T*>(call.in) + start, call.axes, out);
      }
    });
  });
}

}  // namespace tapewatch::detail::cpu
