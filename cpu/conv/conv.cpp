// Chooses the algorithm for a convolution, and puts the forward pass and the input gradient as correlations.
#include <numeric>
#include <utility>

#include "cpu/conv/passes.h"
#include "cpu/cpu_backend.h"

namespace tapewatch::detail::cpu {
namespace {

// Below these, the vectors across channels would be mostly empty, or not pay for the transposes.
constexpr int64_t kFewestForPacking = 32;
constexpr int64_t kFewestWeightsForProduct = 64;  // of a weight gradient

template <class T>
using Correlate = void (*)(const Correlation<T>&);

template <class T>
void conv_forward(const ConvArrays<T>& arrays, const T* bias, Correlate<T> correlate) {
  const Correlation<T> job{arrays.axes,
                           arrays.shape.batch,
                           arrays.shape.groups,
                           arrays.group_in,
                           arrays.group_out,
                           arrays.x,
                           arrays.y,
                           arrays.w,
                           arrays.group_out * arrays.w.strides[0],
                           bias,
                           arrays.is_worth_threads()};
  correlate(job);
}

int64_t tap_period(const ConvAxis& axis) { return axis.stride / std::gcd(axis.stride, axis.dilation); }

// Every stride-th element of the input is read by the same taps: `tap` and every tap_period-th after it. Its gradient
// is a correlation of stride 1 with those taps in reverse. This narrows one axis of the job down to that.
template <class T>
void take_phase(Correlation<T>& job, int axis_index, int64_t tap) {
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
void run_phases(const Correlation<T>& job, int axis_index, Correlate<T> correlate) {
  if (axis_index == 3) return correlate(job);
  const ConvAxis& axis = job.axes[axis_index];
  for (int64_t tap = 0; tap < std::min(axis.kernel, tap_period(axis)); ++tap) {
    Correlation<T> phase = job;
    take_phase(phase, axis_index, tap);
    if (phase.axes[axis_index].out > 0) run_phases(phase, axis_index + 1, correlate);
  }
}

template <class T>
void conv_input_gradient(const ConvArrays<T>& arrays, Correlate<T> correlate) {
  const auto skips_elements = [](const ConvAxis& axis) {
    return std::min(axis.kernel, tap_period(axis)) < axis.stride;
  };
  if (std::ranges::any_of(arrays.axes, skips_elements))
    std::fill_n(arrays.x.data, arrays.shape.batch * arrays.x.strides[0], T{0});
  Correlation<T> job{arrays.axes,
                     arrays.shape.batch,
                     arrays.shape.groups,
                     arrays.group_out,
                     arrays.group_in,
                     arrays.y,
                     arrays.x,
                     arrays.w,
                     arrays.group_out * arrays.w.strides[0],
                     nullptr,
                     arrays.is_worth_threads()};
  std::swap(job.weights.strides[0], job.weights.strides[1]);
  run_phases(job, 0, correlate);
}

template <class T>
const char* convolve_as(const ConvCall& call) {
  const ConvArrays<T> arrays(call);
  const auto* bias = static_cast<const T*>(call.bias);
  if (has_depthwise_kernel(call.shape)) {
    convolve_depthwise(arrays, call.pass, bias);
    return "depthwise";
  }
  if (std::ranges::all_of(arrays.axes, is_pointwise) &&
      (call.pass != ConvPass::WeightGradient || arrays.group_in * arrays.group_out >= kFewestWeightsForProduct)) {
    convolve_pointwise(arrays, call.pass, bias);
    return "product";
  }
  const bool packs = (call.pass == ConvPass::InputGradient ? arrays.group_in : arrays.group_out) >= kFewestForPacking;
  const Correlate<T> correlate = packs ? conv_implicit_gemm<T> : conv_direct<T>;
  if (call.pass == ConvPass::Forward) conv_forward(arrays, bias, correlate);
  if (call.pass == ConvPass::InputGradient) conv_input_gradient(arrays, correlate);
  if (call.pass == ConvPass::WeightGradient)
    packs ? conv_backward_weight_implicit_gemm(arrays) : conv_backward_weight_direct(arrays);
  return packs ? "packed" : "direct";
}

}  // namespace

const char* CpuBackend::run(const ConvCall& call) {
  return dispatch<Floats>(call.dtype, [&]<class T>(T) { return convolve_as<T>(call); });
}

}  // namespace tapewatch::detail::cpu
