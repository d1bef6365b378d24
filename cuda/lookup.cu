// Slices picked by an array of indices.
#include <bit>

#include "core/ordering.h"
#include "cuda/kernel.cuh"

namespace tapewatch::detail::gpu {
namespace {

struct IndexCheck {
  // `given` is the index as the user wrote it.
  __device__ bool passes(int64_t index, int64_t given) const {
    if (index >= 0 && index < extent) return true;
    report(reporter, cause, given, extent);
    return false;
  }
  __device__ bool passes(int64_t index) const { return passes(index, index); }

  FaultReporter reporter;
  int64_t extent;
  const char* cause = kIndexOutOfRange;
};

// A thread for each picked element.
struct PickedElements {
  struct Element {
    int64_t block, slice, column;
  };
  explicit PickedElements(const LookupCall& given) : call(given), count(given.count), inner(given.lines.inner) {}
  int64_t threads() const { return call.lines.outer * call.count * call.lines.inner; }

  __device__ Element own() const {
    int64_t block = thread_number();
    const int64_t column = inner.take_digit(block), slice = count.take_digit(block);
    return {block, slice, column};
  }
  __device__ int64_t in_table(const Element& element, int64_t index) const {
    return (element.block * call.lines.extent + index) * inner.value() + element.column;
  }

  LookupCall call;
  Divisor count, inner;
};

template <class T>
struct Gather : PickedElements {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const Element element = own();
    if (element.block >= call.lines.outer) return;
    const int64_t index = call.index[element.slice];
    static_cast<T*>(call.picked)[thread_number()] =
        check.passes(index) ? static_cast<const T*>(call.table)[in_table(element, index)] : T{};
  }

  IndexCheck check;
};

// An index that is out of range gets the key after the last one in range.
struct KeyIndices {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const int64_t i = thread_number();
    if (i < count) keyed[i] = {static_cast<uint64_t>(check.passes(index[i]) ? index[i] : check.extent), i};
  }

  const int64_t* index;
  int64_t count;
  Keyed* keyed;
  IndexCheck check;
};

// In the order of the sorted indices, the first of each run of equal ones does the whole run.
template <class T>
struct CombineRuns : PickedElements {
  static constexpr int kThreads = 256;

  __device__ int64_t index_at(int64_t i) const {
    return i >= 0 && i < call.count ? static_cast<int64_t>(sorted[i].key) : -1;
  }

  __device__ void operator()() const {
    const Element element = own();
    if (element.block >= call.lines.outer) return;
    const int64_t index = index_at(element.slice);
    if (is_last != nullptr && element.block == 0 && element.column == 0)
      is_last[sorted[element.slice].value] = index_at(element.slice + 1) != index;
    if (index == call.lines.extent || index_at(element.slice - 1) == index) return;

    const T* picked = static_cast<const T*>(call.picked) + element.block * call.count * inner.value() + element.column;
    T& target = static_cast<T*>(call.table)[in_table(element, index)];
    T choice = target;
    auto total = static_cast<TotalOf<T>>(choice);
    for (int64_t i = element.slice; index_at(i) == index; ++i) {
      const T value = picked[sorted[i].value * inner.value()];
      total += static_cast<TotalOf<T>>(value);
      choice = chosen(combine, choice, value);
    }
    target = combine == Combine::Add ? static_cast<T>(total) : choice;
  }

  const Keyed* sorted;
  Combine combine;
  bool* is_last;
};

struct Locate {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const int64_t i = thread_number();
    if (i >= call.count) return;
    const int64_t given = call.index[i], index = given < 0 && call.wraps ? given + call.extent : given;
    call.positions[i] =
        check.passes(index, given) && call.positions[i] >= 0 ? call.positions[i] + index * call.stride : -1;
  }

  LocateCall call;
  IndexCheck check;
};

struct ListTrue {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    int64_t rest = thread_number();
    if (rest >= count || !mask[rest]) return;
    int64_t* coordinates = out + places[rest] * rank;
    for (int d = rank - 1; d >= 0; --d) coordinates[d] = sizes[d].take_digit(rest);
  }

  const bool* mask;
  const int64_t* places;
  int64_t count;
  int64_t* out;
  int rank;
  Divisor sizes[kMaxRank];
};

}  // namespace

void CudaBackend::gather(const LookupCall& call) {
  const Submission work(*this);
  const PickedElements elements(call);
  visit_dtype(call.dtype, [&]<class T>(T) {
    launch(work, Gather<T>{elements, {work.fault_reporter(), call.lines.extent}}, elements.threads());
  });
}

void CudaBackend::scatter(const LookupCall& call, Combine combine, bool* is_last) {
  const Submission work(*this);
  const Scratch<Keyed> keyed(work, call.count), spare(work, call.count);
  launch(work, KeyIndices{call.index, call.count, keyed.data(), {work.fault_reporter(), call.lines.extent}},
         call.count);
  const Keyed* sorted = sort_by_key(work, keyed.data(), spare.data(), call.count,
                                    static_cast<int>(std::bit_width(static_cast<uint64_t>(call.lines.extent))));
  const PickedElements elements(call);
  visit_dtype(call.dtype, [&]<class T>(T) {
    launch(work, CombineRuns<T>{elements, sorted, combine, is_last}, elements.threads());
  });
}

void CudaBackend::locate(const LocateCall& call) {
  const Submission work(*this);
  launch(work, Locate{call, {work.fault_reporter(), call.extent}}, call.count);
}

void CudaBackend::list_true(const bool* mask, IntArrayRef sizes, int64_t* out) {
  const Submission work(*this);
  const int64_t count = numel_of(sizes);
  const Scratch<int64_t> places(work, count);
  convert(count, {places.data(), kInt64, nullptr}, {const_cast<bool*>(mask), kBool, nullptr});
  exclusive_scan(work, places.data(), count);
  ListTrue kernel{mask, places.data(), count, out, rank_of(sizes), {}};
  std::copy(sizes.begin(), sizes.end(), kernel.sizes);
  launch(work, kernel, count);
}

}  // namespace tapewatch::detail::gpu
