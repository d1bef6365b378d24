#include "cpu/conv/halo_buffer.h"

#include <algorithm>
#include <numeric>

#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/offsets.h"

namespace tapewatch::detail::cpu {
namespace {

constexpr int64_t kBufferBytes = 128 << 10;  // well within a second-level cache
constexpr int64_t kFewestPositions = 256, kMostPositions = 2048;
constexpr int64_t kMostColumns = 512;
constexpr int64_t kWantedTasks = 32;
constexpr int64_t kEmpty = -1;

// Taps k and k + phases(axis) read the same every stride-th element, one shift(axis) of them apart.
int64_t phases(const ConvAxis& axis) {
  return std::min(axis.kernel, axis.stride / std::gcd(axis.stride, axis.dilation));
}
int64_t shift(const ConvAxis& axis) { return axis.dilation / std::gcd(axis.stride, axis.dilation); }
int64_t halo(const ConvAxis& axis) { return (axis.kernel - 1) / phases(axis) * shift(axis); }

// Of the `count` elements first, first + step, ..., those within [0, size).
Range inside(int64_t first, int64_t step, int64_t count, int64_t size) {
  const int64_t begin = std::min(first < 0 ? ceil_div(-first, step) : 0, count);
  return {begin, std::clamp(ceil_div(size - first, step), begin, count)};
}

}  // namespace

OutputTiles::OutputTiles(const Axes& axes, int64_t batch, int64_t channels, int64_t element_bytes, int64_t repeats)
    : axes_(axes), batch_(batch) {
  const auto& [depth, height, width] = axes;
  const int64_t planes = channels * depth.kernel * phases(height) * phases(width);
  const int64_t positions = std::clamp(kBufferBytes / element_bytes / planes, kFewestPositions, kMostPositions);
  cuts_[2] = ceil_div(width.out, kMostColumns);
  const int64_t rows =
      std::max(positions / checked_add(ceil_div(width.out, cuts_[2]), halo(width)), 1 + halo(height) / 2);
  cuts_[1] = ceil_div(height.out, rows);
  // Each cut in depth loads the planes at its start again, so there are only as many as the threads need.
  cuts_[0] = std::min(ceil_div(depth.out, depth.kernel), ceil_div(kWantedTasks, batch * repeats * cuts_[1] * cuts_[2]));
}

OutputTile OutputTiles::operator[](int64_t index) const {
  std::array<Range, 3> ranges;
  for (int axis = 2; axis >= 0; index /= cuts_[axis--])
    ranges[axis] = partition(axes_[axis].out, cuts_[axis], index % cuts_[axis]);
  return {index, ranges[0], ranges[1], ranges[2]};
}

void Lookahead::add(const void* first, int64_t bytes) {
  const int64_t lines = ceil_div(bytes, kLineBytes);
  for (int64_t line = 0; line < lines && steps_ > 0; line += steps_) {
    list_.push_back({static_cast<const char*>(first) + line * kLineBytes, std::min(steps_, lines - line)});
  }
}

template <class T>
HaloBuffer<T>::HaloBuffer(const Axes& axes, const OutputTile& band, View5d<T> in, Range channels, int lanes)
    : axes_(axes),
      band_(band),
      in_(in),
      channels_(channels),
      pitch_(band.columns.size() + halo(axes[2])),
      positions_(round_up(checked_mul(band.rows.size() - 1, pitch_) + band.columns.size(), lanes)),
      // An odd number of vectors, so that planes spread over the cache's sets.
      phase_elements_(((checked_mul(band.rows.size() + halo(axes[1]), pitch_) / lanes + 2) | 1) * lanes),
      slot_elements_(checked_mul(phase_elements_, channels.size() * phases(axes[1]) * phases(axes[2]))),
      buffer_(checked_numel({slot_elements_, axes[0].kernel})),
      depth_in_slot_(axes[0].kernel, kEmpty) {
  std::fill_n(buffer_.data(), slot_elements_ * axes[0].kernel, T{0});
  const ConvAxis &height = axes[1], &width = axes[2];
  const int64_t down = phases(height), across = phases(width), row_shift = shift(height) * pitch_,
                column_shift = shift(width);
  plane_offsets_.reserve(channels.size() * height.kernel * width.kernel);
  offsets_.reserve(plane_offsets_.capacity() * axes[0].kernel + kTapsAhead);
  for (int64_t channel = 0; channel < channels.size(); ++channel) {
    for (int64_t h = 0; h < height.kernel; ++h) {
      for (int64_t w = 0; w < width.kernel; ++w) {
        const int64_t phase = (channel * down + h % down) * across + w % across;
        plane_offsets_.push_back(phase * phase_elements_ + h / down * row_shift + w / across * column_shift);
      }
    }
  }
}

template <class T>
Range HaloBuffer<T>::move_to(int64_t depth) {
  const ConvAxis& axis = axes_[0];
  const int64_t first = depth * axis.stride - axis.padding;
  const Range taps = inside(first, axis.dilation, axis.kernel, axis.in);
  const auto is_spare = [&](int64_t held) {
    return held == kEmpty || held < first || (held - first) % axis.dilation != 0;
  };
  offsets_.clear();
  for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
    const int64_t wanted = first + tap * axis.dilation;
    auto slot = std::ranges::find(depth_in_slot_, wanted);
    const bool is_loaded = slot != depth_in_slot_.end();
    if (!is_loaded) slot = std::ranges::find_if(depth_in_slot_, is_spare);
    const int64_t start = (slot - depth_in_slot_.begin()) * slot_elements_;
    if (!is_loaded) load_plane(*slot = wanted, buffer_.data() + start);
    for (const int64_t offset : plane_offsets_) offsets_.push_back(start + offset);
  }
  const int64_t tile = kernels().floats->of<T>().tile_vectors * kernels().floats->of<T>().lanes;
  for (int64_t tap = 0; tap < kTapsAhead && taps.size() > 0; ++tap) offsets_.push_back(offsets_[tap] + tile);
  return {taps.begin * std::ssize(plane_offsets_), taps.end * std::ssize(plane_offsets_)};
}

template <class T>
void HaloBuffer<T>::look_past(int64_t depth, Lookahead& lookahead) const {
  const auto last_read = [](const ConvAxis& axis, int64_t out) {
    return out * axis.stride + (axis.kernel - 1) * axis.dilation - axis.padding;
  };
  if (depth + 1 == band_.depths.end) return;
  const int64_t plane = last_read(axes_[0], depth + 1);
  const ConvAxis& height = axes_[1];
  const Range rows{std::max<int64_t>(band_.rows.begin * height.stride - height.padding, 0),
                   std::min(last_read(height, band_.rows.end - 1) + 1, height.in)};
  if (plane >= 0 && plane < axes_[0].in)
    lookahead.add(in_, band_.item, channels_, plane, rows, pitch_ * axes_[2].stride);
}

// The padding lies in the same places for every depth, and stays zero from the start.
template <class T>
void HaloBuffer<T>::load_plane(int64_t depth, T* slot) const {
  const ConvAxis &height = axes_[1], &width = axes_[2];
  const int64_t down = phases(height), across = phases(width), held_rows = band_.rows.size() + halo(height);
  for (int64_t phase = 0; phase < down * across; ++phase) {
    const int64_t top = band_.rows.begin * height.stride + phase / across * height.dilation - height.padding;
    const int64_t left = band_.columns.begin * width.stride + phase % across * width.dilation - width.padding;
    const Range rows = inside(top, height.stride, held_rows, height.in),
                columns = inside(left, width.stride, pitch_, width.in);
    for (int64_t channel = 0; channel < channels_.size() && columns.size() > 0; ++channel) {
      T* to = slot + (channel * down * across + phase) * phase_elements_ + columns.begin;
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const T* from = in_.at(band_.item, channels_.begin + channel, depth, top + row * height.stride,
                               left + columns.begin * width.stride);
        copy_run(to + row * pitch_, 1, from, width.stride * in_.strides[4], columns.size());
      }
    }
  }
}

template class HaloBuffer<float>;
template class HaloBuffer<double>;

}  // namespace tapewatch::detail::cpu
