// The fused optimizer step, which updates any number of parameters and their states in one kernel.
#include "core/kernels/optimizer_step.h"
#include "cuda/runtime/offset_calculator.cuh"
#include "cuda/runtime/stored.cuh"

namespace tapewatch::detail::gpu {
namespace {

// Each parameter has blocks of its own.
template <StepRule kRule, class Stored>
struct OptimizerStep {
  using T = Wide<Stored>;
  static constexpr int kThreads = 256;
  static constexpr int kSize = Pack<T>::kSize, kStates = static_cast<int>(kRule);

  struct Item {
    OptimizerStepCall call;
    StepConstants<T> constants;  // converted on the host, since conversions from double are slow on many cards
    int64_t end_block;
  };

  __device__ void operator()() const {
    const int64_t block = blockIdx.x;
    const int64_t index = first_where(0, item_count - 1, [&](int64_t i) { return block < items[i].end_block; });
    const Item& item = item_count > 1 ? items[index] : single;
    const int64_t start = ((block - (index > 0 ? items[index - 1].end_block : 0)) * kThreads + threadIdx.x) * kSize;
    const int64_t remaining = item.call.numel - start;
    if (remaining > 0) update(item, start, remaining < kSize ? static_cast<int>(remaining) : kSize);
  }

  __device__ static void update(const Item& item, int64_t start, int count) {
    const OptimizerStepCall& call = item.call;
    const Format format(call.dtype);
    const StepConstants<T> constants = call.stored_constants != nullptr ? call.constants_as<T>() : item.constants;
    Stored* const parameter = static_cast<Stored*>(call.parameter) + start;
    Pack<T> values = format.widen(load_pack<kSize>(parameter, 1, count));
    const Pack<T> gradients =
        format.widen(load_pack<kSize>(static_cast<const Stored*>(call.gradient) + start, 1, count));
    Pack<T> states[kMostStates] = {};
    TW_UNROLLED (s, kStates) states[s] = load_pack<kSize>(static_cast<const T*>(call.states[s]) + start, 1, count);
    TW_UNROLLED (i, kSize) {
      values.values[i] = updated<kRule>(constants, values.values[i], gradients.values[i], states[0].values[i],
                                        states[1].values[i], states[2].values[i]);
    }
    store_pack(format.round<Stored>(values), parameter, 1, count);
    TW_UNROLLED (s, kStates) store_pack(states[s], static_cast<T*>(call.states[s]) + start, 1, count);
  }

  Item single;
  const Item* items;  // in device memory, if there are several
  int64_t item_count;
};

template <class Kernel>
void launch_steps(CudaBackend& backend, ArrayRef<OptimizerStepCall> calls) {
  using T = typename Kernel::T;
  std::vector<typename Kernel::Item> items;
  int64_t blocks = 0;
  for (const OptimizerStepCall& call : calls) {
    blocks += ceil_div(call.numel, Kernel::kThreads * Kernel::kSize);
    items.push_back({call, call.stored_constants == nullptr ? call.constants_as<T>() : StepConstants<T>{}, blocks});
  }
  const size_t bytes = items.size() * sizeof items[0];
  const std::shared_ptr<void> table = items.size() > 1 ? allocate_shared(backend, bytes) : nullptr;
  if (table != nullptr) backend.copy_from_host(table.get(), items.data(), bytes);
  launch_blocks(StreamGuard(backend),
                Kernel{items[0], static_cast<const typename Kernel::Item*>(table.get()), std::ssize(items)}, blocks);
}

}  // namespace

void CudaBackend::run_together(ArrayRef<OptimizerStepCall> calls) {
  visit_rule(calls[0].rule, [&](auto rule) {
    constexpr StepRule kRule = decltype(rule)::value;
    dispatch_stored<AllFloats>(calls[0].dtype,
                               [&]<class Stored>(Stored) { launch_steps<OptimizerStep<kRule, Stored>>(*this, calls); });
  });
}

void CudaBackend::run(const OptimizerStepCall& call) { run_together(call); }

}  // namespace tapewatch::detail::gpu
