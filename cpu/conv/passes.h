// The types that the convolution algorithms have in common, and their entry points.
#pragma once

#include "cpu/conv/halo_buffer.h"

namespace tapewatch::detail::cpu {

class CpuBackend;

// The three arrays of a ConvCall. The weights are [out_channels, in_channels / groups, KD, KH, KW].
template <class T>
struct ConvArrays {
  explicit ConvArrays(const ConvCall& call)
      : shape(call.shape),
        axes{shape.axes[0], shape.axes[1], shape.axes[2]},
        group_in(shape.in_channels / shape.groups),
        group_out(shape.out_channels / shape.groups),
        x(View5d<T>::contiguous(call.x, shape.in_channels, axes[0].in, axes[1].in, axes[2].in)),
        w(View5d<T>::contiguous(call.w, group_in, axes[0].kernel, axes[1].kernel, axes[2].kernel)),
        y(View5d<T>::contiguous(call.y, shape.out_channels, axes[0].out, axes[1].out, axes[2].out)) {}

  bool is_worth_threads() const {
    return 2 * static_cast<double>(shape.batch * y.strides[0]) * static_cast<double>(w.strides[0]) >= kParallelFlops;
  }

  const ConvShape& shape;
  Axes axes;
  int64_t group_in, group_out;
  View5d<T> x, w, y;
};

// Calls `visit(channel, d, h, w)` for the taps of a filter, in the order of HaloBuffer.
template <class Visitor>
void for_each_tap(const Axes& axes, Range channels, const Visitor& visit) {
  for (int64_t d = 0; d < axes[0].kernel; ++d) {
    for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
      for (int64_t h = 0; h < axes[1].kernel; ++h) {
        for (int64_t w = 0; w < axes[2].kernel; ++w) visit(channel, d, h, w);
      }
    }
  }
}

inline bool is_pointwise(const ConvAxis& axis) { return axis.kernel == 1 && axis.padding == 0 && axis.in == axis.out; }

// A forward convolution: either the forward pass, or one stride phase of the input gradient.
template <class T>
struct ConvJob {
  Axes axes;
  int64_t batch, groups, group_in, group_out;
  View5d<T> in, out;
  View5d<T> weights;  // of the first group: [group_out, group_in, KD, KH, KW]
  int64_t weights_per_group;
  const T* bias;
  bool is_worth_threads;
};

template <class T>
void conv_direct(const ConvJob<T>& job);
template <class T>
void conv_backward_weight_direct(const ConvArrays<T>& arrays);

template <class T>
void conv_implicit_gemm(const ConvJob<T>& job);
template <class T>
void conv_backward_weight_implicit_gemm(const ConvArrays<T>& arrays);

inline constexpr int64_t kImplicitPanelBytes = 20 << 10;

// Runs the indirect microkernel over any number of rows and any depth. Each panel prefetches the next, but nothing past
// `end`: that may be an unmapped page, where a prefetch takes many times as long as the arithmetic.
template <class T>
void indirect_gemm(const FloatKernels<T>& floats, const IndirectMicrokernel<T>& whole, int64_t rows, const T* end);

// Whether Winograd's method applies and is faster. Its passes return false if they leave the values to another.
bool suits_winograd(const ConvJob<float>& job, ConvPass pass);
bool conv_winograd(const ConvJob<float>& job);
bool conv_backward_weight_winograd(const ConvArrays<float>& arrays, const ConvJob<float>& job);

bool suits_im2col(const ConvShape& shape);
void conv_im2col(CpuBackend& backend, const ConvCall& call);

bool has_depthwise_kernel(const ConvShape& shape);
template <class T>
void conv_depthwise(const ConvArrays<T>& arrays, ConvPass pass, const T* bias);

// Special cases of conv_depthwise, for small planes and for 3x3x3 filters. Each returns false for other shapes.
template <class T>
bool depthwise_interleaved(const ConvArrays<T>& arrays, ConvPass pass, const T* bias);
template <class T>
bool depthwise_3x3x3(const ConvArrays<T>& arrays, ConvPass pass, const T* bias);

// A 1x1x1 filter with no stride or padding, as a GEMM.
template <class T>
void conv_pointwise(const ConvArrays<T>& arrays, ConvPass pass, const T* bias);

}  // namespace tapewatch::detail::cpu
