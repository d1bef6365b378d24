// Slices picked by an array of indices.
#include <bit>

#include "core/backend/graph_calls.h"
#include "core/kernels/ordering.h"
#include "cuda/reduce/segmented_reduce.cuh"
#include "cuda/runtime/offset_calculator.cuh"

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

  DeviceErrorReporter reporter;
  int64_t extent;
  const char* cause = kIndexOutOfRange;
};

// A thread for each picked element.
template <class T>
struct Gather {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    int64_t block = thread_number();
    const int64_t column = inner.divmod(block), slice = count.divmod(block);
    if (block >= call.shape.outer) return;
    const int64_t index = call.index[call.per_element ? thread_number() : slice];
    static_cast<T*>(call.values)[thread_number()] =
        check.passes(index)
            ? static_cast<const T*>(call.table)[(block * call.shape.extent + index) * inner.value() + column]
            : T{};
  }

  IndexCall call;
  FastDivmod count, inner;
  IndexCheck check;
};

// With one pick in each line no two can meet, so they need no sorting.
template <class T>
struct AddOnePerLine {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    int64_t block = thread_number();
    const int64_t column = inner.divmod(block);
    if (block >= call.shape.outer) return;
    const int64_t index = call.index[thread_number()];
    if (!check.passes(index)) return;
    static_cast<T*>(call.table)[(block * call.shape.extent + index) * inner.value() + column] +=
        static_cast<const T*>(call.values)[thread_number()];
  }

  IndexCall call;
  FastDivmod inner;
  IndexCheck check;
};

// An index that is out of range gives an offset that is.
struct FindOffsets {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    int64_t block = thread_number();
    const int64_t column = inner.divmod(block), slice = count.divmod(block);
    if (block >= call.shape.outer) return;
    const int64_t index = call.index[call.per_element ? thread_number() : slice];
    offsets[thread_number()] =
        check.passes(index)
            ? first + table.locate((block * call.shape.extent + index) * inner.value() + column).offsets[0]
            : -1;
  }

  IndexCall call;
  FastDivmod count, inner;
  IndexCheck check;
  OffsetCalculator<1> table;
  int64_t first;
  int64_t* offsets;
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
  KeyValue* keyed;
  IndexCheck check;
};

struct ReadGroups {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const int64_t i = thread_number();
    if (i < call.count) call.order[i] = sorted[i].value;
    if (i <= call.extent)
      call.row_offsets[i] =
          first_where(0, call.count, [&](int64_t at) { return static_cast<int64_t>(sorted[at].key) >= i; });
  }

  CooToCsrCall call;
  const KeyValue* sorted;
};

// In the order of the sorted indices, the first of each run of equal ones does the run. See Note [Long runs].
template <class T>
struct EqualIndices {
  using Value = TotalOf<T>;

  __device__ int64_t owner_at(int64_t i) const { return i < call.count ? static_cast<int64_t>(sorted[i].key) : -1; }

  __device__ bool find(int64_t slot, const Lane& lane, Run& run) const {
    run = {owner_at(slot), slot, slot + 1};
    const bool ends_here = owner_at(slot + 1) != run.owner;
    if (is_last != nullptr && lane.block == 0 && lane.column == 0) is_last[sorted[slot].value] = ends_here;
    if (run.owner == call.shape.extent) return false;
    if (combine == ReduceOp::Replace) return ends_here;
    if (slot > 0 && owner_at(slot - 1) == run.owner) return false;
    int64_t reach = 1;
    while (owner_at(slot + reach) == run.owner) reach *= 2;
    run.end = first_where(slot + reach / 2 + 1, slot + reach, [&](int64_t i) { return owner_at(i) != run.owner; });
    return true;
  }

  __device__ Value term(int64_t i, const Lane& lane, int64_t /*owner*/) const {
    const int64_t slice = lane.block * call.count + sorted[i].value;
    return static_cast<Value>(static_cast<const T*>(call.values)[slice * call.shape.inner + lane.column]);
  }
  __device__ Value neutral(const Run& run, const Lane& lane) const {
    return combine == ReduceOp::Add ? -Value{} : term(run.begin, lane, 0);
  }
  __device__ Value join(Value a, Value b) const {
    return combine == ReduceOp::Add ? a + b : static_cast<Value>(chosen(combine, static_cast<T>(a), static_cast<T>(b)));
  }
  __device__ void finish(const Run& run, const Lane& lane, Value total) const {
    T& target =
        static_cast<T*>(call.table)[(lane.block * call.shape.extent + run.owner) * call.shape.inner + lane.column];
    target = static_cast<T>(join(static_cast<Value>(target), total));
  }

  IndexCall call;
  const KeyValue* sorted;
  ReduceOp combine;
  bool* is_last;
};

// Keeps the memory of the result.
class SortedIndices {
 public:
  SortedIndices(const StreamGuard& work, const int64_t* index, int64_t count, int64_t extent)
      : keyed_(work, count), spare_(work, count) {
    launch(work, KeyIndices{index, count, keyed_.data(), {work.error_reporter(), extent}}, count);
    const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(extent)));
    sorted_ = sort_by_key(work, keyed_.data(), spare_.data(), count, bits);
  }
  const KeyValue* data() const { return sorted_; }

 private:
  Scratch<KeyValue> keyed_, spare_;
  const KeyValue* sorted_;
};

struct RavelIndex {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const int64_t i = thread_number();
    if (i >= call.count) return;
    const int64_t given = call.index[i], index = given < 0 && call.wraps ? given + call.extent : given;
    call.positions[i] =
        check.passes(index, given) && call.positions[i] >= 0 ? call.positions[i] + index * call.stride : -1;
  }

  RavelIndexCall call;
  IndexCheck check;
};

struct ListTrue {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    int64_t rest = thread_number();
    if (rest >= count || !mask[rest]) return;
    int64_t* coordinates = out + places[rest] * rank;
    for (int d = rank - 1; d >= 0; --d) coordinates[d] = sizes[d].divmod(rest);
  }

  const bool* mask;
  const int64_t* places;
  int64_t count;
  int64_t* out;
  int rank;
  FastDivmod sizes[kMaxRank];
};

}  // namespace

void CudaBackend::run(const IndexOffsetsCall& call) {
  const StreamGuard work(*this);
  const OffsetCalculator<1> walk(call.layout.numel() > 0 ? call.layout : Layout(), 1);
  launch(work,
         FindOffsets{call,
                     call.count,
                     call.shape.inner,
                     {work.error_reporter(), call.shape.extent},
                     walk,
                     call.layout.offset,
                     call.offsets},
         call.shape.outer * call.count * call.shape.inner);
}

void CudaBackend::run(const GatherCall& call) {
  const StreamGuard work(*this);
  dispatch<AllTypes>(call.dtype, [&]<class T>(T) {
    launch(work, Gather<T>{call, call.count, call.shape.inner, {work.error_reporter(), call.shape.extent}},
           call.shape.outer * call.count * call.shape.inner);
  });
}

void CudaBackend::run(const CooToCsrCall& call) {
  const StreamGuard work(*this);
  const SortedIndices sorted(work, call.keys, call.count, call.extent);
  launch(work, ReadGroups{call, sorted.data()}, std::max(call.count, call.extent + 1));
}

void CudaBackend::run(const ScatterCall& call) {
  const StreamGuard work(*this);
  if (call.per_element && call.count == 1 && call.op == ReduceOp::Add && is_floating(call.dtype)) {
    return dispatch<Floats>(call.dtype, [&]<class T>(T) {
      launch(work, AddOnePerLine<T>{call, call.shape.inner, {work.error_reporter(), call.shape.extent}},
             call.index_count());
    });
  }
  if (call.per_element) {
    const Scratch<int64_t> positions(work, call.index_count());
    run(IndexOffsetsCall{{call}, Layout::contiguous({call.shape.numel()}), positions.data()});
    return run(ScatterCall{call.flattened(positions.data()), call.op, call.is_last});
  }
  const SortedIndices sorted(work, call.index, call.count, call.shape.extent);
  const SegmentShape shape{call.shape.outer, call.count, call.shape.inner, call.count,
                           call.op == ReduceOp::Replace ? 1 : call.count};
  dispatch<AllTypes>(call.dtype, [&]<class T>(T) {
    segmented_reduce(work, EqualIndices<T>{call, sorted.data(), call.op, call.is_last}, shape);
  });
}

void CudaBackend::run(const RavelIndexCall& call) {
  const StreamGuard work(*this);
  launch(work, RavelIndex{call, {work.error_reporter(), call.extent}}, call.count);
}

void CudaBackend::run(const NonzeroCall& call) {
  const StreamGuard work(*this);
  const int64_t count = numel_of(call.sizes);
  const Scratch<int64_t> places(work, count);
  run(ConvertCall{kInt64, kBool, places.data(), call.mask, {count, {nullptr, nullptr}}});

  exclusive_scan(work, places.data(), count);
  ListTrue kernel{call.mask, places.data(), count, call.out, rank_of(call.sizes), {}};
  std::copy(call.sizes.begin(), call.sizes.end(), kernel.sizes);
  launch(work, kernel, count);
}

}  // namespace tapewatch::detail::gpu
