// launch() is the only way from an op to a kernel, so it is where calls are counted and recorded. See Note [Calls].
#pragma once

#include <variant>

#include "core/backend/backend.h"
#include "core/frame.h"

namespace tapewatch::detail {

using Call =
    std::variant<ElementwiseCall, ConvertCall, ArangeCall, RandomCall, OptimizerStepCall, SumCall, ArgReduceCall,
                 ProdCall, CumsumCall, SortCall, SoftmaxCall, NormCall, NormBackwardCall, GatherCall, ScatterCall,
                 IndexOffsetsCall, RavelIndexCall, NonzeroCall, GemmCall, SolveCall, CholeskyCall, ConvCall,
                 MaxPoolIndicesCall, CooToCsrCall, SpmmCall, SddmmCall, RasterizeCall, CompositeCall,
                 CompositeBackwardCall, RecurrenceCall, AttentionCall, FactoriseCall, ResampleCall, GridSampleCall>;

// Sees this thread's calls while thread_state.recorder points to it.
class Recorder {
 public:
  // Called before the kernel runs. To replay the call later, keep a reference to the storage of each of its buffers.
  virtual void on_call(Backend& backend, const Call& call) = 0;
  // The host has used a tensor's values, or copied them between devices. The calls alone no longer repeat the work.
  virtual void on_host_access() = 0;

 protected:
  ~Recorder() = default;
};

inline void note_host_access() {
  ++thread_state.host_accesses;
  if (thread_state.recorder != nullptr) [[unlikely]]
    thread_state.recorder->on_host_access();
}

// Records the call, and counts its work. It is not inlined, since most programs have neither a recorder nor a timer.
template <class C>
[[gnu::noinline, gnu::flatten]] void observe_call(Backend& backend, const C& call) {
  if (thread_state.recorder != nullptr) [[unlikely]]
    thread_state.recorder->on_call(backend, Call(std::in_place_type<C>, call));
  const Cost cost = call.cost();
  count_work(cost.flops, cost.bytes);
}
// Nearly every file launches this call, and need not compile the variant for it.
extern template void observe_call(Backend& backend, const ElementwiseCall& call);

// For a GemmCall or a ConvCall, it returns the name of the algorithm that ran.
template <class C>
auto launch(Backend& backend, const C& call) {
  if (thread_state.recorder != nullptr || thread_state.watcher != nullptr) [[unlikely]]
    observe_call(backend, call);
  return backend.run(call);
}

}  // namespace tapewatch::detail
