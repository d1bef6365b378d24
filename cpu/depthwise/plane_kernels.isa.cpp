// See cpu/depthwise/plane_kernels.h.
#include "cpu/depthwise/kernels_3x3x3.h"
#include "cpu/runtime/tables.h"
#include "cpu/simd/tile.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

constexpr int kPartners = kRegisters == 32 ? kMostPartners : 5;

// What fits in the registers beside one operand for each partner, and a spare.
constexpr int tile_length(int output_planes, int most) {
  const int fitting = (kRegisters - 1) / output_planes - 1;
  return fitting < most ? fitting : most;
}

template <class T>
TW_PORTABLE Vec<T> load_up_to(const T* from, int64_t count) {
  return count <= 0 ? 0 : Vec<T>::load(from, count < Vec<T>::kLanes ? count : Vec<T>::kLanes);
}

template <class T>
TW_PORTABLE void store_up_to(Vec<T> values, T* to, int64_t count) {
  if (count > 0) values.store(to, count < Vec<T>::kLanes ? count : Vec<T>::kLanes);
}

// Works on a copy, which stays in registers.
class Fetcher {
 public:
  TW_PORTABLE explicit Fetcher(Upcoming& upcoming) : given_(upcoming), own_(upcoming) {}
  TW_PORTABLE ~Fetcher() {
    TW_UNROLLED (i, 2) given_.next[i] = own_.next[i];
  }

  template <int kBeats>
  TW_PORTABLE void advance() {
    TW_UNROLLED (i, 2 * kBeats) {
      prefetch_line(own_.next[i % 2]);
      own_.next[i % 2] += own_.bytes_per_beat[i % 2];
    }
  }
  // For a beat that may be longer than a line.
  TW_PORTABLE void advance_lines() {
    TW_UNROLLED (i, 2) {
      for (uintptr_t byte = 0; byte < own_.bytes_per_beat[i]; byte += kLineBytes) prefetch_line(own_.next[i] + byte);
      own_.next[i] += own_.bytes_per_beat[i];
    }
  }

 private:
  Upcoming& given_;
  Upcoming own_;
};

// Calls `visit` with each row's offsets in the array and in the buffer.
template <class Visitor>
TW_PORTABLE void for_each_row(const PlaneLayout& layout, const Visitor& visit) {
  for (int64_t phase = 0; phase < layout.row_phases; ++phase) {
    int64_t place = phase * layout.column_phases * layout.phase_elements;
    for (int64_t row = phase; row < layout.rows; row += layout.row_phases, place += layout.pitch)
      visit(row * layout.row_stride, place);
  }
}

// Calls `move(in_array, in_buffer, count)` for runs of `kWidth` elements of the array, and a shorter last one.
template <int kWidth, int kPhases, class Move>
TW_PORTABLE void for_each_run(const PlaneLayout& layout, Upcoming& upcoming, const Move& move) {
  Fetcher fetcher(upcoming);
  const int64_t whole = (layout.columns - 1) / kWidth * kWidth, rest = layout.columns - whole;
  for_each_row(layout, [&](int64_t row, int64_t place) TW_INLINED {
    for (int64_t column = 0; column < whole; column += kWidth) {
      move(row + column, place + column / kPhases, kWidth);
      fetcher.advance<kPhases>();
    }
    fetcher.advance<kPhases>();
    move(row + whole, place + whole / kPhases, rest);
  });
}

template <class Move>
TW_PORTABLE void for_each_element(const PlaneLayout& layout, const Move& move) {
  for_each_row(layout, [&](int64_t row, int64_t place) {
    for (int64_t phase = 0; phase < layout.column_phases; ++phase) {
      int64_t next = place + phase * layout.phase_elements;
      for (int64_t column = phase; column < layout.columns; column += layout.column_phases) move(row + column, next++);
    }
  });
}

template <class T>
void pack(const T* array, const PlaneLayout& given, T* buffer, Upcoming& upcoming) {
  constexpr int kLanes = Vec<T>::kLanes;
  const PlaneLayout layout = given;  // which no store can change
  if (layout.column_phases > 2)
    return for_each_element(layout, [&](int64_t from, int64_t to) { buffer[to] = array[from]; });
  if (layout.column_phases == 1) {
    return for_each_run<kLanes, 1>(layout, upcoming, [&](int64_t from, int64_t to, int64_t count) {
      Vec<T>::load(array + from, count).store(buffer + to);
    });
  }
  for_each_run<2 * kLanes, 2>(layout, upcoming, [&](int64_t from, int64_t to, int64_t count) {
    const Vec<T> low = load_up_to(array + from, count), high = load_up_to(array + from + kLanes, count - kLanes);
    every_second<0>(low, high, std::make_index_sequence<kLanes>()).store(buffer + to);
    every_second<1>(low, high, std::make_index_sequence<kLanes>()).store(buffer + to + layout.phase_elements);
  });
}

template <class T>
void unpack(const T* buffer, const PlaneLayout& given, T* array, Upcoming& upcoming) {
  constexpr int kLanes = Vec<T>::kLanes;
  const PlaneLayout layout = given;
  if (layout.column_phases > 2)
    return for_each_element(layout, [&](int64_t to, int64_t from) { array[to] = buffer[from]; });
  if (layout.column_phases == 1) {
    return for_each_run<kLanes, 1>(layout, upcoming, [&](int64_t to, int64_t from, int64_t count) {
      Vec<T>::load(buffer + from).store(array + to, count);
    });
  }
  for_each_run<2 * kLanes, 2>(layout, upcoming, [&](int64_t to, int64_t from, int64_t count) {
    const Vec<T> even = Vec<T>::load(buffer + from), odd = Vec<T>::load(buffer + from + layout.phase_elements);
    store_up_to(interleave<0>(even, odd, std::make_index_sequence<kLanes>()), array + to, count);
    store_up_to(interleave<1>(even, odd, std::make_index_sequence<kLanes>()), array + to + kLanes, count - kLanes);
  });
}

template <class T, int kCount>
void spread(PlaneJob<T>& given, const OutputPlanes& output_planes, const T* filter, unsigned fresh, T start) {
  constexpr int kLanes = Vec<T>::kLanes;
  const PlaneJob<T> job = given;
  Fetcher fetcher(given.upcoming);
  T* planes[kCount];
  const T* slices[kCount];
  TW_UNROLLED (i, kCount) {
    planes[i] = job.ring + output_planes.places[i];
    slices[i] = filter + output_planes.weights[i];
  }
  in_runs<tile_length(kCount, 8)>(0, job.vectors, [&]<int kVectors>(int64_t first) TW_INLINED {
    Tile<T, kVectors, kCount> tile;
    TW_UNROLLED (i, kCount) {
      if ((fresh >> i & 1) != 0) {
        TW_UNROLLED (v, kVectors) tile.sums[v][i] = start;
      } else {
        TW_UNROLLED (v, kVectors) tile.sums[v][i] = Vec<T>::load(planes[i] + (first + v) * kLanes);
      }
    }
    const T* const held = job.held + first * kLanes;
    for (const PlaneTap *tap = job.taps, *end = tap + job.tap_count; tap != end; ++tap) {
      fetcher.advance<2>();
      const T* shifted = held + tap->offset;
      tile.add_product([&](int v) { return Vec<T>::load(shifted + v * kLanes); },
                       [&](int i) { return Vec<T>(slices[i][tap->weight]); });
    }
    tile.for_each([&](int v, int i, Vec<T>& sum) { sum.store(planes[i] + (first + v) * kLanes); });
  });
}

template <class T, int kCount>
void correlate(PlaneJob<T>& job, const OutputPlanes& output_planes, T* sums) {
  constexpr int kLanes = Vec<T>::kLanes;
  in_runs<tile_length(kCount, 9)>(0, job.tap_count, [&]<int kTaps>(int64_t first) {
    Fetcher fetcher(job.upcoming);
    const PlaneTap* const taps = job.taps + first;
    const T *planes[kCount], *shifted[kTaps];
    TW_UNROLLED (i, kCount) planes[i] = job.ring + output_planes.places[i];
    TW_UNROLLED (t, kTaps) shifted[t] = job.held + taps[t].offset;
    Tile<T, kTaps, kCount> tile;
    tile.for_each([](int, int, Vec<T>& sum) { sum = 0; });
    for (int64_t place = 0, end = job.vectors * kLanes; place < end; place += kLanes) {
      fetcher.advance<2>();
      tile.add_product([&](int t) { return Vec<T>::load(shifted[t] + place); },
                       [&](int i) { return Vec<T>::load(planes[i] + place); });
    }
    tile.for_each([&](int t, int i, Vec<T>& sum) {
      T* total = sums + (output_planes.weights[i] + taps[t].weight) * kLanes;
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
void gather_lanes(LaneJob<T>& given) {
  const LaneJob<T> job = given;
  Fetcher fetcher(given.upcoming);
  for (const InterleavedVolumes* group = job.groups; group != job.end; ++group) {
    in_runs<8>(0, group->place_count, [&]<int kPlaces>(int64_t first) TW_INLINED {
      const LanePlace* const places = group->places + first;
      const T* read[kPlaces];
      Vec<T> sums[kPlaces];
      TW_UNROLLED (i, kPlaces) {
        fetcher.advance_lines();
        read[i] = job.read + places[i].read;
        sums[i] = Vec<T>::load(job.bias);
      }
      for (const PlaneTap *tap = group->taps, *end = tap + group->tap_count; tap != end; ++tap) {
        const Vec<T> weight = Vec<T>::load(job.filter + tap->weight);
        TW_UNROLLED (i, kPlaces) sums[i] = sums[i] + weight * Vec<T>::load(read[i] + tap->offset);
      }
      TW_UNROLLED (i, kPlaces) sums[i].store(job.result + places[i].result);
    });
  }
}

template <class T>
void correlate_lanes(LaneJob<T>& given) {
  const LaneJob<T> job = given;
  Fetcher fetcher(given.upcoming);
  for (const InterleavedVolumes* group = job.groups; group != job.end; ++group) {
    in_runs<9>(0, group->tap_count, [&]<int kTaps>(int64_t first) TW_INLINED {
      const PlaneTap* const taps = group->taps + first;
      int64_t offsets[kTaps];
      Vec<T> sums[kTaps];
      TW_UNROLLED (t, kTaps) {
        offsets[t] = taps[t].offset;
        sums[t] = 0;
      }
      for (const LanePlace *place = group->places, *end = place + group->place_count; place != end; ++place) {
        if (first == 0) fetcher.advance_lines();
        const Vec<T> gradient = Vec<T>::load(job.result + place->result);
        const T* const read = job.read + place->read;
        TW_UNROLLED (t, kTaps) sums[t] = sums[t] + gradient * Vec<T>::load(read + offsets[t]);
      }
      TW_UNROLLED (t, kTaps) (Vec<T>::load(job.filter + taps[t].weight) + sums[t]).store(job.filter + taps[t].weight);
    });
  }
}

template <class T, int... kCounts>
constexpr PlaneKernels<T> kernels_with(std::integer_sequence<int, kCounts...> /*unused*/) {
  return {kPartners,
          pack<T>,
          unpack<T>,
          {spread<T, kCounts + 1>...},
          {correlate<T, kCounts + 1>...},
          flush<T>,
          gather_lanes<T>,
          correlate_lanes<T>,
#ifdef __AVX512F__
          {{cube_forward<T, 1>, cube_forward<T, 2>},
           {cube_input_gradient<T, 1>, cube_input_gradient<T, 2>},
           {cube_weight_gradient<T, 1>, cube_weight_gradient<T, 2>}}
#endif
  };
}

constexpr auto kAllCounts = std::make_integer_sequence<int, kPartners>();

}  // namespace

constinit const PerFloatType<PlaneKernels> kPlaneKernels = {kernels_with<float>(kAllCounts),
                                                            kernels_with<double>(kAllCounts)};

}  // namespace tapewatch::detail::cpu::TW_ISA
