// Adds the partial weight gradients of split-K.
#include "cpu/conv/split_k.h"

#include <cmath>

#include "cpu/runtime/instruction_sets.h"

namespace tapewatch::detail::cpu {
namespace {

// Computes one weight's gradient as a plain sum.
template <class T>
T exact_weight_gradient(const ConvArrays<T>& arrays, int64_t out, int64_t in, std::array<int64_t, 3> tap) {
  const auto source = [&](int axis, int64_t position) {
    const ConvAxis& along = arrays.axes[axis];
    const int64_t index = position * along.stride + tap[axis] * along.dilation - along.padding;
    return index < along.in ? index : -1;
  };
  const int64_t channel = out / arrays.group_out * arrays.group_in + in, height = arrays.axes[1].out,
                depth = arrays.axes[0].out;
  double total = 0;
  for (int64_t row = 0; row < arrays.shape.batch * depth * height && !std::isnan(total); ++row) {
    const int64_t item = row / height / depth, d = row / height % depth, h = row % height;
    if (source(0, d) < 0 || source(1, h) < 0) continue;
    const T* x = arrays.x.at(item, channel, source(0, d), source(1, h));
    const T* y = arrays.y.at(item, out, d, h);
    for (int64_t w = 0; w < arrays.axes[2].out; ++w) {
      if (source(2, w) >= 0) total += static_cast<double>(x[source(2, w)]) * y[w];
    }
  }
  return static_cast<T>(total);
}

}  // namespace

template <class T>
void SplitK<T>::reduce() const {
  if (splits_ == 1) return;
  constexpr int64_t kChunk = 1024;
  const auto add_to_sums = kernels().floats->of<T>().add_to_sums;
  parallel_for(ceil_div(weights_, kChunk), splits_ * weights_ > 8 * kParallelElements, [&](int64_t chunk) {
    const int64_t first = chunk * kChunk, length = std::min(kChunk, weights_ - first);
    double totals[kChunk] = {};
    for (int64_t split = 0; split < splits_; ++split) add_to_sums(totals, partial(split) + first, length);
    std::copy_n(totals, length, arrays_.w.data + first);
  });
}

template <class T>
void SplitK<T>::repair_nans() const {
  const auto sum = kernels().floats->of<T>().sum;
  if (!std::isnan(sum(arrays_.w.data, arrays_.shape.out_channels * arrays_.w.strides[0]))) return;
  if (std::isfinite(sum(arrays_.x.data, arrays_.shape.batch * arrays_.x.strides[0]))) return;
  parallel_for(arrays_.shape.out_channels, arrays_.is_worth_threads(), [&](int64_t out) {
    for_each_tap(arrays_.axes, {0, arrays_.group_in}, [&](int64_t in, int64_t d, int64_t h, int64_t w) {
      T& weight = *arrays_.w.at(out, in, d, h, w);
      if (std::isnan(weight)) weight = exact_weight_gradient(arrays_, out, in, {d, h, w});
    });
  });
}

template class SplitK<float>;
template class SplitK<double>;

}  // namespace tapewatch::detail::cpu
