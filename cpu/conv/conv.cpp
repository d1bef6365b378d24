// Chooses the algorithm for a convolution, and rewrites the input gradient as forward convolutions.
#include <numeric>
#include <utility>

#include "cpu/conv/passes.h"
#include "cpu/cpu_backend.h"
#include "cpu/narrow/tile.h"

namespace tapewatch::detail::cpu {
namespace {

// With fewer channels or weights than these, vectors would be mostly empty, or the transposes would not pay.
constexpr int64_t kMinImplicitGemmChannels = 32, kMinForWeightGradient = 24;
constexpr int64_t kMinGemmWeights = 64;  // for a pointwise weight gradient

template <class T>
using ConvAlgorithm = void (*)(const ConvJob<T>&);

template <class T>
ConvJob<T> forward_job(const ConvArrays<T>& arrays, const T* bias) {
  const ConvShape& shape = arrays.shape;
  const int64_t weights_per_group = arrays.group_out * arrays.w.strides[0];
  return {arrays.axes, shape.batch,       shape.groups, arrays.group_in,          arrays.group_out, arrays.x, arrays.y,
          arrays.w,    weights_per_group, bias,         arrays.is_worth_threads()};
}

int64_t tap_period(const ConvAxis& axis) { return axis.stride / std::gcd(axis.stride, axis.dilation); }

// Narrows one axis of the job to one stride phase of the input gradient. All inputs of a phase are read by the same
// taps: `tap`, and every tap_period-th after it. Their gradient is a stride-1 convolution with those taps reversed.
template <class T>
void narrow_to_phase(ConvJob<T>& job, int axis_index, int64_t tap) {
  const ConvAxis axis = job.axes[axis_index];
  const int64_t period = tap_period(axis), taps = ceil_div(axis.kernel - tap, period),
                last_tap = tap + (taps - 1) * period;
  const int64_t reach = last_tap * axis.dilation - axis.padding;
  const int64_t first = reach % axis.stride + (reach % axis.stride < 0 ? axis.stride : 0);
  job.axes[axis_index] = {.in = axis.out,
                          .out = first < axis.in ? ceil_div(axis.in - first, axis.stride) : 0,
                          .kernel = taps,
                          .stride = 1,
                          .padding = (reach - first) / axis.stride,
                          .dilation = taps > 1 ? axis.dilation / (axis.stride / period) : 1};
  const int dim = 2 + axis_index;
  if (job.axes[axis_index].out == 0) return;
  job.out.data += first * job.out.strides[dim];
  if (job.axes[axis_index].out > 1) job.out.strides[dim] *= axis.stride;
  job.weights.data += last_tap * job.weights.strides[dim];
  if (taps > 1) job.weights.strides[dim] *= -period;
}

template <class T>
void run_phases(const ConvJob<T>& job, int axis_index, ConvAlgorithm<T> algorithm) {
  if (axis_index == 3) return algorithm(job);
  const ConvAxis& axis = job.axes[axis_index];
  for (int64_t tap = 0; tap < std::min(axis.kernel, tap_period(axis)); ++tap) {
    ConvJob<T> phase = job;
    narrow_to_phase(phase, axis_index, tap);
    if (phase.axes[axis_index].out > 0) run_phases(phase, axis_index + 1, algorithm);
  }
}

template <class T>
ConvJob<T> with_roles_swapped(ConvJob<T> job) {
  std::swap(job.in, job.out);
  std::swap(job.group_in, job.group_out);
  std::swap(job.weights.strides[0], job.weights.strides[1]);
  return job;
}

template <class T>
void conv_backward_input(const ConvArrays<T>& arrays, ConvAlgorithm<T> algorithm) {
  const auto skips_elements = [](const ConvAxis& axis) {
    return std::min(axis.kernel, tap_period(axis)) < axis.stride;
  };
  if (std::ranges::any_of(arrays.axes, skips_elements))
    std::fill_n(arrays.x.data, arrays.shape.batch * arrays.x.strides[0], T{0});
  run_phases(with_roles_swapped(forward_job<T>(arrays, nullptr)), 0, algorithm);
}

// Returns false if another algorithm must run.
bool try_winograd(const ConvArrays<float>& arrays, ConvPass pass, const float* bias) {
  ConvJob<float> job = forward_job(arrays, pass == ConvPass::Forward ? bias : nullptr);
  if (pass == ConvPass::InputGradient) {
    if (std::ranges::any_of(arrays.axes, [](const ConvAxis& axis) { return axis.stride > 1; })) return false;
    job = with_roles_swapped(job);
    for (int axis = 0; axis < 3; ++axis) narrow_to_phase(job, axis, 0);
  }
  if (!suits_winograd(job, pass)) return false;
  return pass == ConvPass::WeightGradient ? conv_backward_weight_winograd(arrays, job) : conv_winograd(job);
}

template <class T>
const char* run_conv(CpuBackend& backend, const ConvCall& call) {
  const ConvArrays<T> arrays(call);
  const auto* bias = static_cast<const T*>(call.bias);
  if (has_depthwise_kernel(call.shape)) {
    conv_depthwise(arrays, call.pass, bias);
    return "depthwise";
  }
  if constexpr (std::is_same_v<T, float>) {
    if (try_winograd(arrays, call.pass, bias)) return "winograd";
  }
  if (std::ranges::all_of(arrays.axes, is_pointwise) &&
      (call.pass != ConvPass::WeightGradient || arrays.group_in * arrays.group_out >= kMinGemmWeights)) {
    conv_pointwise(arrays, call.pass, bias);
    return "product";
  }
  if (suits_im2col(call.shape)) {
    conv_im2col(backend, call);
    return "im2col";
  }
  const bool uses_implicit_gemm =
      (call.pass == ConvPass::InputGradient ? arrays.group_in : arrays.group_out) >=
      (call.pass == ConvPass::WeightGradient ? kMinForWeightGradient : kMinImplicitGemmChannels);
  const ConvAlgorithm<T> algorithm = uses_implicit_gemm ? conv_implicit_gemm<T> : conv_direct<T>;
  if (call.pass == ConvPass::Forward) algorithm(forward_job(arrays, bias));
  if (call.pass == ConvPass::InputGradient) conv_backward_input(arrays, algorithm);
  if (call.pass == ConvPass::WeightGradient)
    uses_implicit_gemm ? conv_backward_weight_implicit_gemm(arrays) : conv_backward_weight_direct(arrays);
  return uses_implicit_gemm ? "packed" : "direct";
}

}  // namespace

const char* CpuBackend::run(const ConvCall& call) {
  if (is_narrow(call.dtype)) return run_in_tiles(*this, call);
  return dispatch<Floats>(call.dtype, [&]<class T>(T) { return run_conv<T>(*this, call); });
}

}  // namespace tapewatch::detail::cpu
