#pragma once

#include <algorithm>
#include <cstdint>

namespace tapewatch::detail::cpu {

// Below these, waking another thread costs more than it saves.
inline constexpr int64_t kParallelElements = 1 << 15;
inline constexpr double kParallelFlops = 1e6;

void run_tasks(int64_t count, void (*run)(const void* task, int64_t index), const void* task);

// Calls `task(i)` for each i in [0, count), in any order, on several threads if `worthwhile`. Rethrows an exception.
template <class Task>
void parallel_for(int64_t count, bool worthwhile, const Task& task) {
  if (!worthwhile || count <= 1) {
    for (int64_t index = 0; index < count; ++index) task(index);
    return;
  }
  run_tasks(
      count, [](const void* erased, int64_t index) { (*static_cast<const Task*>(erased))(index); }, &task);
}

// A share of [0, total), when that is cut into `parts` nearly equal ones.
struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

inline Range partition(int64_t total, int64_t parts, int64_t part) {
  const auto start = [&](int64_t index) {
    return total / parts * index + (index < total % parts ? index : total % parts);
  };
  return {start(part), start(part + 1)};
}

// The same, but cut only at multiples of `unit`.
inline Range partition_in_units(int64_t total, int64_t unit, int64_t parts, int64_t part) {
  const Range units = partition((total + unit - 1) / unit, parts, part);
  return {units.begin * unit, std::min(units.end * unit, total)};
}

// How many parts to cut work into that gives the same result however it is cut.
int64_t parts_for(int64_t elements);

// Calls `task(range)` on ranges that make up [0, count), where an item is as much work as `cost` elements.
template <class Task>
void parallel_ranges(int64_t count, int64_t cost, const Task& task) {
  const int64_t parts = std::min(count, parts_for(count * cost));
  parallel_for(parts, true, [&](int64_t part) { task(partition(count, parts, part)); });
}

}  // namespace tapewatch::detail::cpu
