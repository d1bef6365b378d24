// Extrema, products, running sums and sorting along one dim, and the maxima of windows.
#include <bit>

#include "core/kernels/ordering.h"
#include "core/kernels/scaled_product.h"
#include "cuda/runtime/kernel.cuh"

namespace tapewatch::detail::gpu {
namespace {

constexpr int64_t kWantedThreads = 1 << 18;
constexpr int64_t kLeastSteps = 32;  // of a thread

// Where lines are too few to fill the card, each is cut into pieces, whose results [outer, pieces, inner] are lines in
// turn. A team of neighbouring lanes takes a piece.
struct Pieces {
  Pieces(AxisShape given, int team_size)
      : lines(given),
        length(std::max(kLeastSteps * team_size,
                        ceil_div(given.extent, ceil_div(kWantedThreads, given.outer * given.inner * team_size)))),
        count(ceil_div(given.extent, length)),
        inner(given.inner) {}
  AxisShape results() const { return {lines.outer, count.value(), lines.inner}; }
  int64_t teams() const { return lines.outer * count.value() * lines.inner; }

  struct Piece {
    int64_t line, begin, end;  // the first is an offset, and the others count steps; empty past the last piece
  };
  __device__ Piece of_team(int64_t team) const {
    const int64_t column = inner.divmod(team), begin = count.divmod(team) * length;
    if (team >= lines.outer) return {0, 0, 0};
    return {team * lines.extent * lines.inner + column, begin,
            begin + length < lines.extent ? begin + length : lines.extent};
  }

  AxisShape lines;
  int64_t length;
  FastDivmod count, inner;
};

template <class T>
struct FindExtrema {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const int64_t team = team_size == 1 ? thread_number() : thread_number() / kWarp;
    const int member = lane_number() % team_size;
    const auto piece = pieces.of_team(team);
    T best{};
    int64_t step_of_best = -1;
    const auto offer = [&](T value, int64_t step) {
      const bool wins =
          step_of_best < 0 || beats(value, best, largest) || (step < step_of_best && !beats(best, value, largest));
      if (step < 0 || !wins) return;
      best = value;
      step_of_best = step;
    };
    for (int64_t step = piece.begin + member; step < piece.end; step += team_size)
      offer(in[piece.line + step * pieces.lines.inner], step);
    for (int distance = team_size / 2; distance > 0; distance /= 2) {
      const auto value = static_cast<T>(__shfl_xor_sync(kAllLanes, +best, distance));
      offer(value, __shfl_xor_sync(kAllLanes, step_of_best, distance));
    }
    if (member != 0 || step_of_best < 0) return;
    out[team] = best;
    indices[team] = in_indices != nullptr ? in_indices[piece.line + step_of_best * pieces.lines.inner] : step_of_best;
  }

  Pieces pieces;
  int team_size;
  bool largest;
  const T* in;
  const int64_t* in_indices;  // if the input is the result of an earlier stage
  T* out;
  int64_t* indices;
};

template <class T>
void find_extrema(const StreamGuard& work, const AxisCall& call, const int64_t* in_indices, bool largest) {
  const int team_size = call.shape.inner == 1 && call.shape.extent >= kWarp ? kWarp : 1;
  const Pieces pieces(call.shape, team_size);
  const bool is_last = pieces.count.value() == 1;
  const Scratch<T> values(work, is_last ? 0 : pieces.teams());
  const Scratch<int64_t> indices(work, is_last ? 0 : pieces.teams());
  launch(
      work,
      FindExtrema<T>{pieces, team_size, largest, static_cast<const T*>(call.in), in_indices,
                     is_last ? static_cast<T*>(call.out) : values.data(), is_last ? call.indices.data : indices.data()},
      pieces.teams() * team_size);
  if (!is_last)
    find_extrema<T>(work, {call.dtype, pieces.results(), values.data(), call.out, call.indices}, indices.data(),
                    largest);
}

// A thread multiplies a piece of elements, or of the Factors of an earlier stage. Without `partial`, a piece is a whole
// line, and it writes the product.
template <class In, class T>
struct MultiplyAlong {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const auto piece = pieces.of_team(thread_number());
    if (piece.end == 0) return;
    Factors factors;
    for (int64_t step = piece.begin; step < piece.end; ++step) factors.add(in[piece.line + step * pieces.lines.inner]);
    if (partial != nullptr) {
      partial[thread_number()] = factors;
    } else {
      out[thread_number()] = static_cast<T>(factors.product());
    }
  }

  Pieces pieces;
  const In* in;
  Factors* partial;
  T* out;
};

// Into `whole`, or else as products into `out`.
template <class In, class T>
void multiply_along(const StreamGuard& work, AxisShape lines, const In* in, Factors* whole, T* out) {
  const Pieces pieces(lines, 1);
  const bool is_last = pieces.count.value() == 1;
  const Scratch<Factors> partial(work, is_last ? 0 : pieces.teams());
  launch(work, MultiplyAlong<In, T>{pieces, in, is_last ? whole : partial.data(), out}, pieces.teams());
  if (!is_last) multiply_along<Factors>(work, pieces.results(), partial.data(), whole, out);
}

template <class T>
struct FactorGradients {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const int64_t i = thread_number();
    if (i >= count) return;
    int64_t block = i;
    const int64_t column = inner.divmod(block);
    extent.divmod(block);
    const int64_t line = block * inner.value() + column;
    out[i] = static_cast<T>(factors[line].gradient_of(in[i], gradient[line]));
  }

  int64_t count;
  FastDivmod extent, inner;
  const Factors* factors;
  const T *in, *gradient;
  T* out;
};

// Without `out`, it writes each piece's total to `totals`. With it, `totals` is null or has their running sums.
template <class T>
struct AddAlong {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const auto piece = pieces.of_team(thread_number());
    const AxisShape& lines = pieces.lines;
    TotalOf<T> total = out != nullptr && piece.begin > 0 ? totals[thread_number() - lines.inner] : 0;
    for (int64_t step = piece.begin; step < piece.end; ++step) {
      const int64_t offset = piece.line + (backwards ? lines.extent - 1 - step : step) * lines.inner;
      total += static_cast<TotalOf<T>>(in[offset]);
      if (out != nullptr) out[offset] = static_cast<T>(total);
    }
    if (out == nullptr && piece.end > 0) totals[thread_number()] = static_cast<Partial>(total);
  }

  using Partial = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;
  Pieces pieces;
  bool backwards;
  const T* in;
  T* out;
  Partial* totals;
};

template <class T>
void add_along(const StreamGuard& work, AxisShape lines, bool backwards, const T* in, T* out) {
  using Partial = typename AddAlong<T>::Partial;
  const Pieces pieces(lines, 1);
  const Scratch<Partial> totals(work, pieces.count.value() > 1 ? pieces.teams() : 0);
  if (pieces.count.value() > 1) {
    launch(work, AddAlong<T>{pieces, backwards, in, nullptr, totals.data()}, pieces.teams());
    add_along<Partial>(work, pieces.results(), false, totals.data(), totals.data());
  }
  launch(work, AddAlong<T>{pieces, backwards, in, out, totals.data()}, pieces.teams());
}

// Keys whose order is that of the values, with NaN last and the two zeros equal.
template <class T>
struct KeyValues {
  static constexpr int kThreads = 256;
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

  __device__ void operator()() const {
    const int64_t i = thread_number();
    if (i >= count) return;
    constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
    const T value = values[i] == 0 ? T{} : values[i];
    Bits bits;
    memcpy(&bits, &value, sizeof bits);
    bits = is_nan(value) ? ~Bits{} : std::is_floating_point_v<T> && value < 0 ? ~bits : bits ^ kSign;
    keyed[i] = {descending ? static_cast<Bits>(~bits) : bits, i};
  }

  const T* values;
  int64_t count;
  bool descending;
  KeyValue* keyed;
};

struct KeyRows {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    if (thread_number() >= count) return;
    int64_t row = keyed[thread_number()].value;
    const int64_t column = length.divmod(row);
    keyed[thread_number()] = {static_cast<uint64_t>(row), column};
  }

  KeyValue* keyed;
  int64_t count;
  FastDivmod length;
};

struct KeepColumns {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    int64_t row = thread_number();
    const int64_t place = kept.divmod(row);
    if (row < lines.outer) indices[thread_number()] = sorted[row * lines.extent + place].value;
  }

  const KeyValue* sorted;
  AxisShape lines;
  FastDivmod kept;
  int64_t* indices;
};

template <class T>
struct MaxPoolIndices {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    int64_t plane = thread_number(), out[3];
#pragma unroll
    for (int d = 2; d >= 0; --d) out[d] = outs[d].divmod(plane);
    if (plane >= call.planes) return;
    const int64_t start = plane * call.axes[0].in * call.axes[1].in * call.axes[2].in;
    call.positions[thread_number()] = window_maximum(static_cast<const T*>(call.in) + start, call.axes, out);
  }

  MaxPoolIndicesCall call;
  FastDivmod outs[3];
};

}  // namespace

void CudaBackend::run(const ArgReduceCall& call) {
  dispatch<AllTypes>(call.dtype, [&]<class T>(T) { find_extrema<T>(StreamGuard(*this), call, nullptr, call.largest); });
}

void CudaBackend::run(const ProdCall& call) {
  const StreamGuard work(*this);
  const AxisShape lines = call.shape;
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    const auto* const in = static_cast<const T*>(call.in);
    T* const out = static_cast<T*>(call.out);
    if (call.gradient == nullptr) return multiply_along(work, lines, in, nullptr, out);
    const Scratch<Factors> factors(work, lines.outer * lines.inner);
    multiply_along(work, lines, in, factors.data(), out);
    const int64_t count = lines.outer * lines.extent * lines.inner;
    launch(work,
           FactorGradients<T>{count, lines.extent, lines.inner, factors.data(), in,
                              static_cast<const T*>(call.gradient), out},
           count);
  });
}

void CudaBackend::run(const CumsumCall& call) {
  dispatch<FloatsAndInt64>(call.dtype, [&]<class T>(T) {
    add_along(StreamGuard(*this), call.shape, call.backwards, static_cast<const T*>(call.in),
              static_cast<T*>(call.out));
  });
}

// All the rows are sorted together by value, and then by row.
void CudaBackend::run(const SortCall& call) {
  const StreamGuard work(*this);
  const int64_t count = call.shape.outer * call.shape.extent;
  const Scratch<KeyValue> first(work, count), second(work, count);
  dispatch<FloatsAndInt64>(call.dtype, [&]<class T>(T) {
    launch(work, KeyValues<T>{static_cast<const T*>(call.in), count, call.descending, first.data()}, count);
  });
  KeyValue* sorted = sort_by_key(work, first.data(), second.data(), count, static_cast<int>(8 * size_of(call.dtype)));
  launch(work, KeyRows{sorted, count, call.shape.extent}, count);
  sorted = sort_by_key(work, sorted, sorted == first.data() ? second.data() : first.data(), count,
                       static_cast<int>(std::bit_width(static_cast<uint64_t>(call.shape.outer - 1))));
  launch(work, KeepColumns{sorted, call.shape, call.kept, call.indices}, call.shape.outer * call.kept);
}

void CudaBackend::run(const MaxPoolIndicesCall& call) {
  const int64_t depth = call.axes[0].out, height = call.axes[1].out, width = call.axes[2].out;
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    launch(StreamGuard(*this), MaxPoolIndices<T>{call, {depth, height, width}}, call.planes * depth * height * width);
  });
}

}  // namespace tapewatch::detail::gpu
