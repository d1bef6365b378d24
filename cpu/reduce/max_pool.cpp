// Max pooling and its gradient.
#include <algorithm>
#include <limits>
#include <optional>

#include "core/kernels/ordering.h"
#include "core/memory/host_cache.h"
#include "core/memory/pool.h"
#include "cpu/cpu_backend.h"
#include "cpu/narrow/tile.h"
#include "cpu/runtime/instruction_sets.h"

namespace tapewatch::detail::cpu {
namespace {

// One output row. Branch-free, since the winner is unpredictable. NaN takes a slow path.
template <class T>
void max_pool_row(const MaxPoolCall& call, const T* plane, int64_t depth, int64_t row, int64_t* positions, T* maxima) {
  const auto [d, h, w] = call.axes;
  const Covered depths(d, depth), rows(h, row);
  for (int64_t column = 0; column < w.out; ++column) {
    const Covered columns(w, column);
    int64_t best = (depths.first * h.in + rows.first) * w.in + columns.first;
    T largest = plane[best];
    bool has_nan = false;
    for (int64_t z = depths.first; z < depths.end; z += d.dilation) {
      for (int64_t y = rows.first; y < rows.end; y += h.dilation) {
        const int64_t start = (z * h.in + y) * w.in;
        for (int64_t position = start + columns.first; position < start + columns.end; position += w.dilation) {
          const T value = plane[position];
          best += (position - best) & -static_cast<int64_t>(value > largest);
          largest = std::max(largest, value);
          has_nan |= is_nan(value);
        }
      }
    }
    positions[column] = has_nan ? window_maximum(plane, call.axes, {depth, row, column}) : best;
    maxima[column] = plane[positions[column]];
  }
}

// Like max_pool_row(), but it first goes down the columns of the windows, in vectors.
template <class T>
class RowPool {
 public:
  // The column pass needs windows of several rows, and is wasted on the columns that lie between windows.
  static bool suits(const MaxPoolCall& call) {
    const auto& [d, h, w] = call.axes;
    return d.kernel * h.kernel > 1 && w.in >= 4 && w.in <= 2 * w.out * std::min(w.kernel, w.in) &&
           d.in * h.in * w.in <= std::numeric_limits<Position<T>>::max();
  }

  explicit RowPool(const MaxPoolCall& call) : call_(call) {
    windows_.reserve(call.axes[2].out);
    for (int64_t column = 0; column < call.axes[2].out; ++column) windows_.emplace_back(call.axes[2], column);
  }

  void run(const T* plane, int64_t depth, int64_t row, int64_t* positions, T* out) {
    const auto& [d, h, w] = call_.axes;
    const Covered depths(d, depth), rows(h, row);
    offsets_.clear();
    for (int64_t z = depths.first; z < depths.end; z += d.dilation) {
      for (int64_t y = rows.first; y < rows.end; y += h.dilation)
        offsets_.push_back(static_cast<Position<T>>((z * h.in + y) * w.in));
    }
    if (!column_maxima_(plane, offsets_.data(), std::ssize(offsets_), w.in, maxima_.data(), found_.data()))
      return max_pool_row(call_, plane, depth, row, positions, out);
    for (int64_t column = 0; column < w.out; ++column) {
      positions[column] = best_in(windows_[column], w.dilation);
      out[column] = plane[positions[column]];
    }
  }

 private:
  // Branch-free, since the winner is unpredictable. Of equal maxima, the first in the plane wins.
  int64_t best_in(Covered columns, int64_t step) const {
    T largest = maxima_[columns.first];
    int64_t best = found_[columns.first] + columns.first;
    for (int64_t column = columns.first + step; column < columns.end; column += step) {
      const T value = maxima_[column];
      const int64_t position = found_[column] + column;
      best += (position - best) & -(int64_t{value > largest} | (int64_t{value >= largest} & int64_t{position < best}));
      largest = std::max(largest, value);
    }
    return best;
  }

  const MaxPoolCall& call_;
  decltype(ReductionKernels<T>::column_maxima) column_maxima_ = kernels().reductions->of<T>().column_maxima;
  int64_t width_ = round_up(call_.axes[2].in, kernels().floats->of<T>().lanes);
  host_cache::Scratch<T> maxima_{width_};
  host_cache::Scratch<Position<T>> found_{width_};
  pool::Vector<Position<T>> offsets_;
  pool::Vector<Covered> windows_;
};

template <class T>
void max_pool(const MaxPoolCall& call) {
  const ConvAxis &d = call.axes[0], &h = call.axes[1], &w = call.axes[2];
  const int64_t volume = d.in * h.in * w.in;
  parallel_ranges(call.planes * d.out * h.out, 4 * w.out * std::min(w.kernel, w.in), [&](Range rows) {
    std::optional<RowPool<T>> in_vectors;
    if (RowPool<T>::suits(call)) in_vectors.emplace(call);
    int64_t plane = rows.begin / h.out / d.out, depth = rows.begin / h.out % d.out, row = rows.begin % h.out;
    for (int64_t done = rows.begin; done < rows.end; ++done) {
      const T* const in = static_cast<const T*>(call.in) + plane * volume;
      T* const out = static_cast<T*>(call.out) + done * w.out;
      int64_t* const positions = call.positions + done * w.out;
      in_vectors ? in_vectors->run(in, depth, row, positions, out) : max_pool_row(call, in, depth, row, positions, out);
      row = row + 1 < h.out ? row + 1 : 0;
      if (row == 0) depth = depth + 1 < d.out ? depth + 1 : 0;
      if (row == 0 && depth == 0) ++plane;
    }
  });
}

}  // namespace

void CpuBackend::run(const MaxPoolCall& call) {
  if (is_narrow(call.dtype)) return run_in_tiles(*this, call);
  if (!call.is_backward) return dispatch<Floats>(call.dtype, [&]<class T>(T) { max_pool<T>(call); });
  const int64_t inputs = volume_of(call.axes, &ConvAxis::in), windows = volume_of(call.axes, &ConvAxis::out);
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    parallel_ranges(call.planes, inputs + windows, [&](Range planes) {
      for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
        T* const out = static_cast<T*>(call.out) + plane * inputs;
        std::fill_n(out, inputs, 0);
        for (int64_t i = plane * windows; i < (plane + 1) * windows; ++i)
          out[call.positions[i]] += static_cast<const T*>(call.in)[i];
      }
    });
  });
}

}  // namespace tapewatch::detail::cpu
