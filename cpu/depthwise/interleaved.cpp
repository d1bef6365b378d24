// Depthwise convolution of small planes, whose rows would leave lanes idle. Whole volumes are transposed so that each
// lane has one. Padding and strides then only decide which taps a place of the result meets, so the places are grouped
// by their taps.
#include <optional>
#include <utility>

#include "cpu/conv/passes.h"
#include "cpu/runtime/instruction_sets.h"

namespace tapewatch::detail::cpu {
namespace {

using host_cache::Scratch;

constexpr int64_t kMostPlaces = 12 << 10;  // of x and y together, so that the buffers stay in the second-level cache
constexpr int64_t kMostTaps = 343;
constexpr int64_t kSmallPlane = 512, kSmallVolume = 1024;

// Places along one axis of the result that meet the same taps. Offsets are counted from a place's `read`.
struct AxisGroup {
  pool::Vector<LanePlace> places;
  pool::Vector<PlaneTap> taps;
};

pool::Vector<AxisGroup> groups_along(const ConvAxis& axis, bool reads_y) {
  const auto is_same = [](const PlaneTap& a, const PlaneTap& b) {
    return a.offset == b.offset && a.weight == b.weight;
  };
  pool::Vector<AxisGroup> groups;
  pool::Vector<PlaneTap> taps;
  for (int64_t place = 0; place < (reads_y ? axis.in : axis.out); ++place) {
    std::optional<int64_t> first;
    taps.clear();
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      const int64_t reach = tap * axis.dilation - axis.padding;
      if (reads_y && (place - reach) % axis.stride != 0) continue;
      const int64_t met = reads_y ? (place - reach) / axis.stride : place * axis.stride + reach;
      if (met < 0 || met >= (reads_y ? axis.out : axis.in)) continue;
      first = first.value_or(met);
      taps.push_back({met - *first, tap});
    }
    auto group =
        std::ranges::find_if(groups, [&](const AxisGroup& old) { return std::ranges::equal(old.taps, taps, is_same); });
    if (group == groups.end()) group = groups.insert(group, {{}, taps});
    group->places.push_back({static_cast<int32_t>(first.value_or(0)), static_cast<int32_t>(place)});
  }
  return groups;
}

class LanePlan {
 public:
  LanePlan(const Axes& axes, bool reads_y, int lanes) {
    // Each axis in turn multiplies the groups of those before it.
    parts_ = {{{{0, 0}}, {{0, 0}}}};
    for (const ConvAxis& axis : axes) {
      const auto read = static_cast<int32_t>(reads_y ? axis.out : axis.in),
                 result = static_cast<int32_t>(reads_y ? axis.in : axis.out);
      const int scale = &axis == &axes.back() ? lanes : 1;
      const pool::Vector<AxisGroup> outers = std::exchange(parts_, {}), inners = groups_along(axis, reads_y);
      for (const AxisGroup& outer : outers) {
        for (const AxisGroup& inner : inners) {
          AxisGroup& both = parts_.emplace_back();
          both.places.reserve(outer.places.size() * inner.places.size());
          both.taps.reserve(outer.taps.size() * inner.taps.size());
          for (const LanePlace& a : outer.places) {
            for (const LanePlace& b : inner.places)
              both.places.push_back({(a.read * read + b.read) * scale, (a.result * result + b.result) * scale});
          }
          for (const PlaneTap& a : outer.taps) {
            for (const PlaneTap& b : inner.taps)
              both.taps.push_back({(a.offset * read + b.offset) * scale, (a.weight * axis.kernel + b.weight) * scale});
          }
        }
      }
    }
    for (const AxisGroup& part : parts_)
      groups.push_back({part.places.data(), part.taps.data(), std::ssize(part.places), std::ssize(part.taps)});
  }

  pool::Vector<InterleavedVolumes> groups;

 private:
  pool::Vector<AxisGroup> parts_;
};

template <class T>
class LanePass {
 public:
  LanePass(const ConvArrays<T>& arrays, ConvPass pass, const T* bias)
      : arrays_(arrays),
        read_(pass == ConvPass::InputGradient ? arrays.y : arrays.x),
        result_(pass == ConvPass::InputGradient ? arrays.x : arrays.y),
        bias_(pass == ConvPass::Forward ? bias : nullptr),
        finds_filters_(pass == ConvPass::WeightGradient),
        plan_(arrays.axes, pass == ConvPass::InputGradient, lanes_),
        filters_((finds_filters_ ? volumes_ : channels_ + lanes_) * taps_) {}

  void run() const {
    for (int64_t row = 0; row < channels_ + lanes_ && !finds_filters_; ++row)
      std::copy_n(arrays_.w.at(row % channels_, 0), taps_, &filters_[row * taps_]);
    const int64_t rounds = ceil_div(volumes_, lanes_);
    parallel_ranges(rounds, lanes_ * (read_.strides[1] + result_.strides[1]), [&](Range mine) { run_rounds(mine); });
    if (finds_filters_) add_up_filters();
  }

 private:
  void run_rounds(Range rounds) const {
    const int64_t reads = read_.strides[1], results = result_.strides[1];
    const Scratch<T> buffer((reads + results + taps_ + 1) * lanes_);
    T *const read = buffer.data(), *const result = read + reads * lanes_, *const filter = result + results * lanes_,
             *const bias = filter + taps_ * lanes_;
    for (int64_t first = rounds.begin * lanes_; first < rounds.end * lanes_; first += lanes_) {
      const int64_t count = std::min<int64_t>(lanes_, volumes_ - first);
      if (count < lanes_) std::fill(read, bias, T{0});
      const auto load = [&](const T* array, int64_t length, T* to) {
        floats_.transpose(array, length, count, length, to, lanes_);
      };
      const auto store = [&](const T* from, int64_t length, T* array) {
        floats_.transpose(from, lanes_, length, count, array, length);
      };
      const auto next = [&](const View5d<T>& array) { return reinterpret_cast<uintptr_t>(array.at(0, first + count)); };
      const uintptr_t bytes = lanes_ * sizeof(T);
      LaneJob<T> job{plan_.groups.data(),
                     plan_.groups.data() + plan_.groups.size(),
                     read,
                     bias,
                     result,
                     filter,
                     {{next(read_), next(result_)}, {bytes * reads / results, bytes}}};
      load(read_.at(0, first), reads, read);
      if (finds_filters_) {
        load(result_.at(0, first), results, result);
        std::fill(filter, bias, T{0});
        planes_.correlate_lanes(job);
        store(filter, taps_, &filters_[first * taps_]);
      } else {
        load(&filters_[first % channels_ * taps_], taps_, filter);
        for (int lane = 0; lane < lanes_; ++lane) bias[lane] = bias_ != nullptr ? bias_[(first + lane) % channels_] : 0;
        planes_.gather_lanes(job);
        store(result, results, result_.at(0, first));
      }
    }
  }

  void add_up_filters() const {
    parallel_ranges(channels_ * taps_, arrays_.shape.batch, [&](Range mine) {
      const Scratch<double> totals(mine.size());
      std::fill_n(totals.data(), mine.size(), 0.0);
      for (int64_t item = 0; item < arrays_.shape.batch; ++item)
        floats_.add_to_sums(totals.data(), &filters_[item * channels_ * taps_ + mine.begin], mine.size());
      std::transform(totals.data(), totals.data() + mine.size(), arrays_.w.data + mine.begin,
                     [](double total) { return static_cast<T>(total); });
    });
  }

  const FloatKernels<T>& floats_ = kernels().floats->of<T>();
  const PlaneKernels<T>& planes_ = kernels().planes->of<T>();
  const ConvArrays<T>& arrays_;
  int lanes_ = floats_.lanes;
  int64_t channels_ = arrays_.shape.in_channels, volumes_ = arrays_.shape.batch * channels_,
          taps_ = arrays_.w.strides[0];
  View5d<T> read_, result_;
  const T* bias_;
  bool finds_filters_;
  LanePlan plan_;
  // Each volume's part of the gradient; or else the filters, with the first ones again at the end.
  Scratch<T> filters_;
};

}  // namespace

template <class T>
bool depthwise_interleaved(const ConvArrays<T>& arrays, ConvPass pass, const T* bias) {
  const int64_t x_places = arrays.x.strides[1], y_places = arrays.y.strides[1], taps = arrays.w.strides[0];
  if (arrays.x.strides[2] > kSmallPlane && x_places > kSmallVolume) return false;
  if (arrays.group_out > 1 || x_places == 0 || x_places + y_places > kMostPlaces ||
      taps > std::min(kMostTaps, 4 * x_places) ||
      arrays.shape.batch * arrays.shape.in_channels < 2 * kernels().floats->of<T>().lanes)
    return false;
  LanePass<T>(arrays, pass, bias).run();
  return true;
}

template bool depthwise_interleaved(const ConvArrays<float>&, ConvPass, const float*);
template bool depthwise_interleaved(const ConvArrays<double>&, ConvPass, const double*);

}  // namespace tapewatch::detail::cpu
