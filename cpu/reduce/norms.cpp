// Softmax and the norms.
#include "core/backend/reduce_calls.h"
#include "cpu/cpu_backend.h"
#include "cpu/reduce/lane_groups.h"

namespace tapewatch::detail::cpu {
namespace {

// An AxisShape with the same number and size of lane groups as the norm.
AxisShape axis_shape(NormShape shape) {
  if (!shape.across_batch) return {shape.batch * shape.groups, shape.channels * shape.length, 1};
  return shape.length == 1 ? AxisShape{1, shape.batch, shape.groups}
                           : AxisShape{shape.groups, shape.batch * shape.length, 1};
}

constexpr int64_t kNormPasses = 2;

}  // namespace

void CpuBackend::run(const SoftmaxCall& call) {
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    run_lane_groups<T>(kernels().norms->of<T>().softmax, call, call.shape, kNormPasses);
  });
}

void CpuBackend::run(const NormCall& call) {
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    run_lane_groups<T>(kernels().norms->of<T>().norm, call, axis_shape(call.shape), kNormPasses);
  });
}

void CpuBackend::run(const NormBackwardCall& call) {
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    run_lane_groups<T>(kernels().norms->of<T>().norm_backward, call, axis_shape(call.shape), kNormPasses);
  });
}

}  // namespace tapewatch::detail::cpu
