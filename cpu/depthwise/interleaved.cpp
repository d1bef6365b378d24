// Depthwise convolution of small planes, whose rows would leave SIMD lanes idle. Volumes (one channel of one sample)
// are transposed so that each lane has its own. Padding and strides then only decide which taps an output position
// uses, so the positions are grouped by their taps.
#include <optional>
#include <utility>

#include "cpu/conv/passes.h"
#include "cpu/runtime/instruction_sets.h"

namespace tapewatch::detail::cpu {
namespace {

using host_cache::Scratch;

constexpr int64_t kMaxInterleavedPositions = 12 << 10;  // of x and y together, so that the buffers stay in the L2 cache
constexpr int64_t kMaxInterleavedTaps = 343;
constexpr int64_t kSmallPlane = 512, kSmallVolume = 1024;

// Output positions that use the same taps. A tap's offset is relative to the position's `input`.
struct AxisGroup {
  pool::Vector<InterleavedPosition> positions;
  pool::Vector<PlaneTap> taps;
};

pool::Vector<AxisGroup> groups_along(const ConvAxis& axis, bool transposed) {
  const auto is_same = [](const PlaneTap& a, const PlaneTap& b) {
    return a.offset == b.offset && a.weight == b.weight;
  };
  pool::Vector<AxisGroup> groups;
  pool::Vector<PlaneTap> taps;
  for (int64_t position = 0; position < (transposed ? axis.in : axis.out); ++position) {
    std::optional<int64_t> first;
    taps.clear();
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      const int64_t reach = tap * axis.dilation - axis.padding;
      if (transposed && (position - reach) % axis.stride != 0) continue;
      const int64_t source = transposed ? (position - reach) / axis.stride : position * axis.stride + reach;
      if (source < 0 || source >= (transposed ? axis.out : axis.in)) continue;
      first = first.value_or(source);
      taps.push_back({source - *first, tap});
    }
    auto group =
        std::ranges::find_if(groups, [&](const AxisGroup& old) { return std::ranges::equal(old.taps, taps, is_same); });
    if (group == groups.end()) group = groups.insert(group, {{}, taps});
    group->positions.push_back({static_cast<int32_t>(first.value_or(0)), static_cast<int32_t>(position)});
  }
  return groups;
}

class InterleavedPlan {
 public:
  InterleavedPlan(const Axes& axes, bool transposed, int lanes) {
    // The groups of the volume are the Cartesian product of the groups along each axis.
    storage_ = {{{{0, 0}}, {{0, 0}}}};
    for (const ConvAxis& axis : axes) {
      const auto inputs = static_cast<int32_t>(transposed ? axis.out : axis.in),
                 outputs = static_cast<int32_t>(transposed ? axis.in : axis.out);
      const int scale = &axis == &axes.back() ? lanes : 1;
      const pool::Vector<AxisGroup> outers = std::exchange(storage_, {}), inners = groups_along(axis, transposed);
      for (const AxisGroup& outer : outers) {
        for (const AxisGroup& inner : inners) {
          AxisGroup& both = storage_.emplace_back();
          both.positions.reserve(outer.positions.size() * inner.positions.size());
          both.taps.reserve(outer.taps.size() * inner.taps.size());
          for (const InterleavedPosition& a : outer.positions) {
            for (const InterleavedPosition& b : inner.positions)
              both.positions.push_back({(a.input * inputs + b.input) * scale, (a.output * outputs + b.output) * scale});
          }
          for (const PlaneTap& a : outer.taps) {
            for (const PlaneTap& b : inner.taps)
              both.taps.push_back(
                  {(a.offset * inputs + b.offset) * scale, (a.weight * axis.kernel + b.weight) * scale});
          }
        }
      }
    }
    for (const AxisGroup& group : storage_)
      groups.push_back(
          {group.positions.data(), group.taps.data(), std::ssize(group.positions), std::ssize(group.taps)});
  }

  pool::Vector<TapGroup> groups;

 private:
  pool::Vector<AxisGroup> storage_;
};

template <class T>
class InterleavedPass {
 public:
  InterleavedPass(const ConvArrays<T>& arrays, ConvPass pass, const T* bias)
      : arrays_(arrays),
        input_(pass == ConvPass::InputGradient ? arrays.y : arrays.x),
        output_(pass == ConvPass::InputGradient ? arrays.x : arrays.y),
        bias_(pass == ConvPass::Forward ? bias : nullptr),
        is_weight_gradient_(pass == ConvPass::WeightGradient),
        plan_(arrays.axes, pass == ConvPass::InputGradient, lanes_),
        filters_((is_weight_gradient_ ? volumes_ : channels_ + lanes_) * taps_) {}

  void run() const {
    for (int64_t row = 0; row < channels_ + lanes_ && !is_weight_gradient_; ++row)
      std::copy_n(arrays_.w.at(row % channels_, 0), taps_, &filters_[row * taps_]);
    const int64_t vectors = ceil_div(volumes_, lanes_);
    parallel_ranges(vectors, lanes_ * (input_.strides[1] + output_.strides[1]),
                    [&](Range chunk) { run_vectors(chunk); });
    if (is_weight_gradient_) sum_partial_gradients();
  }

 private:
  void run_vectors(Range vectors) const {
    const int64_t input_size = input_.strides[1], output_size = output_.strides[1];
    const Scratch<T> buffer((input_size + output_size + taps_ + 1) * lanes_);
    T *const input = buffer.data(), *const output = input + input_size * lanes_,
             *const filter = output + output_size * lanes_, *const bias = filter + taps_ * lanes_;
    for (int64_t first = vectors.begin * lanes_; first < vectors.end * lanes_; first += lanes_) {
      const int64_t count = std::min<int64_t>(lanes_, volumes_ - first);
      if (count < lanes_) std::fill(input, bias, T{0});
      const auto load = [&](const T* array, int64_t length, T* to) {
        floats_.transpose(array, length, count, length, to, lanes_);
      };
      const auto store = [&](const T* from, int64_t length, T* array) {
        floats_.transpose(from, lanes_, length, count, array, length);
      };
      const auto next = [&](const View5d<T>& array) { return reinterpret_cast<uintptr_t>(array.at(0, first + count)); };
      const uintptr_t bytes = lanes_ * sizeof(T);
      InterleavedJob<T> job{plan_.groups.data(),
                            plan_.groups.data() + plan_.groups.size(),
                            input,
                            bias,
                            output,
                            filter,
                            {{next(input_), next(output_)}, {bytes * input_size / output_size, bytes}}};
      load(input_.at(0, first), input_size, input);
      if (is_weight_gradient_) {
        load(output_.at(0, first), output_size, output);
        std::fill(filter, bias, T{0});
        planes_.interleaved_backward_weight(job);
        store(filter, taps_, &filters_[first * taps_]);
      } else {
        load(&filters_[first % channels_ * taps_], taps_, filter);
        for (int lane = 0; lane < lanes_; ++lane) bias[lane] = bias_ != nullptr ? bias_[(first + lane) % channels_] : 0;
        planes_.interleaved_forward(job);
        store(output, output_size, output_.at(0, first));
      }
    }
  }

  void sum_partial_gradients() const {
    parallel_ranges(channels_ * taps_, arrays_.shape.batch, [&](Range chunk) {
      const Scratch<double> totals(chunk.size());
      std::fill_n(totals.data(), chunk.size(), 0.0);
      for (int64_t item = 0; item < arrays_.shape.batch; ++item)
        floats_.add_to_sums(totals.data(), &filters_[item * channels_ * taps_ + chunk.begin], chunk.size());
      std::transform(totals.data(), totals.data() + chunk.size(), arrays_.w.data + chunk.begin,
                     [](double total) { return static_cast<T>(total); });
    });
  }

  const FloatKernels<T>& floats_ = kernels().floats->of<T>();
  const PlaneKernels<T>& planes_ = kernels().planes->of<T>();
  const ConvArrays<T>& arrays_;
  int lanes_ = floats_.lanes;
  int64_t channels_ = arrays_.shape.in_channels, volumes_ = arrays_.shape.batch * channels_,
          taps_ = arrays_.w.strides[0];
  View5d<T> input_, output_;
  const T* bias_;
  bool is_weight_gradient_;
  InterleavedPlan plan_;
  // For the weight gradient, each volume's partial gradient. Otherwise the filters, followed by the first ones again,
  // so that a vector of volumes can wrap around to the next sample.
  Scratch<T> filters_;
};

}  // namespace

template <class T>
bool depthwise_interleaved(const ConvArrays<T>& arrays, ConvPass pass, const T* bias) {
  const int64_t x_positions = arrays.x.strides[1], y_positions = arrays.y.strides[1], taps = arrays.w.strides[0];
  if (arrays.x.strides[2] > kSmallPlane && x_positions > kSmallVolume) return false;
  if (arrays.group_out > 1 || x_positions == 0 || x_positions + y_positions > kMaxInterleavedPositions ||
      taps > std::min(kMaxInterleavedTaps, 4 * x_positions) ||
      arrays.shape.batch * arrays.shape.in_channels < 2 * kernels().floats->of<T>().lanes)
    return false;
  InterleavedPass<T>(arrays, pass, bias).run();
  return true;
}

template bool depthwise_interleaved(const ConvArrays<float>&, ConvPass, const float*);
template bool depthwise_interleaved(const ConvArrays<double>&, ConvPass, const double*);

}  // namespace tapewatch::detail::cpu
