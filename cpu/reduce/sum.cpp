// Sums over any dims. Reals add up in double, and the shape alone decides where a long sum is cut, so the result is
// the same on any number of threads.
#include <cmath>

#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/offsets.h"

namespace tapewatch::detail::cpu {
namespace {

constexpr int64_t kMostColumns = 512, kMostGathered = 128;
constexpr int64_t kShortRun = 16;  // not worth a call of a kernel
constexpr int64_t kWantedTasks = 64;

// The results are worked off in groups: a run of neighbours in memory, which are summed side by side, or else one.
// Where neither results nor terms lie in long runs, a group is gathered by a table of offsets.
template <class T>
class Summation {
  static constexpr bool kReal = std::is_floating_point_v<T>;
  using Total = TotalOf<T>;

 public:
  explicit Summation(const SumCall& call)
      : in_(static_cast<const T*>(call.in)),
        out_(static_cast<T*>(call.out)),
        repeats_(static_cast<Total>(call.repeats)),
        divisor_(call.divisor),
        squared_(call.terms != SumOf::Values),
        takes_root_(call.terms == SumOf::SquaresThenRoot) {
    const Layout kept = dims_of(call.layout, ~call.reduced), reduced = dims_of(call.layout, call.reduced);
    const Layout ordered = permuted(reduced, dims_by_stride(reduced));
    results_ = walkable(kept.sizes, kept.strides.data());
    terms_ = walkable(ordered.sizes, ordered.strides.data());
    row_length_ = results_.strides.back() == 1 ? results_.sizes.back() : 1;
    gathers_ = row_length_ < kShortRun && terms_.sizes.back() < kShortRun && results_.numel() >= kShortRun &&
               !(kReal && sums_short_rows());
    if (gathers_) row_length_ = results_.numel();
    group_size_ = gathers_ ? kMostGathered : kMostColumns;
    groups_per_row_ = ceil_div(row_length_, group_size_);
  }

  void run() const {
    const int64_t results = results_.numel(), terms = terms_.numel();
    const int64_t groups = results / row_length_ * groups_per_row_;
    const int64_t cuts = std::clamp<int64_t>(terms * (results / groups) / kParallelElements, 1,
                                             std::min(terms, ceil_div(kWantedTasks, groups)));
    if (cuts == 1) {
      const int64_t parts = std::min(groups, parts_for(results * terms));
      return parallel_for(parts, true, [&](int64_t part) {
        const Range mine = partition(groups, parts, part);
        if constexpr (kReal) {
          if (sums_short_rows()) return sum_rows(mine);
        }
        Total totals[kMostColumns];
        for (int64_t group = mine.begin; group < mine.end; ++group) {
          const Range columns = results_in(group);
          add_up(columns, {0, terms}, totals);
          for (int64_t i = 0; i < columns.size(); ++i) finish(columns.begin + i, totals[i]);
        }
      });
    }
    const host_cache::Scratch<Total> partial(cuts * results);
    parallel_for(groups * cuts, true, [&](int64_t task) {
      const Range columns = results_in(task / cuts);
      Total totals[kMostColumns];
      add_up(columns, partition(terms, cuts, task % cuts), totals);
      std::copy_n(totals, columns.size(), &partial[task % cuts * results + columns.begin]);
    });
    for (int64_t result = 0; result < results; ++result) {
      Total total = 0;
      for (int64_t cut = 0; cut < cuts; ++cut) total += partial[cut * results + result];
      finish(result, total);
    }
  }

 private:
  bool sums_short_rows() const {
    constexpr int64_t kLongestShortRow = 256;
    return row_length_ == 1 && terms_.rank() == 1 && terms_.strides[0] == 1 && terms_.sizes[0] <= kLongestShortRow;
  }

  // Many to a call, which would otherwise cost more than their terms.
  void sum_rows(Range results) const {
    const int64_t stride = results_.strides.back();
    int64_t result = results.begin;
    for_each_run(results_, results, [&](int64_t offset, int64_t count) {
      double totals[kMostColumns];
      for (int64_t done = 0; done < count; done += kMostColumns) {
        const int64_t rows = std::min(kMostColumns, count - done);
        set_.reductions->of<T>().sum_rows({in_ + offset + done * stride, rows, stride, terms_.sizes[0], squared_},
                                          totals);
        for (int64_t row = 0; row < rows; ++row) finish(result++, totals[row]);
      }
    });
  }

  // Narrow rows without gaps are taken several at a time, to fill the vectors.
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

  double sum_of_squares(const T* run, int64_t count) const {
    double total;
    set_.reductions->of<T>().sum_rows({run, 1, count, count, true}, &total);
    return total;
  }

  Range results_in(int64_t group) const {
    if (groups_per_row_ == 1) return {group * row_length_, (group + 1) * row_length_};
    const int64_t row = group / groups_per_row_ * row_length_, column = group % groups_per_row_ * group_size_;
    return {row + column, row + std::min(column + group_size_, row_length_)};
  }

  void add_gathered(Range columns, Range terms, Total* totals) const {
    int64_t offsets[kMostGathered] = {}, width = 0;
    for_each_run(results_, columns, [&](int64_t offset, int64_t count) {
      for (int64_t i = 0; i < count; ++i) offsets[width++] = offset + i * results_.strides.back();
    });
    for_each_run(terms_, terms, [&, squared = squared_](int64_t offset, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        const T* const first = in_ + offset + i * terms_.strides.back();
        for (int64_t column = 0; column < columns.size(); ++column) {
          const auto term = static_cast<Total>(first[offsets[column]]);
          totals[column] += squared ? term * term : term;
        }
      }
    });
  }

  void add_up(Range columns, Range terms, Total* totals) const {
    std::fill_n(totals, columns.size(), 0);
    if (gathers_) return add_gathered(columns, terms, totals);
    const T* first = in_ + offset_of(results_, columns.begin);
    const int64_t stride = terms_.strides.back(), width = columns.size();
    for_each_run(terms_, terms, [&](int64_t offset, int64_t count) {
      const T* run = first + offset;
      if constexpr (kReal) {
        if (width > 1) return add_columns({run, count, stride, width, squared_}, totals);
        if (stride == 1 && count >= kShortRun) {
          totals[0] += squared_ ? sum_of_squares(run, count) : set_.floats->of<T>().sum(run, count);
          return;
        }
      }
      for (int64_t column = 0; column < width; ++column) {
        Total total = 0;
        for (int64_t i = 0; i < count; ++i) {
          const auto term = static_cast<Total>(run[i * stride + column]);
          total += squared_ ? term * term : term;
        }
        totals[column] += total;
      }
    });
  }

  void finish(int64_t result, Total total) const {
    total *= repeats_;
    if constexpr (kReal) {
      if (divisor_ != 1) total /= divisor_;
      if (takes_root_) total = std::sqrt(total);
    }
    out_[result] = static_cast<T>(total);
  }

  const InstructionSet& set_ = kernels();
  const T* in_;
  T* out_;
  Total repeats_;
  double divisor_;
  bool squared_, takes_root_, gathers_ = false;
  Layout results_, terms_;
  int64_t row_length_, group_size_, groups_per_row_;
};

}  // namespace

void CpuBackend::run(const SumCall& call) {
  dispatch<FloatsAndInt64>(call.dtype, [&]<class T>(T) { Summation<T>(call).run(); });
}

}  // namespace tapewatch::detail::cpu
