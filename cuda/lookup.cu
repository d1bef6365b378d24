// Slices picked by an array of indices.
#include "cuda/kernel.cuh"

namespace tapewatch::detail::gpu {
namespace {

struct IndexCheck {
  __device__ bool passes(int64_t index) const {
    if (index >= 0 && index < extent) return true;
    report(reporter, cause, index, extent);
    return false;
  }

  FaultReporter reporter;
  int64_t extent;
  const char* cause = kIndexOutOfRange;
};

// A thread for each picked element.
struct PickedElements {
  struct Element {
    int64_t block, slice, column;
  };
  explicit PickedElements(const LookupCall& given) : call(given), count(given.count), inner(given.inner) {}
  int64_t threads() const { return call.outer * call.count * call.inner; }

  __device__ Element own() const {
    int64_t block = thread_number();
    const int64_t column = inner.take_digit(block), slice = count.take_digit(block);
    return {block, slice, column};
  }
  __device__ int64_t in_table(const Element& element, int64_t index) const {
    return (element.block * call.extent + index) * call.inner + element.column;
  }

  LookupCall call;
  Divisor count, inner;
};

template <class T>
struct Gather : PickedElements {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const Element element = own();
    if (element.block >= call.outer) return;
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
    if (i < count) keyed[i] = {check.passes(index[i]) ? index[i] : check.extent, i};
  }

  const int64_t* index;
  int64_t count;
  Keyed* keyed;
  IndexCheck check;
};

// In the order of the sorted indices, the first of each run of equal ones adds the whole run.
template <class T>
struct AddRuns : PickedElements {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const Element element = own();
    if (element.block >= call.outer) return;
    const int64_t index = sorted[element.slice].key;
    if (index == call.extent || (element.slice > 0 && sorted[element.slice - 1].key == index)) return;
    const T* picked = static_cast<const T*>(call.picked) + element.block * call.count * call.inner + element.column;
    T& target = static_cast<T*>(call.table)[in_table(element, index)];
    auto total = static_cast<TotalOf<T>>(target);
    for (int64_t i = element.slice; i < call.count && sorted[i].key == index; ++i)
      total += static_cast<TotalOf<T>>(picked[sorted[i].value * call.inner]);
    target = static_cast<T>(total);
  }

  const Keyed* sorted;
};

}  // namespace

void CudaBackend::gather(const LookupCall& call) {
  const Submission work(*this);
  const PickedElements elements(call);
  visit_dtype(call.dtype, [&]<class T>(T) {
    launch(work, Gather<T>{elements, {work.fault_reporter(), call.extent}}, elements.threads());
  });
}

void CudaBackend::scatter_add(const LookupCall& call) {
  const Submission work(*this);
  const Scratch<Keyed> keyed(work, call.count), spare(work, call.count);
  launch(work, KeyIndices{call.index, call.count, keyed.data(), {work.fault_reporter(), call.extent}}, call.count);
  const Keyed* sorted = sort_by_key(work, keyed.data(), spare.data(), call.count, call.extent);
  const PickedElements elements(call);
  visit_dtype(call.dtype, [&]<class T>(T) { launch(work, AddRuns<T>{elements, sorted}, elements.threads()); });
}

}  // namespace tapewatch::detail::gpu
