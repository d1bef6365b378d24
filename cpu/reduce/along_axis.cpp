// The ops along one axis: arg_reduce, prod, scans, softmax and the norms.
#include <algorithm>
#include <bit>
#include <cmath>

#include "core/kernels/ordering.h"
#include "core/kernels/recurrence.h"
#include "core/kernels/scaled_product.h"
#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/narrow/tile.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {
namespace {

constexpr int64_t kMaxAxisColumns = 256;

// Splits the lane groups (see axis_kernels.h) among threads. `passes`, how often the data is read, sizes the tasks.
template <class T, class Job>
void run_lane_groups(void (*kernel)(const Job&, int64_t, int64_t), const Job& job, AxisShape shape, int64_t passes) {
  const int64_t lanes = kernels().floats->of<T>().lanes;
  parallel_ranges(shape.outer * ceil_div(shape.inner, lanes), passes * shape.extent * std::min(shape.inner, lanes),
                  [&](Range lane_groups) { kernel(job, lane_groups.begin, lane_groups.end); });
}

// Calls `visit(outer, columns)` in parallel, for blocks of adjacent inner columns.
template <class Visitor>
void for_each_column_block(AxisShape shape, const Visitor& visit) {
  const int64_t column_blocks = ceil_div(shape.inner, kMaxAxisColumns);
  parallel_ranges(shape.outer * column_blocks, shape.extent * std::min(shape.inner, kMaxAxisColumns),
                  [&](Range blocks) {
                    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
                      const int64_t first = block % column_blocks * kMaxAxisColumns;
                      visit(block / column_blocks, Range{first, std::min(first + kMaxAxisColumns, shape.inner)});
                    }
                  });
}

template <bool kLargest, class T>
void arg_reduce(const AxisCall& call) {
  const int64_t extent = call.shape.extent, inner = call.shape.inner;
  if constexpr (std::is_floating_point_v<T>) {
    const ArgReduceJob<T> job{extent,      inner, kLargest, static_cast<const T*>(call.in), static_cast<T*>(call.out),
                              call.indices};
    if (extent <= INT32_MAX) return run_lane_groups<T>(kernels().reductions->of<T>().arg_reduce, job, call.shape, 2);
  }
  for_each_column_block(call.shape, [&](int64_t outer, Range columns) {
    const T* in = static_cast<const T*>(call.in) + outer * extent * inner + columns.begin;
    T* best = static_cast<T*>(call.out) + outer * inner + columns.begin;
    int64_t* indices = call.indices + outer * inner + columns.begin;
    if (inner == 1) {
      const T* found =
          std::max_element(in, in + extent, [](T current, T next) { return beats(next, current, kLargest); });
      *best = *found;
      *indices = found - in;
      return;
    }
    std::copy_n(in, columns.size(), best);
    std::fill_n(indices, columns.size(), 0);
    for (int64_t step = 1; step < extent; ++step) {
      // Most steps change nothing, and with enough columns that test vectorises.
      const bool is_wide = columns.size() >= 16;
      uint8_t has_winner = is_wide ? 0 : 1;
      for (int64_t i = 0; is_wide && i < columns.size(); ++i)
        has_winner |= beats(in[step * inner + i], best[i], kLargest);
      for (int64_t i = 0; i < columns.size() && has_winner != 0; ++i) {
        const bool wins = beats(in[step * inner + i], best[i], kLargest);
        best[i] = wins ? in[step * inner + i] : best[i];
        indices[i] = wins ? step : indices[i];
      }
    }
  });
}

// No product of this many moderate factors, and of a moderate gradient, leaves the range of a double.
constexpr int64_t kFewFactors = 5;

// Whether x is 0, or between 2^-150 and 2^150 in size. Comparing the bits needs no branch, which zeros would
// mispredict.
bool is_moderate_factor(double x) {
  constexpr auto kLeast = std::bit_cast<uint64_t>(0x1p-150), kMost = std::bit_cast<uint64_t>(0x1p150);
  const auto bits = std::bit_cast<uint64_t>(std::abs(x));
  return (bits == 0 ? 0 : bits - kLeast) < kMost - kLeast;
}

// Writes the product of `extent` elements. Given that product's `gradient`, it writes the elements' gradients instead.
template <class T>
[[gnu::noinline]] void prod_strided(const T* in, int64_t extent, int64_t stride, const T* gradient, T* out) {
  Factors factors;
  int64_t done = 0;
  // Four float32 factors cannot leave the range of a double, so they need only one check.
  for (; std::is_same_v<T, float> && done + 4 <= extent; done += 4) {
    const auto at = [&](int i) { return double{in[(done + i) * stride]}; };
    const double next = factors.scaled.mantissa * (at(0) * at(1) * (at(2) * at(3)));
    if (!ScaledProduct::is_in_range(next)) break;
    factors.scaled.mantissa = next;
  }
  for (; done < extent; ++done) factors.add(in[done * stride]);
  const double product = factors.product();
  if (gradient == nullptr) {
    *out = static_cast<T>(product);
  } else if (const double total = product * *gradient;
             ScaledProduct::is_in_range(product) && ScaledProduct::is_in_range(total)) {
    for (int64_t i = 0; i < extent; ++i) out[i * stride] = static_cast<T>(total / in[i * stride]);
  } else {
    for (int64_t i = 0; i < extent; ++i)
      out[i * stride] = static_cast<T>(factors.gradient_of(in[i * stride], *gradient));
  }
}

// Like prod_strided(), with plain prefix and suffix products where these cannot leave the range.
template <int64_t kExtent, class T>
void prod_short(const T* in, int64_t stride, const T* gradient, T* out) {
  double prefix[kExtent], product = 1, suffix = gradient != nullptr ? *gradient : 1;
  bool are_moderate = is_moderate_factor(suffix);
  for (int64_t i = 0; i < kExtent; ++i) {
    prefix[i] = product;
    product *= in[i * stride];
    are_moderate &= is_moderate_factor(in[i * stride]);
  }
  if (!are_moderate) return prod_strided(in, kExtent, stride, gradient, out);
  if (gradient == nullptr) {
    *out = static_cast<T>(product);
    return;
  }
  for (int64_t i = kExtent - 1; i >= 0; --i) {
    out[i * stride] = static_cast<T>(prefix[i] * suffix);
    suffix *= in[i * stride];
  }
}

// A short extent is made a constant, so that its loops unroll.
template <class T, int64_t kExtent = 1>
void prod_along_axis(const AxisCall& call, const T* gradient) {
  if constexpr (kExtent <= kFewFactors) {
    if (call.shape.extent != kExtent) return prod_along_axis<T, kExtent + 1>(call, gradient);
  }

  constexpr int64_t kCostPerElement = 8;
  parallel_ranges(call.shape.outer * call.shape.inner, kCostPerElement * call.shape.extent, [&](Range results) {
    const int64_t extent = call.shape.extent, inner = call.shape.inner;
    for (int64_t result = results.begin; result < results.end; ++result) {
      const int64_t first = inner == 1 ? result * extent : result / inner * extent * inner + result % inner;
      const T* const in = static_cast<const T*>(call.in) + first;
      const T* const result_gradient = gradient != nullptr ? gradient + result : nullptr;
      T* const out = static_cast<T*>(call.out) + (gradient != nullptr ? first : result);
      if constexpr (kExtent <= kFewFactors) {
        prod_short<kExtent>(in, inner, result_gradient, out);
      } else {
        prod_strided(in, extent, inner, result_gradient, out);
      }
    }
  });
}

template <class T>
void cumsum_along_axis(const AxisCall& call, bool backwards) {
  const int64_t extent = call.shape.extent, inner = call.shape.inner;
  if (inner == 1) {
    return parallel_ranges(call.shape.outer, 4 * extent, [&](Range rows) {
      const auto* const in = static_cast<const T*>(call.in);
      const int64_t step = backwards ? -1 : 1;
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        TotalOf<T> total = 0;
        for (int64_t remaining = extent, i = row * extent + (backwards ? extent - 1 : 0); remaining > 0;
             --remaining, i += step)
          static_cast<T*>(call.out)[i] = static_cast<T>(total += static_cast<TotalOf<T>>(in[i]));
      }
    });
  }
  for_each_column_block(call.shape, [&](int64_t outer, Range columns) {
    TotalOf<T> totals[kMaxAxisColumns];
    std::fill_n(totals, columns.size(), 0);
    for (int64_t step = 0; step < extent; ++step) {
      const int64_t first = (outer * extent + (backwards ? extent - 1 - step : step)) * inner + columns.begin;
      for (int64_t i = 0; i < columns.size(); ++i) {
        totals[i] += static_cast<TotalOf<T>>(static_cast<const T*>(call.in)[first + i]);
        static_cast<T*>(call.out)[first + i] = static_cast<T>(totals[i]);
      }
    }
  });
}

// An AxisShape with the same number and size of lane groups as the norm.
AxisShape axis_shape(NormShape shape) {
  if (!shape.across_batch) return {shape.batch * shape.groups, shape.channels * shape.length, 1};
  return shape.length == 1 ? AxisShape{1, shape.batch, shape.groups}
                           : AxisShape{shape.groups, shape.batch * shape.length, 1};
}

constexpr int64_t kNormPasses = 2;

}  // namespace

void CpuBackend::run(const ArgReduceCall& call) {
  dispatch<BuiltInTypes>(call.dtype,
                         [&]<class T>(T) { call.largest ? arg_reduce<true, T>(call) : arg_reduce<false, T>(call); });
}

void CpuBackend::run(const ProdCall& call) {
  dispatch<Floats>(call.dtype, [&]<class T>(T) { prod_along_axis(call, static_cast<const T*>(call.gradient)); });
}

void CpuBackend::run(const CumsumCall& call) {
  dispatch<FloatsAndInt64>(call.dtype, [&]<class T>(T) { cumsum_along_axis<T>(call, call.backwards); });
}

void CpuBackend::run(const RecurrenceCall& call) {
  dispatch<FloatsAndInt64>(call.dtype, [&]<class T>(T) {
    parallel_ranges(call.shape.outer * call.shape.inner, 4 * call.shape.extent, [&](Range lines) {
      for (int64_t line = lines.begin; line < lines.end; ++line) scan_line<T>(call, line);
    });
  });
}

void CpuBackend::run(const SoftmaxCall& call) {
  if (is_narrow(call.dtype)) return run_in_tiles(*this, call);
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    run_lane_groups<T>(kernels().norms->of<T>().softmax, call, call.shape, kNormPasses);
  });
}

void CpuBackend::run(const NormCall& call) {
  if (is_narrow(call.dtype)) return run_in_tiles(*this, call);
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    run_lane_groups<T>(kernels().norms->of<T>().norm, call, axis_shape(call.shape), kNormPasses);
  });
}

void CpuBackend::run(const NormBackwardCall& call) {
  if (is_narrow(call.dtype)) return run_in_tiles(*this, call);
  const NormShape shape = call.shape;
  const auto sum_into = [&](void* out, const void* terms) {
    run(SumCall{call.dtype, terms, Layout::contiguous({shape.batch, shape.groups * shape.channels, shape.length}),
                0b101, 1, out});
  };
  // Unless the shape is `across_batch`, the kernel writes the terms of the weight's gradient, and none for the bias.
  const bool has_terms = !shape.across_batch && call.grad_weight != nullptr;
  const host_cache::Scratch<std::byte> terms(has_terms ? shape.numel() * size_of(call.dtype) : 1);
  NormBackwardCall own = call;
  if (has_terms) own.grad_weight = terms.data();
  if (!shape.across_batch && call.grad_bias != nullptr) sum_into(std::exchange(own.grad_bias, nullptr), call.gradient);
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    run_lane_groups<T>(kernels().norms->of<T>().norm_backward, own, axis_shape(shape), kNormPasses);
  });
  if (has_terms) sum_into(call.grad_weight, terms.data());
}

}  // namespace tapewatch::detail::cpu
