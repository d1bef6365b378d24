// Elementwise formulas: their arguments, and the kernels for integers.
#include "cuda/elementwise/elementwise.cuh"

namespace tapewatch::detail::gpu {
namespace {

ElementwiseLauncher launcher_for(ElementwiseKernel kernel, ScalarType dtype) {
  switch (dtype) {
    case kFloat32: return float32_launcher(kernel);
    case kFloat64: return float64_launcher(kernel);
    case kInt64: return find_launcher<int64_t>(kernel, functors::All{});
    case kInt32: return find_launcher<int32_t>(kernel, functors::All{});
    default: return find_launcher<uint8_t>(kernel, functors::All{});
  }
}

}  // namespace

void CudaBackend::map(const ElementwiseCall& call) {
  static constexpr int64_t kStaysPut[kMaxRank] = {};
  const int64_t* strides[1 + kMaxElementwiseInputs] = {call.layout != nullptr ? call.layout->out_strides : nullptr};
  for (int i = 0; i < kMaxElementwiseInputs; ++i) {
    const bool is_array = i < call.kernel.arity && !contains(call.numbers, i);
    strides[1 + i] = !is_array ? kStaysPut : call.layout != nullptr ? call.layout->input_strides[i] : nullptr;
  }
  const IntArrayRef sizes = call.layout != nullptr ? call.layout->sizes : IntArrayRef(&call.numel, 1);
  ElementwiseArguments arguments{{sizes, strides, static_cast<int>(16 / size_of(call.dtype))}, call.out, {}, {}};
  for (int i = 0; i < call.kernel.arity; ++i) {
    if (contains(call.numbers, i)) {
      std::memcpy(&arguments.numbers[i], call.inputs[i], size_of(call.dtype));
    } else {
      arguments.inputs[i] = call.inputs[i];
    }
  }
  launcher_for(call.kernel, call.dtype)(StreamGuard(*this), arguments);
}

}  // namespace tapewatch::detail::gpu
