// Depthwise filters of 3x3x3, cut into jobs for cpu/depthwise/kernels_3x3x3.h.
#include "cpu/conv/passes.h"
#include "cpu/runtime/instruction_sets.h"

namespace tapewatch::detail::cpu {
namespace {

constexpr int64_t kWantedTasks = 32;
constexpr int64_t kStepsInAJob = 1 << 11;  // which also keeps the sums in float32 short

bool suits(const ConvShape& shape, int64_t lanes) {
  const auto& [depth, height, width] = shape.axes;
  const auto is_usual = [](const ConvAxis& axis) {
    return axis.kernel == 3 && axis.padding == 1 && axis.dilation == 1;
  };
  const int64_t across = ceil_div(width.out, lanes);
  return std::ranges::all_of(shape.axes, is_usual) && depth.stride == 1 && height.stride == width.stride &&
         width.stride <= 2 && shape.out_channels == shape.in_channels && depth.in >= 3 && height.in > 0 &&
         depth.in * across <= 4 * kStepsInAJob && 5 * width.out >= 2 * across * lanes;
}

}  // namespace

template <class T>
bool depthwise_3x3x3(const ConvArrays<T>& arrays, ConvPass pass, const T* bias) {
  const ConvAxis &depth = arrays.axes[0], &height = arrays.axes[1], &width = arrays.axes[2];
  const int64_t lanes = kernels().floats->of<T>().lanes;
  // Planes that are this far apart collide in the cache, between those that are read and those that are written.
  constexpr int64_t kCollidingBytes = 8 << 10;
  if (pass != ConvPass::WeightGradient && arrays.y.strides[2] * sizeof(T) % kCollidingBytes == 0) return false;
  if (!suits(arrays.shape, lanes)) return false;
  const auto kernel = kernels().planes->of<T>().cubes[static_cast<int>(pass)][width.stride - 1];
  if (kernel == nullptr) return false;

  const int64_t channels = arrays.shape.in_channels;
  const int64_t cuts = std::min(height.out, ceil_div(depth.in * height.out * ceil_div(width.out, lanes), kStepsInAJob));
  const int64_t jobs = arrays.shape.batch * channels * cuts, tasks = std::min(jobs, kWantedTasks);
  const bool has_totals = pass == ConvPass::WeightGradient;
  const host_cache::Scratch<double> totals(has_totals ? jobs * kCubeTaps : 1);
  parallel_for(tasks, arrays.is_worth_threads(), [&](int64_t task) {
    const Range mine = partition(jobs, tasks, task);
    for (int64_t job = mine.begin; job < mine.end; ++job) {
      const int64_t volume = job / cuts, channel = volume % channels;
      const Range rows = partition(height.out, cuts, job % cuts);
      kernel({arrays.x.at(0, volume), arrays.y.at(0, volume), depth.in, height.in, width.in, rows.begin, rows.end,
              arrays.w.at(channel, 0), bias != nullptr && pass == ConvPass::Forward ? bias[channel] : 0,
              has_totals ? &totals[job * kCubeTaps] : nullptr});
    }
  });
  for (int64_t channel = 0; channel < channels && has_totals; ++channel) {
    std::array<double, kCubeTaps> sums{};
    for (int64_t i = 0; i < arrays.shape.batch * cuts; ++i) {
      const double* terms = &totals[((i / cuts * channels + channel) * cuts + i % cuts) * kCubeTaps];
      for (int tap = 0; tap < kCubeTaps; ++tap) sums[tap] += terms[tap];
    }
    std::ranges::transform(sums, arrays.w.at(channel, 0), [](double sum) { return static_cast<T>(sum); });
  }
  return true;
}

template bool depthwise_3x3x3(const ConvArrays<float>&, ConvPass, const float*);
template bool depthwise_3x3x3(const ConvArrays<double>&, ConvPass, const double*);

}  // namespace tapewatch::detail::cpu
