#include "cpu/depthwise/plan.h"

#include <algorithm>

namespace tapewatch::detail::cpu {
namespace {

constexpr int64_t kBufferBytes = 64 << 10;
constexpr int64_t kFewestPositions = 256, kMostColumns = 256;

// One axis of a plane. Position q of the ring's side meets position q + shift(tap) of the held side, where a position
// of x counts within its phase.
class Reach {
 public:
  Reach(const ConvAxis& axis, bool holds_y) : axis_(axis), holds_y_(holds_y) {}

  int64_t phase(int64_t tap) const {
    return ((tap * axis_.dilation - axis_.padding) % axis_.stride + axis_.stride) % axis_.stride;
  }
  // Counted from the lowest.
  int64_t distance(int64_t tap) const { return shift(tap) - lowest(); }
  int64_t halo() const { return distance(holds_y_ ? 0 : axis_.kernel - 1); }
  int64_t held_phases() const { return holds_y_ ? 1 : axis_.stride; }
  int64_t ring_phases() const { return holds_y_ ? axis_.stride : 1; }
  int64_t ring_positions() const { return ceil_div(ring_size(), ring_phases()); }

  struct Part {
    Range elements;
    int64_t zeros_before, zeros_after;  // in positions
  };
  Part ring_part(Range positions) const { return within(positions, ring_phases(), ring_size()); }
  Part held_part(Range positions) const {
    return within({positions.begin + lowest(), positions.end + lowest() + halo()}, held_phases(),
                  holds_y_ ? axis_.out : axis_.in);
  }

 private:
  static Part within(Range positions, int64_t phases, int64_t size) {
    const Range real{std::max<int64_t>(positions.begin, 0), std::min(positions.end, ceil_div(size, phases))};
    if (real.size() <= 0) return {};
    return {{real.begin * phases, std::min(real.end * phases, size)},
            real.begin - positions.begin,
            positions.end - real.end};
  }
  int64_t shift(int64_t tap) const {
    return (tap * axis_.dilation - axis_.padding - phase(tap)) / axis_.stride * (holds_y_ ? -1 : 1);
  }
  int64_t lowest() const { return shift(holds_y_ ? axis_.kernel - 1 : 0); }
  int64_t ring_size() const { return holds_y_ ? axis_.in : axis_.out; }

  ConvAxis axis_;
  bool holds_y_;
};

// Calls `visit(tap, plane)` for the planes of the ring's array that a held one meets.
template <class Visitor>
void for_each_meeting(const ConvAxis& axis, bool holds_y, int64_t held, const Visitor& visit) {
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    const int64_t reach = tap * axis.dilation - axis.padding;
    if (!holds_y && (held - reach) % axis.stride != 0) continue;
    const int64_t plane = holds_y ? held * axis.stride + reach : (held - reach) / axis.stride;
    if (plane >= 0 && plane < (holds_y ? axis.in : axis.out)) visit(tap, plane);
  }
}

// Places in the ring are counted in planes here. Returns how many it needs.
int64_t schedule(DepthwisePlan& plan, const ConvAxis& axis, bool holds_y, int64_t filter_stride, int most_partners) {
  constexpr int64_t kNone = -1;
  const int64_t held_planes = holds_y ? axis.out : axis.in, ring_planes = holds_y ? axis.in : axis.out;
  pool::Vector<int64_t> last_met(ring_planes, kNone), place_of(ring_planes, kNone), spare;
  for (int64_t held = 0; held < held_planes; ++held)
    for_each_meeting(axis, holds_y, held, [&](int64_t, int64_t plane) { last_met[plane] = held; });
  for (int64_t plane = 0; plane < ring_planes; ++plane) {
    if (last_met[plane] == kNone) plan.unmet.push_back(plane);
  }

  int64_t places = 0;
  for (int64_t held = 0; held < held_planes; ++held) {
    int64_t count = 0, met = 0;
    for_each_meeting(axis, holds_y, held, [&](int64_t, int64_t) { ++count; });
    if (count == 0) continue;
    const int64_t together = ceil_div(count, ceil_div(count, most_partners));
    DepthwisePlan::Step step{
        held, {std::ssize(plan.opened), 0}, {std::ssize(plan.output_planes), 0}, {std::ssize(plan.closed), 0}};
    for_each_meeting(axis, holds_y, held, [&](int64_t tap, int64_t plane) {
      if (met++ % together == 0) plan.output_planes.emplace_back();
      OutputPlanes& output_planes = plan.output_planes.back();
      if (place_of[plane] == kNone) {
        if (spare.empty()) spare.push_back(places++);
        place_of[plane] = spare.back();
        spare.pop_back();
        plan.opened.push_back({plane, place_of[plane]});
        output_planes.fresh |= 1U << output_planes.count;
      }
      if (last_met[plane] == held) plan.closed.push_back({plane, place_of[plane]});
      output_planes.places[output_planes.count] = place_of[plane];
      output_planes.weights[output_planes.count++] = tap * filter_stride;
    });
    step.opened.end = std::ssize(plan.opened);
    step.output_planes.end = std::ssize(plan.output_planes);
    step.closed.end = std::ssize(plan.closed);
    for (const DepthwisePlan::Visit& visit : part_of(plan.closed, step.closed)) spare.push_back(visit.place);
    plan.steps.push_back(step);
  }
  return places;
}

void pace_fetches(DepthwisePlan::OutputTile& band, int64_t taps, int64_t element_bytes, int lanes) {
  const int64_t sums_in_a_tile = lanes * element_bytes == 64 ? 24 : 12;
  int64_t beats = 2 * ceil_div(band.vectors * taps, sums_in_a_tile);
  for (const PlaneLayout& layout : {band.held.layout, band.ring.layout})
    beats += layout.rows * ceil_div(layout.columns, lanes);
  for (DepthwisePlan::Rectangle* rectangle : {&band.held, &band.ring}) {
    const PlaneLayout& layout = rectangle->layout;
    const int64_t extent = layout.rows == 1                          ? layout.columns
                           : layout.row_stride <= 2 * layout.columns ? layout.rows * layout.row_stride
                                                                     : 0;
    // Even a byte for each beat could run far past the array, and fetching from an unmapped page is slow.
    const int64_t bytes = extent * element_bytes;
    rectangle->bytes_per_beat = bytes < beats ? 0 : std::min<int64_t>(ceil_div(bytes, beats), kLineBytes);
  }
}

}  // namespace

bool DepthwisePlan::suits(const Axes& axes) {
  static constexpr int64_t kMostStride = 8, kMostPadding = 1 << 10;
  return std::ranges::all_of(axes, [](const ConvAxis& axis) {
    return axis.stride <= kMostStride && axis.padding <= std::max(axis.in, kMostPadding);
  });
}

DepthwisePlan::DepthwisePlan(const Axes& axes, bool holds_y, const Strides& strides, int64_t element_bytes, int lanes,
                             int most_partners) {
  const int64_t places = schedule(*this, axes[0], holds_y, strides.filter[0], most_partners);
  const Reach down(axes[1], holds_y), across(axes[2], holds_y);
  const int64_t held_phases = down.held_phases() * across.held_phases(),
                ring_phases = down.ring_phases() * across.ring_phases();
  const int64_t height = down.ring_positions(), width = across.ring_positions();
  const int64_t positions =
      std::max(kBufferBytes / element_bytes / (held_phases + places * ring_phases), kFewestPositions);

  const int64_t column_cuts = ceil_div(width, std::max({kMostColumns, positions / height, 8 * across.halo()}));
  // The zeros after one row are also those before the next.
  const Reach::Part whole = across.held_part({0, width});
  const int64_t shared = column_cuts == 1 ? std::min({whole.zeros_before, whole.zeros_after, across.halo()}) : 0;
  const int64_t filter = axes[0].kernel * axes[1].kernel * axes[2].kernel;
  const int64_t pitch = ceil_div(width, column_cuts) + across.halo() - shared;
  const int64_t row_cuts = ceil_div(height, std::max({positions / pitch, 2 * down.halo(), int64_t{1}}));
  // With room for whole vectors, and an odd number of them, so that planes spread over the cache's sets.
  const auto elements_for = [&](int64_t rows, int64_t more) {
    return (((checked_mul(rows, pitch) + more) / lanes + 2) | 1) * lanes;
  };
  const int64_t held_phase = elements_for(ceil_div(height, row_cuts) + down.halo(), across.halo());
  const int64_t ring_phase = elements_for(ceil_div(height, row_cuts), 0);
  held_elements = checked_mul(held_phases, held_phase);
  ring_elements = checked_mul(places * ring_phases, ring_phase);

  for (OutputPlanes& group : output_planes) {
    for (int i = 0; i < group.count; ++i) group.places[i] *= ring_phases * ring_phase;
  }
  for (auto* visits : {&opened, &closed}) {
    for (Visit& visit : *visits) visit.place *= ring_phases * ring_phase;
  }
  taps.resize(ring_phases);
  for (int64_t h = 0; h < axes[1].kernel; ++h) {
    for (int64_t w = 0; w < axes[2].kernel; ++w) {
      const int64_t phase = down.phase(h) * axes[2].stride + across.phase(w);
      taps[holds_y ? phase : 0].push_back(
          {(holds_y ? 0 : phase) * held_phase + down.distance(h) * pitch + across.distance(w),
           h * strides.filter[1] + w * strides.filter[2]});
    }
  }

  for (int64_t cut = 0; cut < row_cuts * column_cuts; ++cut) {
    const Range rows = partition(height, row_cuts, cut / column_cuts),
                columns = partition(width, column_cuts, cut % column_cuts);
    const int64_t vectors = ceil_div((rows.size() - 1) * pitch + columns.size(), lanes);
    const auto rectangle = [&](Reach::Part tall, Reach::Part wide, int64_t row_stride, bool is_x,
                               int64_t phase_elements) {
      const int64_t length = wide.elements.size(), count = length > 0 ? tall.elements.size() : 0;
      return Rectangle{
          {count, length, row_stride, is_x ? axes[1].stride : 1, is_x ? axes[2].stride : 1, pitch, phase_elements},
          tall.elements.begin * row_stride + wide.elements.begin,
          tall.zeros_before * pitch + wide.zeros_before,
          0};
    };
    bands.push_back({rectangle(down.held_part(rows), across.held_part(columns), strides.held_row, !holds_y, held_phase),
                     rectangle(down.ring_part(rows), across.ring_part(columns), strides.ring_row, holds_y, ring_phase),
                     vectors});
    pace_fetches(bands.back(), filter, element_bytes, lanes);
  }
}

}  // namespace tapewatch::detail::cpu
