// Note [Direct convolution]
// The output is worked off in bands: some rows by some columns, followed through a range of depths. For each, the
// planes of input under it are copied into a small buffer, with their zero padding, and with strided rows and columns
// sorted into phases. In that buffer the band is one flat run of positions, and each tap of the filter is a fixed
// offset from it. So one inner loop serves every kernel size, stride, padding and dilation; vectors run across the ends
// of rows, which fills them for narrow images too; and sizes that are powers of two do not collide in the cache.
// The positions between the end of one row and the start of the next are computed and thrown away.
#pragma once

#include <array>

#include "core/backend/backend.h"
#include "core/memory/host_cache.h"
#include "core/memory/pool.h"
#include "cpu/runtime/kernels.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {

// out[o] = sum over k of weight[k] * in[o * stride + k * dilation - padding], per axis. Padding may be negative here.
using Axes = std::array<ConvAxis, 3>;

// [batch, channels, D, H, W], with any strides.
template <class T>
struct View5d {
  T* data;
  std::array<int64_t, 5> strides;

  static View5d contiguous(void* data, int64_t channels, int64_t depth, int64_t height, int64_t width) {
    return {static_cast<T*>(data),
            {channels * depth * height * width, depth * height * width, height * width, width, 1}};
  }
  T* at(int64_t item, int64_t channel, int64_t d = 0, int64_t h = 0, int64_t w = 0) const {
    return data + item * strides[0] + channel * strides[1] + d * strides[2] + h * strides[3] + w * strides[4];
  }
};

struct OutputTile {
  int64_t item;
  Range depths, rows, columns;
};

// Cuts the output into bands, by the shapes alone.
class OutputTiles {
 public:
  // `channels` are buffered together. `repeats` counts the tasks that each band gives rise to.
  OutputTiles(const Axes& axes, int64_t batch, int64_t channels, int64_t element_bytes, int64_t repeats);

  int64_t count() const { return batch_ * cuts_[0] * cuts_[1] * cuts_[2]; }
  OutputTile operator[](int64_t index) const;

 private:
  Axes axes_;
  int64_t batch_;
  std::array<int64_t, 3> cuts_;
};

// Gathers the memory that a band will copy next, for the kernels to fetch meanwhile.
class Lookahead {
 public:
  // `steps` are those of one tile.
  void restart(int64_t steps) {
    list_.clear();
    steps_ = steps;
  }

  // A band that has only a part of each row is left to the processor's own prefetching.
  template <class T>
  void add(View5d<T> volume, int64_t item, Range channels, int64_t depth, Range rows, int64_t columns) {
    if (volume.strides[4] != 1 || volume.strides[3] > 2 * columns || rows.size() <= 0) return;
    for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
      add(volume.at(item, channel, depth, rows.begin), rows.size() * volume.strides[3] * sizeof(T));
    }
  }

  LinesAhead lines() const { return {list_.data(), list_.data() + list_.size()}; }

 private:
  void add(const void* first, int64_t bytes);

  pool::Vector<CacheLines> list_;
  int64_t steps_ = 0;
};

// The buffer of input under one band.
template <class T>
class HaloBuffer {
 public:
  HaloBuffer(const Axes& axes, const OutputTile& band, View5d<T> in, Range channels, int lanes);

  // Distance between the band's rows, and their positions in all, rounded up to whole vectors.
  int64_t pitch() const { return pitch_; }
  int64_t positions() const { return positions_; }

  // Loads what is missing for one depth of the output. Returns the taps that do not fall on padding in depth.
  // Taps are counted in the order depth, channel, row, column.
  Range move_to(int64_t depth);
  // Adds the last plane that the depth after `depth` reads.
  void look_past(int64_t depth, Lookahead& lookahead) const;
  const T* data() const { return buffer_.data(); }
  // Into data(), for the taps that move_to returned.
  const int64_t* offsets() const { return offsets_.data(); }

 private:
  void load_plane(int64_t depth, T* slot) const;

  const Axes& axes_;
  OutputTile band_;
  View5d<T> in_;
  Range channels_;
  int64_t pitch_, positions_;
  int64_t phase_elements_, slot_elements_;
  host_cache::Scratch<T> buffer_;
  pool::Vector<int64_t> depth_in_slot_;
  pool::Vector<int64_t> plane_offsets_, offsets_;
};

}  // namespace tapewatch::detail::cpu
