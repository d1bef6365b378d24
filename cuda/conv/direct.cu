// Direct convolution: the forward pass and the input gradient. See Note [Direct convolution on the device].
// The input gradient is a forward pass with the input and output channels swapped and the filter flipped. With a stride
// it has several phases, one for each input position modulo the stride. Each phase is such a pass over a subset of the
// taps (a polyphase decomposition).
#include <numeric>

#include "cuda/conv/tiles.cuh"

namespace tapewatch::detail::gpu {
namespace {

// `count` positions in an array: start, start + step, and so on.
struct StridedRange {
  int64_t count, start, step;
};

struct Axis {
  Window window;
  StridedRange results, taps;  // in the output and in the filter: indices, until run_phase makes them offsets
};

// The geometry of one launch. For the input gradient, the kernel's input is y and its output is x.
struct DirectConvShape {
  Axis d, h, w;
  int64_t batch, groups;
  int64_t in_channels, out_channels;        // of a group
  int64_t in_filter_step, out_filter_step;  // in the weights, from one channel to the next
  int64_t filter_size, out_volume;
};

// Repacks the weights into the order in which a thread reads them: [group, channel tile, tap group along H, D, input
// channel, W, slot]. The slots are the tap group's taps times the tile's channels, padded with zeros to whole packs.
template <class Stored>
struct PackWeights {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    int64_t group = thread_number();
    const auto next_index = [&group](int64_t divisor) {
      const int64_t remainder = group % divisor;
      group /= divisor;
      return remainder;
    };
    const int64_t slot = next_index(slots), tap_w = next_index(c.w.taps.count), in_channel = next_index(c.in_channels);
    const int64_t tap_d = next_index(c.d.taps.count),
                  tap_h = next_index(c.h.taps.count / tap_group) * tap_group + slot / channels;
    const int64_t out_channel = next_index(ceil_div(c.out_channels, channels)) * channels + slot % channels;
    if (group >= c.groups) return;
    const int64_t filter = group * c.in_channels * c.out_channels * c.filter_size + in_channel * c.in_filter_step +
                           out_channel * c.out_filter_step;
    const int64_t tap = c.d.taps.start + tap_d * c.d.taps.step + c.h.taps.start + tap_h * c.h.taps.step +
                        c.w.taps.start + tap_w * c.w.taps.step;
    packed[thread_number()] =
        slot < tap_group * channels && out_channel < c.out_channels ? format.widen(weights[filter + tap]) : 0;
  }

  DirectConvShape c;
  int64_t tap_group, channels, slots;
  Format format;
  const Stored* weights;
  Wide<Stored>* packed;
};

template <class Stored, int kChannels, int kTapGroup>
struct DirectConv {
  using T = Wide<Stored>;
  static constexpr int kThreads = 128, kResidentBlocks = 3;
  static constexpr int kRows = kRowsPerThread<T>, kInputRows = kRows + kTapGroup - 1;
  static constexpr int kPackSize = Pack<T>::kSize, kPacks = (kTapGroup * kChannels + kPackSize - 1) / kPackSize;
  using Sums = T[kRows][kChannels];

  // Accumulates one tap group, over the column of inputs that begins at `next`.
  __device__ void add_tap_group(Sums& sums, Cursor<Stored> next, unsigned inside, const Pack<T>* tap_weights) const {
    T inputs[kInputRows];
#pragma unroll
    for (int i = 0; i < kInputRows; ++i, next.advance(row_step)) inputs[i] = (inside >> i & 1) != 0 ? next[0] : 0;
    TW_UNROLLED (pack, kPacks) {
      const Pack<T> loaded = tap_weights[pack];
      TW_UNROLLED (i, kPackSize) {
        const int slot = pack * kPackSize + i;
        if (slot >= kTapGroup * kChannels) break;
        TW_UNROLLED (row, kRows) sums[row][slot % kChannels] += loaded.values[i] * inputs[row + slot / kChannels];
      }
    }
  }

  __device__ void operator()() const {
    int64_t sample = thread_number();
    const int64_t column = columns.divmod(sample), first_row = row_blocks.divmod(sample) * kRows;
    const int64_t plane = planes.divmod(sample), tile = tiles.divmod(sample), group = groups.divmod(sample);
    if (sample >= c.batch) return;
    const Window &d = c.d.window, &h = c.h.window, &w = c.w.window;

    Sums sums = {};
    const int64_t packs_per_plane = c.in_channels * w.taps * kPacks;
    int64_t next_pack = (group * tiles.value() + tile) * (h.taps / kTapGroup) * d.taps * packs_per_plane;
    const uint64_t volume = d.size * h.size * w.size, first_channel = (sample * c.groups + group) * c.in_channels;
    for (int64_t tap_h = 0; tap_h < h.taps; tap_h += kTapGroup) {
      const uint64_t y = h.position(first_row, tap_h);
      const unsigned inside = h.template inside_from<kInputRows>(y);
      for (int64_t tap_d = 0; tap_d < d.taps; ++tap_d, next_pack += packs_per_plane) {
        const uint64_t z = d.position(plane, tap_d);
        if (z >= d.size) continue;
        const Pack<T>* tap_weights = weights + next_pack;
        uint64_t row = first_channel * volume + (z * h.size + y) * w.size;
        for (int64_t channel = 0; channel < c.in_channels; ++channel, row += volume) {
          uint64_t x = w.position(column, 0);
#pragma unroll 1
          for (int64_t tap_w = 0; tap_w < w.taps; ++tap_w, x += w.tap_step, tap_weights += kPacks)
            add_tap_group(sums, Cursor(in, format, row + x), x < w.size ? inside : 0, tap_weights);
        }
      }
    }

    const int64_t offset = c.d.results.start + plane * c.d.results.step + c.h.results.start +
                           first_row * c.h.results.step + c.w.results.start + column * c.w.results.step;
    TW_UNROLLED (i, kChannels) {
      if (tile * kChannels + i >= c.out_channels) break;
      const int64_t channel = group * c.out_channels + tile * kChannels + i;
      const T bias_value = bias != nullptr ? format.widen(bias[channel]) : 0;
      Stored* first_output = out + (sample * c.groups * c.out_channels + channel) * c.out_volume + offset;
      TW_UNROLLED (row, kRows) {
        if (first_row + row < c.h.results.count)
          first_output[row * c.h.results.step] = format.round<Stored>(sums[row][i] + bias_value);
      }
    }
  }

  DirectConvShape c;
  FastDivmod columns, row_blocks, planes, tiles, groups;
  uint64_t row_step;
  Format format;
  const Stored* in;
  const Pack<T>* weights;
  const Stored* bias;
  Stored* out;
};

template <class T, int kChannels, int kTapGroup>
void launch_direct(const StreamGuard& guard, const DirectConvShape& c, const ConvCall& call) {
  using Kernel = DirectConv<T, kChannels, kTapGroup>;
  const int64_t tiles = ceil_div(c.out_channels, kChannels), row_blocks = ceil_div(c.h.results.count, Kernel::kRows);
  const int64_t slots = Kernel::kPacks * Kernel::kPackSize;
  const int64_t weights =
      c.groups * tiles * (c.h.taps.count / kTapGroup) * c.d.taps.count * c.in_channels * c.w.taps.count * slots;
  const Scratch<Wide<T>> packed(guard, weights);
  if (weights > 0)
    launch(guard,
           PackWeights<T>{c, kTapGroup, kChannels, slots, call.dtype, static_cast<const T*>(call.w), packed.data()},
           weights);
  const bool forward = call.pass == ConvPass::Forward;
  launch(guard,
         Kernel{c, c.w.results.count, row_blocks, c.d.results.count, tiles, c.groups, c.h.window.step * c.w.window.size,
                call.dtype, static_cast<const T*>(forward ? call.x : call.y),
                reinterpret_cast<const Pack<Wide<T>>*>(packed.data()), static_cast<const T*>(call.bias),
                static_cast<T*>(forward ? call.y : call.x)},
         c.batch * c.groups * tiles * c.d.results.count * row_blocks * c.w.results.count);
}

Axis forward_axis(const ConvAxis& axis) { return {Window::of(axis), {axis.out, 0, 1}, {axis.kernel, 0, 1}}; }

// One phase of the input gradient, for the inputs at phase, phase + stride, and so on. Tap t contributes if the stride
// divides phase + padding - t * dilation. The quotient is then the position in y that the phase's first input reads.
Axis gradient_axis(const ConvAxis& axis, int64_t phase) {
  const auto reach = [&](int64_t tap) { return phase + axis.padding - tap * axis.dilation; };
  const int64_t common = std::gcd(axis.stride, axis.dilation), period = axis.stride / common;
  int64_t last = axis.kernel - 1;
  while (last >= 0 && reach(last) % axis.stride != 0) --last;
  const int64_t taps = last < 0 ? 0 : last / period + 1, results = ceil_div(axis.in - phase, axis.stride);
  const Window window{taps, static_cast<uint64_t>(axis.out),
                      taps > 0 ? static_cast<uint64_t>(reach(last) / axis.stride) : 0, 1,
                      static_cast<uint64_t>(axis.dilation / common)};
  return {window, {results, phase, results > 1 ? axis.stride : 0}, {taps, last, taps > 1 ? -period : 0}};
}

// Runs the forward pass, or one phase of the input gradient. The axes' ranges are first scaled from indices to offsets.
void run_phase(const StreamGuard& guard, const ConvCall& call, const Axis& d, const Axis& h, const Axis& w) {
  const ConvShape& shape = call.shape;
  const bool forward = call.pass == ConvPass::Forward;
  const int64_t inputs = shape.in_channels / shape.groups, outputs = shape.out_channels / shape.groups;
  DirectConvShape c{d, h, w, shape.batch, shape.groups, forward ? inputs : outputs, forward ? outputs : inputs, 0,
                    0, 1, 1};
  Axis* const axes[] = {&c.d, &c.h, &c.w};
  for (int i = 2; i >= 0; --i) {
    const auto scale = [](StridedRange& range, int64_t& stride, int64_t size) {
      range = {range.count, range.start * stride, range.step * stride};
      stride *= size;
    };
    scale(axes[i]->results, c.out_volume, forward ? shape.axes[i].out : shape.axes[i].in);
    scale(axes[i]->taps, c.filter_size, shape.axes[i].kernel);
  }
  c.in_filter_step = forward ? c.filter_size : inputs * c.filter_size;
  c.out_filter_step = forward ? inputs * c.filter_size : c.filter_size;

  dispatch_stored<AllFloats>(call.dtype, [&]<class T>(T) {
    visit_tap_group(c.h.window.tap_group(), [&]<int kTapGroup>(Constant<kTapGroup>) {
      visit_tile_channels<6>(c.out_channels, [&]<int kChannels>(Constant<kChannels>) {
        launch_direct<T, kChannels, kTapGroup>(guard, c, call);
      });
    });
  });
}

}  // namespace

void conv_direct(const StreamGuard& guard, const ConvCall& call) {
  const auto& [d, h, w] = call.shape.axes;
  if (call.pass == ConvPass::Forward) return run_phase(guard, call, forward_axis(d), forward_axis(h), forward_axis(w));
  for (int64_t z = 0; z < std::min(d.stride, d.in); ++z) {
    for (int64_t y = 0; y < std::min(h.stride, h.in); ++y) {
      for (int64_t x = 0; x < std::min(w.stride, w.in); ++x)
        run_phase(guard, call, gradient_axis(d, z), gradient_axis(h, y), gradient_axis(w, x));
    }
  }
}

}  // namespace tapewatch::detail::gpu
