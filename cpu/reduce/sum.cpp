// Sums over any dims. Floats accumulate in double. Only the shape decides where a long sum is split, so the result does
// not depend on the thread count.
#include <bit>
#include <cmath>

#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/offsets.h"

namespace tapewatch::detail::cpu {
namespace {

constexpr int64_t kMaxSumColumns = 512, kMaxGathered = 128;
constexpr int64_t kShortSegment = 16;  // not worth a kernel call
constexpr int64_t kSumTasks = 64, kSplitElements = 1 << 13;
constexpr int64_t kNarrowBuffer = 2048;

// Results are computed in groups. Results whose inputs are adjacent in memory form a group and are summed side by side;
// otherwise a group is one result. If both the kept and the summed dims are short, a table of offsets gathers a group.
template <class T>
class Summation {
  static constexpr bool kIsFloating = std::is_floating_point_v<T>;
  using Total = TotalOf<T>;
  using Result = ComputeType<T>;

 public:
  explicit Summation(const SumCall& call)
      : in_(static_cast<const T*>(call.in)),
        out_(static_cast<Result*>(call.out)),
        repeats_(static_cast<Total>(call.repeats)),
        divisor_(call.divisor),
        squared_(call.terms != SumOf::Values),
        takes_root_(call.terms == SumOf::SquaresThenRoot) {
    const Layout kept = dims_of(call.layout, ~call.reduced), reduced = dims_of(call.layout, call.reduced);
    const Layout ordered = permuted(reduced, dims_by_stride(reduced));
    results_ = iteration_layout(kept.sizes, kept.strides.data());
    terms_ = iteration_layout(ordered.sizes, ordered.strides.data());
    row_length_ = results_.strides.back() == 1 ? results_.sizes.back() : 1;
    gathers_ = row_length_ < kShortSegment && terms_.sizes.back() < kShortSegment &&
               results_.numel() >= kShortSegment && !(kIsFloating && sums_short_rows());
    if (gathers_) row_length_ = results_.numel();
    group_size_ = gathers_ ? kMaxGathered : kMaxSumColumns;
    groups_per_row_ = ceil_div(row_length_, group_size_);
  }

  void run() const {
    const int64_t results = results_.numel(), terms = terms_.numel();
    const int64_t groups = results / row_length_ * groups_per_row_;
    const auto splits = static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(
        terms * (results / groups) / kSplitElements, 1, std::min(terms, ceil_div(kSumTasks, groups)))));
    if (splits == 1) {
      const int64_t chunks = std::min(groups, chunks_for(results * terms));
      return parallel_for(chunks, true, [&](int64_t index) {
        const Range chunk = partition(groups, chunks, index);
        if constexpr (kIsFloating) {
          if (sums_short_rows()) return sum_rows(chunk);
        }
        Total totals[kMaxSumColumns];
        for (int64_t group = chunk.begin; group < chunk.end; ++group) {
          const Range columns = results_in(group);
          accumulate(columns, {0, terms}, totals);
          for (int64_t i = 0; i < columns.size(); ++i) finish(columns.begin + i, totals[i]);
        }
      });
    }
    const host_cache::Scratch<Total> partial(splits * results);
    // The tasks follow the input's memory, so that a thread reads the part that it has written in an elementwise op.
    parallel_ranges(groups * splits, results * terms / (groups * splits), [&](Range tasks) {
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        const int64_t row = task / groups_per_row_ / splits, split = task / groups_per_row_ % splits;
        const Range columns = results_in(row * groups_per_row_ + task % groups_per_row_);
        Total totals[kMaxSumColumns];
        accumulate(columns, partition(terms, splits, split), totals);
        std::copy_n(totals, columns.size(), &partial[split * results + columns.begin]);
      }
    });
    for (int64_t result = 0; result < results; ++result) {
      Total total = 0;
      for (int64_t split = 0; split < splits; ++split) total += partial[split * results + result];
      finish(result, total);
    }
  }

 private:
  bool sums_short_rows() const {
    constexpr int64_t kMaxShortRow = 256;
    return row_length_ == 1 && terms_.rank() == 1 && terms_.strides[0] == 1 && terms_.sizes[0] <= kMaxShortRow;
  }

  // Passes many rows to each kernel call, since a call costs more than a short row's arithmetic.
  void sum_rows(Range results) const {
    const int64_t stride = results_.strides.back();
    int64_t result = results.begin;
    for_each_segment(results_, results, [&](int64_t offset, int64_t count) {
      double totals[kMaxSumColumns];
      for (int64_t done = 0; done < count; done += kMaxSumColumns) {
        const int64_t rows = std::min(kMaxSumColumns, count - done);
        set_.reductions->of<T>().sum_rows({in_ + offset + done * stride, rows, stride, terms_.sizes[0], squared_},
                                          totals);
        for (int64_t row = 0; row < rows; ++row) finish(result++, totals[row]);
      }
    });
  }

  // Narrow contiguous rows are joined into longer ones, to fill the vectors.
  void add_columns(SummedRows<T> rows, double* totals) const {
    constexpr int64_t kJoined = 16;
    const auto kernel = set_.reductions->of<T>().add_columns;
    if (rows.stride == rows.length && rows.length < kJoined && rows.count >= 4 * kJoined) {
      const int64_t length = kJoined * rows.length;
      double joined[kJoined * kJoined];
      std::fill_n(joined, length, 0);
      kernel({rows.first, rows.count / kJoined, length, length, squared_}, joined);
      for (int64_t start = 0; start < length; start += rows.length) {
        for (int64_t column = 0; column < rows.length; ++column) totals[column] += joined[start + column];
      }
      rows.first += rows.count / kJoined * length;
      rows.count %= kJoined;
    }
    kernel(rows, totals);
  }

  double sum_of_squares(const T* segment, int64_t count) const {
    double total;
    set_.reductions->of<T>().sum_rows({segment, 1, count, count, true}, &total);
    return total;
  }

  // Widens narrow rows into a buffer, for the float32 kernels. A row is at most kMaxSumColumns long.
  void add_narrow_columns(SummedRows<T> rows, double* totals) const {
    float buffer[kNarrowBuffer];
    const bool is_dense = rows.stride == rows.length;
    for (int64_t done = 0, count = 0; done < rows.count; done += count) {
      count = std::min(kNarrowBuffer / rows.length, rows.count - done);
      for (int64_t row = 0; row < (is_dense ? 1 : count); ++row) {
        const void* const from = rows.first + (done + row) * rows.stride;
        set_.narrow->of(dtype_of<T>())
            .widen((is_dense ? count : 1) * rows.length, buffer + row * rows.length, &from, 0);
      }
      if (rows.length > 1) {
        set_.reductions->float32.add_columns({buffer, count, rows.length, rows.length, squared_}, totals);
        continue;
      }
      double total;
      set_.reductions->float32.sum_rows({buffer, 1, count, count, squared_}, &total);
      *totals += total;
    }
  }

  Range results_in(int64_t group) const {
    if (groups_per_row_ == 1) return {group * row_length_, (group + 1) * row_length_};
    const int64_t row = group / groups_per_row_ * row_length_, column = group % groups_per_row_ * group_size_;
    return {row + column, row + std::min(column + group_size_, row_length_)};
  }

  void add_gathered(Range columns, Range terms, Total* totals) const {
    int64_t offsets[kMaxGathered] = {}, width = 0;
    for_each_segment(results_, columns, [&](int64_t offset, int64_t count) {
      for (int64_t i = 0; i < count; ++i) offsets[width++] = offset + i * results_.strides.back();
    });
    for_each_segment(terms_, terms, [&, squared = squared_](int64_t offset, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        const T* const first = in_ + offset + i * terms_.strides.back();
        for (int64_t column = 0; column < columns.size(); ++column) {
          const auto term = static_cast<Total>(first[offsets[column]]);
          totals[column] += squared ? term * term : term;
        }
      }
    });
  }

  void accumulate(Range columns, Range terms, Total* totals) const {
    std::fill_n(totals, columns.size(), 0);
    if (gathers_) return add_gathered(columns, terms, totals);
    const T* first = in_ + offset_of(results_, columns.begin);
    const int64_t stride = terms_.strides.back(), width = columns.size();
    for_each_segment(terms_, terms, [&](int64_t offset, int64_t count) {
      const T* segment = first + offset;
      if constexpr (kIsFloating) {
        if (width > 1) return add_columns({segment, count, stride, width, squared_}, totals);
        if (stride == 1 && count >= kShortSegment) {
          totals[0] += squared_ ? sum_of_squares(segment, count) : set_.floats->of<T>().sum(segment, count);
          return;
        }
      }
      if constexpr (kIsNarrow<T>) {
        if (width > 1 || (stride == 1 && count >= kShortSegment))
          return add_narrow_columns({segment, count, stride, width, squared_}, totals);
      }
      for (int64_t column = 0; column < width; ++column) {
        Total total = 0;
        for (int64_t i = 0; i < count; ++i) {
          const auto term = static_cast<Total>(segment[i * stride + column]);
          total += squared_ ? term * term : term;
        }
        totals[column] += total;
      }
    });
  }

  void finish(int64_t result, Total total) const {
    total *= repeats_;
    if constexpr (!std::is_integral_v<T>) {
      if (divisor_ != 1) total /= divisor_;
      if (takes_root_) total = std::sqrt(total);
    }
    out_[result] = static_cast<Result>(total);
  }

  const InstructionSet& set_ = kernels();
  const T* in_;
  Result* out_;
  Total repeats_;
  double divisor_;
  bool squared_, takes_root_, gathers_ = false;
  Layout results_, terms_;
  int64_t row_length_, group_size_, groups_per_row_;
};

}  // namespace

void CpuBackend::run(const SumCall& call) {
  dispatch<AllFloatsAndInt64>(call.dtype, [&]<class T>(T) { Summation<T>(call).run(); });
}

}  // namespace tapewatch::detail::cpu
