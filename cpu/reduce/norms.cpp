// Softmax and the norms.
#include "core/backend/fused_calls.h"
#include "cpu/cpu_backend.h"
#include "cpu/reduce/lane_groups.h"

namespace tapewatch::detail::cpu {
namespace {

// As far as their count and size go.
AxisShape lines_in(NormShape shape) {
  if (!shape.across_batch) return {shape.batch * shape.groups, shape.channels * shape.length, 1};
  return shape.length == 1 ? AxisShape{1, shape.batch, shape.groups}
                           : AxisShape{shape.groups, shape.batch * shape.length, 1};
}

class CpuFusedLines final : public FusedLines {
 public:
  void softmax(const SoftmaxCall& call) override {
    visit_floating(call.dtype, [&]<class T>(T) {
      run_lane_groups<T>(kernels().norms->of<T>().softmax, call, {call.outer, call.extent, call.inner}, kPasses);
    });
  }
  void normalise(const NormCall& call) override {
    visit_floating(call.dtype, [&]<class T>(T) {
      run_lane_groups<T>(kernels().norms->of<T>().normalise, call, lines_in(call.shape), kPasses);
    });
  }
  void norm_backward(const NormBackwardCall& call) override {
    visit_floating(call.dtype, [&]<class T>(T) {
      run_lane_groups<T>(kernels().norms->of<T>().norm_backward, call, lines_in(call.shape), kPasses);
    });
  }

 private:
  static constexpr int64_t kPasses = 2;
};

}  // namespace

FusedLines* CpuBackend::fused_lines() {
  static constinit CpuFusedLines kernels;
  return &kernels;
}

}  // namespace tapewatch::detail::cpu
