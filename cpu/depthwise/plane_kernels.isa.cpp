// The depthwise kernels that cpu/depthwise/plane_kernels.h declares.
#include "cpu/depthwise/kernels_3x3x3.h"
#include "cpu/runtime/tables.h"
#include "cpu/simd/tile.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

constexpr int kOutputPlanes = kRegisters == 32 ? kMaxOutputPlanes : 5;

// The length of the longest register tile that leaves room for an operand per output plane and one more value.
constexpr int tile_length(int output_planes, int limit) {
  const int fitting = (kRegisters - 1) / output_planes - 1;
  return fitting < limit ? fitting : limit;
}

template <class T>
TW_PORTABLE Vec<T> load_up_to(const T* from, int64_t count) {
  return count <= 0 ? 0 : Vec<T>::load(from, count < Vec<T>::kLanes ? count : Vec<T>::kLanes);
}

template <class T>
TW_PORTABLE void store_up_to(Vec<T> values, T* to, int64_t count) {
  if (count > 0) values.store(to, count < Vec<T>::kLanes ? count : Vec<T>::kLanes);
}

// Issues prefetches from a local copy of the streams, which stays in registers, and writes their addresses back.
class Prefetcher {
 public:
  TW_PORTABLE explicit Prefetcher(PrefetchPair& prefetch) : original_(prefetch), copy_(prefetch) {}
  TW_PORTABLE ~Prefetcher() {
    TW_UNROLLED (i, 2) original_.address[i] = copy_.address[i];
  }

  template <int kSteps>
  TW_PORTABLE void advance() {
    TW_UNROLLED (i, 2 * kSteps) {
      prefetch_line(copy_.address[i % 2]);
      copy_.address[i % 2] += copy_.step[i % 2];
    }
  }
  // Like advance<1>(), for steps that may be longer than a cache line.
  TW_PORTABLE void advance_lines() {
    TW_UNROLLED (i, 2) {
      for (uintptr_t byte = 0; byte < copy_.step[i]; byte += kCacheLineBytes) prefetch_line(copy_.address[i] + byte);
      copy_.address[i] += copy_.step[i];
    }
  }

 private:
  PrefetchPair& original_;
  PrefetchPair copy_;
};

// Calls `visit` with each row's offsets in the array and in the buffer.
template <class Visitor>
TW_PORTABLE void for_each_row(const PlaneLayout& layout, const Visitor& visit) {
  for (int64_t phase = 0; phase < layout.row_phases; ++phase) {
    int64_t offset = phase * layout.column_phases * layout.phase_elements;
    for (int64_t row = phase; row < layout.rows; row += layout.row_phases, offset += layout.pitch)
      visit(row * layout.row_stride, offset);
  }
}

// Calls `move(in_array, in_buffer, count)` for each `kWidth` elements of each row. The last count may be smaller.
template <int kWidth, int kPhases, class Move>
TW_PORTABLE void for_each_vector(const PlaneLayout& layout, PrefetchPair& prefetch, const Move& move) {
  Prefetcher prefetcher(prefetch);
  const int64_t whole = (layout.columns - 1) / kWidth * kWidth, rest = layout.columns - whole;
  for_each_row(layout, [&](int64_t row, int64_t offset) TW_INLINED {
    for (int64_t column = 0; column < whole; column += kWidth) {
      move(row + column, offset + column / kPhases, kWidth);
      prefetcher.advance<kPhases>();
    }
    prefetcher.advance<kPhases>();
    move(row + whole, offset + whole / kPhases, rest);
  });
}

template <class Move>
TW_PORTABLE void for_each_element(const PlaneLayout& layout, const Move& move) {
  for_each_row(layout, [&](int64_t row, int64_t offset) {
    for (int64_t phase = 0; phase < layout.column_phases; ++phase) {
      int64_t next = offset + phase * layout.phase_elements;
      for (int64_t column = phase; column < layout.columns; column += layout.column_phases) move(row + column, next++);
    }
  });
}

template <class T>
void pack(const T* array, const PlaneLayout& given, T* buffer, PrefetchPair& prefetch) {
  constexpr int kLanes = Vec<T>::kLanes;
  const PlaneLayout layout = given;  // a local copy, which stores cannot alias
  if (layout.column_phases > 2)
    return for_each_element(layout, [&](int64_t from, int64_t to) { buffer[to] = array[from]; });
  if (layout.column_phases == 1) {
    return for_each_vector<kLanes, 1>(layout, prefetch, [&](int64_t from, int64_t to, int64_t count) {
      Vec<T>::load(array + from, count).store(buffer + to);
    });
  }
  for_each_vector<2 * kLanes, 2>(layout, prefetch, [&](int64_t from, int64_t to, int64_t count) {
    const Vec<T> low = load_up_to(array + from, count), high = load_up_to(array + from + kLanes, count - kLanes);
    every_second<0>(low, high, std::make_index_sequence<kLanes>()).store(buffer + to);
    every_second<1>(low, high, std::make_index_sequence<kLanes>()).store(buffer + to + layout.phase_elements);
  });
}

template <class T>
void unpack(const T* buffer, const PlaneLayout& given, T* array, PrefetchPair& prefetch) {
  constexpr int kLanes = Vec<T>::kLanes;
  const PlaneLayout layout = given;
  if (layout.column_phases > 2)
    return for_each_element(layout, [&](int64_t to, int64_t from) { array[to] = buffer[from]; });
  if (layout.column_phases == 1) {
    return for_each_vector<kLanes, 1>(layout, prefetch, [&](int64_t to, int64_t from, int64_t count) {
      Vec<T>::load(buffer + from).store(array + to, count);
    });
  }
  for_each_vector<2 * kLanes, 2>(layout, prefetch, [&](int64_t to, int64_t from, int64_t count) {
    const Vec<T> even = Vec<T>::load(buffer + from), odd = Vec<T>::load(buffer + from + layout.phase_elements);
    store_up_to(interleave<0>(even, odd, std::make_index_sequence<kLanes>()), array + to, count);
    store_up_to(interleave<1>(even, odd, std::make_index_sequence<kLanes>()), array + to + kLanes, count - kLanes);
  });
}

template <class T, int kCount>
void forward(PlaneJob<T>& given, const OutputPlanes& output_planes, const T* filter, unsigned is_first, T bias) {
  constexpr int kLanes = Vec<T>::kLanes;
  const PlaneJob<T> job = given;
  Prefetcher prefetcher(given.prefetch);
  T* planes[kCount];
  const T* slices[kCount];
  TW_UNROLLED (i, kCount) {
    planes[i] = job.ring_buffer + output_planes.offsets[i];
    slices[i] = filter + output_planes.filter_offsets[i];
  }
  in_blocks<tile_length(kCount, 8)>(0, job.vectors, [&]<int kVectors>(int64_t first) TW_INLINED {
    Tile<T, kVectors, kCount> tile;
    TW_UNROLLED (i, kCount) {
      if ((is_first >> i & 1) != 0) {
        TW_UNROLLED (v, kVectors) tile.sums[v][i] = bias;
      } else {
        TW_UNROLLED (v, kVectors) tile.sums[v][i] = Vec<T>::load(planes[i] + (first + v) * kLanes);
      }
    }
    const T* const input = job.input_plane + first * kLanes;
    for (const PlaneTap *tap = job.taps, *end = tap + job.tap_count; tap != end; ++tap) {
      prefetcher.advance<2>();
      const T* shifted = input + tap->offset;
      tile.add_product([&](int v) { return Vec<T>::load(shifted + v * kLanes); },
                       [&](int i) { return Vec<T>(slices[i][tap->weight]); });
    }
    tile.for_each([&](int v, int i, Vec<T>& sum) { sum.store(planes[i] + (first + v) * kLanes); });
  });
}

template <class T, int kCount>
void backward_weight(PlaneJob<T>& job, const OutputPlanes& output_planes, T* sums) {
  constexpr int kLanes = Vec<T>::kLanes;
  in_blocks<tile_length(kCount, 9)>(0, job.tap_count, [&]<int kTaps>(int64_t first) {
    Prefetcher prefetcher(job.prefetch);
    const PlaneTap* const taps = job.taps + first;
    const T *planes[kCount], *shifted[kTaps];
    TW_UNROLLED (i, kCount) planes[i] = job.ring_buffer + output_planes.offsets[i];
    TW_UNROLLED (t, kTaps) shifted[t] = job.input_plane + taps[t].offset;
    Tile<T, kTaps, kCount> tile;
    tile.for_each([](int, int, Vec<T>& sum) { sum = 0; });
    for (int64_t offset = 0, end = job.vectors * kLanes; offset < end; offset += kLanes) {
      prefetcher.advance<2>();
      tile.add_product([&](int t) { return Vec<T>::load(shifted[t] + offset); },
                       [&](int i) { return Vec<T>::load(planes[i] + offset); });
    }
    tile.for_each([&](int t, int i, Vec<T>& sum) {
      T* total = sums + (output_planes.filter_offsets[i] + taps[t].weight) * kLanes;
      (Vec<T>::load(total) + sum).store(total);
    });
  });
}

template <class T>
void flush(T* sums, int64_t count, double* totals) {
  constexpr int kLanes = Vec<T>::kLanes;
  for (int64_t i = 0; i < count; ++i, sums += kLanes) {
    totals[i] += sum_of_lanes(Vec<T>::load(sums));
    Vec<T>(0).store(sums);
  }
}

template <class T>
void interleaved_forward(InterleavedJob<T>& given) {
  const InterleavedJob<T> job = given;
  Prefetcher prefetcher(given.prefetch);
  for (const TapGroup* group = job.groups; group != job.end; ++group) {
    in_blocks<8>(0, group->position_count, [&]<int kPositions>(int64_t first) TW_INLINED {
      const InterleavedPosition* const positions = group->positions + first;
      const T* input[kPositions];
      Vec<T> sums[kPositions];
      TW_UNROLLED (i, kPositions) {
        prefetcher.advance_lines();
        input[i] = job.input + positions[i].input;
        sums[i] = Vec<T>::load(job.bias);
      }
      for (const PlaneTap *tap = group->taps, *end = tap + group->tap_count; tap != end; ++tap) {
        const Vec<T> weight = Vec<T>::load(job.filter + tap->weight);
        TW_UNROLLED (i, kPositions) sums[i] = sums[i] + weight * Vec<T>::load(input[i] + tap->offset);
      }
      TW_UNROLLED (i, kPositions) sums[i].store(job.output + positions[i].output);
    });
  }
}

template <class T>
void interleaved_backward_weight(InterleavedJob<T>& given) {
  const InterleavedJob<T> job = given;
  Prefetcher prefetcher(given.prefetch);
  for (const TapGroup* group = job.groups; group != job.end; ++group) {
    in_blocks<9>(0, group->tap_count, [&]<int kTaps>(int64_t first) TW_INLINED {
      const PlaneTap* const taps = group->taps + first;
      int64_t offsets[kTaps];
      Vec<T> sums[kTaps];
      TW_UNROLLED (t, kTaps) {
        offsets[t] = taps[t].offset;
        sums[t] = 0;
      }
      for (const InterleavedPosition *position = group->positions, *end = position + group->position_count;
           position != end; ++position) {
        if (first == 0) prefetcher.advance_lines();
        const Vec<T> gradient = Vec<T>::load(job.output + position->output);
        const T* const input = job.input + position->input;
        TW_UNROLLED (t, kTaps) sums[t] = sums[t] + gradient * Vec<T>::load(input + offsets[t]);
      }
      TW_UNROLLED (t, kTaps) (Vec<T>::load(job.filter + taps[t].weight) + sums[t]).store(job.filter + taps[t].weight);
    });
  }
}

template <class T, int... kCounts>
constexpr PlaneKernels<T> kernels_with(std::integer_sequence<int, kCounts...> /*unused*/) {
  return {kOutputPlanes,
          pack<T>,
          unpack<T>,
          {forward<T, kCounts + 1>...},
          {backward_weight<T, kCounts + 1>...},
          flush<T>,
          interleaved_forward<T>,
          interleaved_backward_weight<T>,
#ifdef __AVX512F__
          {{forward_3x3x3<T, 1>, forward_3x3x3<T, 2>},
           {backward_input_3x3x3<T, 1>, backward_input_3x3x3<T, 2>},
           {backward_weight_3x3x3<T, 1>, backward_weight_3x3x3<T, 2>}}
#endif
  };
}

constexpr auto kAllCounts = std::make_integer_sequence<int, kOutputPlanes>();

}  // namespace

constinit const PerFloatType<PlaneKernels> kPlaneKernels = {kernels_with<float>(kAllCounts),
                                                            kernels_with<double>(kAllCounts)};

}  // namespace tapewatch::detail::cpu::TW_ISA
