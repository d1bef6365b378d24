// The three passes of a depthwise convolution of any geometry. See Note [Depthwise convolution].
#include <utility>

#include "cpu/conv/split_k.h"
#include "cpu/depthwise/plan.h"
#include "cpu/runtime/instruction_sets.h"

namespace tapewatch::detail::cpu {
namespace {

using host_cache::Scratch;

constexpr int64_t kWantedTasks = 32;
constexpr int64_t kMostPlanesInFloat = 256;

// The same convolution, with the axes in the order that suits the kernels best.
template <class T>
struct Arranged : ConvArrays<T> {
  using ConvArrays<T>::axes;

  explicit Arranged(const ConvArrays<T>& arrays) : ConvArrays<T>(arrays), batch(arrays.shape.batch) {
    for (int round = 0; round < 2; ++round) {
      if (is_pointwise(axes[1]) && is_pointwise(axes[2]) && axes[1].in > 1) join_rows();
      if (is_unused(axes[2])) swap_axes(1, 2);
      if (is_unused(axes[1]) && axes[2].in < kFewestInAPlane) swap_axes(0, 1);
    }
    // Loads are shared along the first axis, which pays for planes that are scattered only with many taps.
    const int64_t across = is_unused(axes[0]) ? batch : axes[0].out;
    if (axes[1].kernel / axes[1].stride <= std::max<int64_t>(axes[0].kernel, 7) ||
        across * axes[2].out < kFewestInAPlane)
      return;
    if (is_unused(axes[0])) {
      axes[0].in = axes[0].out = std::exchange(batch, 1);
      for (View5d<T>* array : {&this->x, &this->y}) array->strides[2] = array->strides[0];
    }
    swap_axes(0, 1);
  }

  int64_t batch;

 private:
  static constexpr int64_t kFewestInAPlane = 32;

  static bool is_unused(const ConvAxis& axis) { return is_pointwise(axis) && axis.in == 1; }
  void join_rows() {
    axes[2].in = axes[2].out *= axes[1].in;
    axes[1].in = axes[1].out = 1;
  }
  void swap_axes(int a, int b) {
    std::swap(axes[a], axes[b]);
    for (View5d<T>* array : {&this->x, &this->w, &this->y}) std::swap(array->strides[2 + a], array->strides[2 + b]);
  }
};

template <class T>
struct Pass {
  Pass(const ConvArrays<T>& given, bool holds_y)
      : arrays(given),
        held(holds_y ? arrays.y : arrays.x),
        ring(holds_y ? arrays.x : arrays.y),
        plan(arrays.axes, holds_y,
             {held.strides[3], ring.strides[3], {arrays.w.strides[2], arrays.w.strides[3], arrays.w.strides[4]}},
             sizeof(T), lanes, planes.most_partners) {}

  const PlaneKernels<T>& planes = kernels().planes->of<T>();
  const int lanes = kernels().floats->of<T>().lanes;
  Arranged<T> arrays;
  View5d<T> held, ring;
  DepthwisePlan plan;
};

// One band of one channel of the ring's array, through all planes.
template <class T>
struct Column {
  const DepthwisePlan::OutputTile* band;
  const T* held;
  T* ring;
  int64_t channel;
};

// The buffers of one task.
template <class T>
class Slider {
 public:
  explicit Slider(const Pass<T>& pass)
      : pass_(pass), plan_(pass.plan), held_(plan_.held_elements), ring_(plan_.ring_elements + 1) {}

  // Sums over `sources` held channels, each with its filter.
  void spread(const Column<T>& column, const Column<T>& next, const T* filters, int64_t sources, T start) {
    PlaneJob<T> job = enter(column, std::ranges::any_of(plan_.taps, [](const auto& taps) { return taps.empty(); }));
    const PlaneLayout& layout = column.band->ring.layout;
    for (const DepthwisePlan::Step& step : plan_.steps) {
      aim_past(job, step, column, next);
      const bool closes_more = step.closed.end < std::ssize(plan_.closed);
      aim_at_ring(job, closes_more ? column : next, plan_.closed[closes_more ? step.closed.end : 0].plane);
      for (int64_t source = 0; source < sources; ++source) {
        hold(job, column, column.held + source * pass_.held.strides[1], step);
        const T* filter = filters + source * pass_.arrays.w.strides[0];
        job.ring = ring_.data();
        for (const pool::Vector<PlaneTap>& taps : plan_.taps) {
          job.taps = taps.data();
          job.tap_count = std::ssize(taps);
          for (const OutputPlanes& output_planes :
               part_of(plan_.output_planes, taps.empty() ? Range{} : step.output_planes))
            pass_.planes.spread[output_planes.count - 1](job, output_planes, filter,
                                                         source == 0 ? output_planes.fresh : 0, start);
          job.ring += layout.phase_elements;
        }
      }
      for (const auto [plane, place] : part_of(plan_.closed, step.closed))
        pass_.planes.unpack(&ring_[place], layout, column.ring + plane * pass_.ring.strides[2], job.upcoming);
    }
    for (const int64_t plane : plan_.unmet) {
      for (int64_t row = 0; row < layout.rows; ++row)
        std::fill_n(column.ring + plane * pass_.ring.strides[2] + row * layout.row_stride, layout.columns, start);
    }
  }

  // Adds to the filter's sums, which go on into its totals from time to time.
  void correlate(const Column<T>& column, const Column<T>& next, T* sums, double* totals) {
    PlaneJob<T> job = enter(column, true);
    for (const DepthwisePlan::Step& step : plan_.steps) {
      aim_past(job, step, column, next);
      const bool opens_more = step.opened.end < std::ssize(plan_.opened);
      aim_at_ring(job, opens_more ? column : next, plan_.opened[opens_more ? step.opened.end : 0].plane);
      for (const auto [plane, place] : part_of(plan_.opened, step.opened))
        pass_.planes.pack(column.ring + plane * pass_.ring.strides[2], column.band->ring.layout, &ring_[place],
                          job.upcoming);
      hold(job, column, column.held, step);
      for (const OutputPlanes& output_planes : part_of(plan_.output_planes, step.output_planes))
        pass_.planes.correlate[output_planes.count - 1](job, output_planes, sums);
      if (++planes_in_float_ == kMostPlanesInFloat) flush(sums, totals);
    }
  }

  void flush(T* sums, double* totals) {
    pass_.planes.flush(sums, pass_.arrays.w.strides[0], totals);
    planes_in_float_ = 0;
  }

 private:
  // The padding, and a phase that no tap meets, stay zero for as long as the band stays the same.
  PlaneJob<T> enter(const Column<T>& column, bool clears_ring) {
    if (std::exchange(band_, column.band) != column.band) {
      std::fill_n(held_.data(), plan_.held_elements, T{0});
      if (clears_ring) std::fill_n(ring_.data(), plan_.ring_elements, T{0});
    }
    return {held_.data(), plan_.taps[0].data(), std::ssize(plan_.taps[0]), band_->vectors, ring_.data(), {}};
  }

  void hold(PlaneJob<T>& job, const Column<T>& column, const T* channel, const DepthwisePlan::Step& step) {
    const DepthwisePlan::Rectangle& held = column.band->held;
    pass_.planes.pack(channel + step.plane * pass_.held.strides[2], held.layout, &held_[held.in_buffer], job.upcoming);
  }

  static void aim(PlaneJob<T>& job, int run, const T* first, const DepthwisePlan::Rectangle& rectangle) {
    job.upcoming.next[run] = reinterpret_cast<uintptr_t>(first);
    job.upcoming.bytes_per_beat[run] = rectangle.bytes_per_beat;
  }
  void aim_at_ring(PlaneJob<T>& job, const Column<T>& column, int64_t plane) const {
    aim(job, 1, column.ring + plane * pass_.ring.strides[2], column.band->ring);
  }
  void aim_past(PlaneJob<T>& job, const DepthwisePlan::Step& step, const Column<T>& column,
                const Column<T>& next) const {
    const bool is_last = &step == &plan_.steps.back();
    const Column<T>& of = is_last ? next : column;
    aim(job, 0, of.held + (is_last ? plan_.steps[0] : (&step)[1]).plane * pass_.held.strides[2], of.band->held);
  }

  const Pass<T>& pass_;
  const DepthwisePlan& plan_;
  Scratch<T> held_, ring_;
  const DepthwisePlan::OutputTile* band_ = nullptr;
  int64_t planes_in_float_ = 0;
};

template <class T>
Column<T> column_of(const Pass<T>& pass, int64_t item, int64_t channel, int64_t held_channel, int64_t band) {
  const DepthwisePlan::OutputTile& found = pass.plan.bands[band];
  return {&found, pass.held.at(item, held_channel) + found.held.in_array,
          pass.ring.at(item, channel) + found.ring.in_array, channel};
}

// Calls `visit(index, column, next)` for the columns that `locate` gives for the range.
template <class Locate, class Visitor>
void for_each_column(Range range, const Locate& locate, const Visitor& visit) {
  auto column = locate(range.begin);
  for (int64_t index = range.begin; index < range.end; ++index) {
    const auto next = locate(std::min(index + 1, range.end - 1));
    visit(index, column, next);
    column = next;
  }
}

template <class T>
void spread_all(const ConvArrays<T>& arrays, const T* bias, bool holds_y) {
  const Pass<T> pass(arrays, holds_y);
  const int64_t bands = std::ssize(pass.plan.bands), multiplier = arrays.group_out;
  const int64_t channels = holds_y ? arrays.shape.in_channels : arrays.shape.out_channels;
  const auto locate = [&](int64_t index) {
    const int64_t channel = index / bands % channels;
    return column_of(pass, index / bands / channels, channel, holds_y ? channel * multiplier : channel / multiplier,
                     index % bands);
  };
  const int64_t columns = pass.arrays.batch * channels * bands,
                tasks = arrays.is_worth_threads() ? std::min(columns, kWantedTasks) : 1;
  parallel_for(tasks, true, [&](int64_t task) {
    Slider<T> slider(pass);
    const int64_t sources = holds_y ? multiplier : 1;
    for_each_column(partition(columns, tasks, task), locate,
                    [&](int64_t, const Column<T>& column, const Column<T>& next) {
                      slider.spread(column, next, arrays.w.at(column.channel * sources, 0), sources,
                                    bias != nullptr ? bias[column.channel] : 0);
                    });
  });
}

// With few channels, each one's columns are cut into shares, which are added up in order.
template <class T>
void correlate_all(const ConvArrays<T>& arrays) {
  const Pass<T> pass(arrays, false);
  const int64_t bands = std::ssize(pass.plan.bands), each = pass.arrays.batch * bands;
  const int64_t channels = arrays.shape.out_channels, filter = arrays.w.strides[0];
  const auto locate = [&](int64_t index) {
    return column_of(pass, index % each / bands, index / each, index / each / arrays.group_out, index % bands);
  };
  const int64_t shares = arrays.is_worth_threads() ? std::min(each, ceil_div(kWantedTasks, channels)) : 1;
  const int64_t cuts = arrays.is_worth_threads() ? std::min(channels, kWantedTasks) : 1;
  const SplitK<T> results(arrays, shares);
  parallel_for(cuts * shares, true, [&](int64_t task) {
    Slider<T> slider(pass);
    const Scratch<T> sums(filter * pass.lanes);
    std::fill_n(sums.data(), filter * pass.lanes, T{0});
    const Scratch<double> totals(filter);
    std::fill_n(totals.data(), filter, 0.0);
    // With several shares there is one channel in a cut.
    const Range mine = partition(channels, cuts, task / shares), part = partition(each, shares, task % shares);
    const Range columns{mine.begin * each + part.begin, (mine.end - 1) * each + part.end};
    for_each_column(columns, locate, [&](int64_t index, const Column<T>& column, const Column<T>& next) {
      slider.correlate(column, next, sums.data(), totals.data());
      if (next.channel == column.channel && index + 1 < columns.end) return;
      slider.flush(sums.data(), totals.data());
      std::copy_n(totals.data(), filter, results.of(task % shares) + column.channel * filter);
      std::fill_n(totals.data(), filter, 0.0);
    });
  });
  results.add_up();
}

}  // namespace

bool has_depthwise_kernel(const ConvShape& shape) {
  return shape.is_depthwise() && DepthwisePlan::suits({shape.axes[0], shape.axes[1], shape.axes[2]});
}

template <class T>
void convolve_depthwise(const ConvArrays<T>& arrays, ConvPass pass, const T* bias) {
  if (depthwise_3x3x3(arrays, pass, bias) || depthwise_interleaved(arrays, pass, bias)) return;
  pass == ConvPass::WeightGradient ? correlate_all(arrays) : spread_all(arrays, bias, pass == ConvPass::InputGradient);
}

template void convolve_depthwise(const ConvArrays<float>&, ConvPass, const float*);
template void convolve_depthwise(const ConvArrays<double>&, ConvPass, const double*);

}  // namespace tapewatch::detail::cpu
