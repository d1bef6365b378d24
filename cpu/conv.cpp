// The forward pass and the input gradient, which are both correlations. See Note [Direct convolution].
#include <numeric>
#include <utility>

#include "cpu/conv_passes.h"
#include "cpu/cpu_backend.h"
#include "cpu/instruction_sets.h"
#include "cpu/walk.h"

namespace tapewatch::detail::cpu {
namespace {

using host_cache::Scratch;

template <class T>
struct Correlation {
  Axes axes;
  int64_t batch, groups, group_in, group_out;
  Volume<T> in, out;
  Volume<T> weights;  // of the first group: [group_out, group_in, KD, KH, KW]
  int64_t weights_per_group;
  const T* bias;
  bool is_worth_threads;
};

template <class T>
class Correlator {
 public:
  explicit Correlator(const Correlation<T>& job)
      : job_(job),
        taps_(job.group_in * job.axes[0].kernel * job.axes[1].kernel * job.axes[2].kernel),
        strips_(ceil_div(job.group_out, kTileRows)),
        packed_(job.groups * strips_ * taps_ * kTileRows) {
    for (int64_t strip = 0; strip < job.groups * strips_; ++strip) {
      const Range channels = share_of(job.group_out, strips_, strip % strips_);
      T* next = &packed_[strip * taps_ * kTileRows];
      for_each_tap(job.axes, {0, job.group_in}, [&](int64_t in, int64_t d, int64_t h, int64_t w) {
        const T* first = job.weights.at(channels.begin, in, d, h, w) + strip / strips_ * job.weights_per_group;
        copy_run(std::exchange(next, next + kTileRows), 1, first, job.weights.strides[0], channels.size());
      });
    }
  }

  void run() const {
    const Bands bands(job_.axes, job_.batch, job_.group_in, sizeof(T), job_.groups);
    parallel_for(job_.groups * bands.count(), job_.is_worth_threads,
                 [&](int64_t task) { run_band(task / bands.count(), bands[task % bands.count()]); });
  }

 private:
  void run_band(int64_t group, const Band& band) const {
    BandInput<T> input(job_.axes, band, job_.in, {group * job_.group_in, (group + 1) * job_.group_in}, reals_.lanes);
    const Scratch<T> results(kTileRows * input.positions());
    constexpr T kNoBias[kTileRows] = {};
    Lookahead lookahead;
    for (int64_t depth = band.depths.begin; depth < band.depths.end; ++depth) {
      const Range taps = input.move_to(depth);
      for (int64_t strip = 0; strip < strips_; ++strip) {
        const Range channels = share_of(job_.group_out, strips_, strip);
        const int64_t first = group * job_.group_out + channels.begin;
        lookahead.restart(taps.size());
        lookahead.add(job_.out, band.item, {first, first + channels.size()}, depth, band.rows, band.columns.size());
        if (strip + 1 == strips_) input.look_past(depth, lookahead);
        LinesAhead ahead = lookahead.lines();
        reals_.correlation_strip[channels.size() - 1](
            {packed_.data() + ((group * strips_ + strip) * taps_ + taps.begin) * kTileRows,
             job_.bias != nullptr ? job_.bias + first : kNoBias, input.data(), input.offsets(), taps.size(),
             input.positions(), results.data(), input.positions()},
            ahead);
        for (int64_t channel = 0; channel < channels.size(); ++channel) {
          for (int64_t row = 0; row < band.rows.size(); ++row) {
            copy_run(job_.out.at(band.item, first + channel, depth, band.rows.begin + row, band.columns.begin),
                     job_.out.strides[4], &results[channel * input.positions() + row * input.pitch()], 1,
                     band.columns.size());
          }
        }
      }
    }
  }

  const RealKernels<T>& reals_ = kernels().reals->of<T>();
  const Correlation<T>& job_;
  int64_t taps_, strips_;
  Scratch<T> packed_;  // [group, strip, tap, channel of the strip]
};

template <class T>
void conv_forward(const ConvArrays<T>& arrays, const T* bias) {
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
  Correlator<T>(job).run();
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
void run_phases(const Correlation<T>& job, int axis_index) {
  if (axis_index == 3) return Correlator<T>(job).run();
  const ConvAxis& axis = job.axes[axis_index];
  for (int64_t tap = 0; tap < std::min(axis.kernel, tap_period(axis)); ++tap) {
    Correlation<T> phase = job;
    take_phase(phase, axis_index, tap);
    if (phase.axes[axis_index].out > 0) run_phases(phase, axis_index + 1);
  }
}

template <class T>
void conv_input_gradient(const ConvArrays<T>& arrays) {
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
  run_phases(job, 0);
}

}  // namespace

const char* CpuBackend::convolve(const ConvCall& call) {
  visit_floating(call.dtype, [&]<class T>(T) {
    const ConvArrays<T> arrays(call);
    if (call.pass == ConvPass::Forward) conv_forward(arrays, static_cast<const T*>(call.bias));
    if (call.pass == ConvPass::InputGradient) conv_input_gradient(arrays);
    if (call.pass == ConvPass::WeightGradient) conv_weight_gradient(arrays);
  });
  return "direct";
}

}  // namespace tapewatch::detail::cpu
