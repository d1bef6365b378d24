// SpMM and SDDMM on a CSR graph. Adjacent threads take adjacent channels, 16 bytes each if the alignment allows, and
// then the next row or edge, so that no lane is idle when there are few channels.
#include <bit>

#include "core/backend/graph_calls.h"
#include "core/kernels/ordering.h"
#include "cuda/reduce/segmented_reduce.cuh"
#include "cuda/runtime/stored.cuh"

namespace tapewatch::detail::gpu {
namespace {

// weight * value, except that zero times infinity or NaN is zero.
template <class T>
__device__ T weighted(T weight, T value) {
  return weight != 0 && value != 0 ? weight * value : 0;
}

// The loads that both kernels share, in packs of kWidth channels. `i` is a position in the CSR's list of edges.
template <class Stored, int kWidth, bool kOnlyWinners>
struct EdgeReader {
  using T = Wide<Stored>;
  using Value = Pack<T, kWidth>;

  __device__ Format format() const { return call.dtype; }
  __device__ Pack<Stored, kWidth>& stored_at_row(const EdgeArrays& arrays, int64_t row, const Coordinates& at) const {
    return static_cast<Pack<Stored, kWidth>*>(arrays.at_rows)[(at.outer * call.csr.rows + row) * packs + at.inner];
  }
  __device__ Value at_row(const EdgeArrays& arrays, int64_t row, const Coordinates& at) const {
    const Pack<Stored, kWidth> loaded = stored_at_row(arrays, row, at);
    return format().widen(loaded);
  }
  __device__ Value at_neighbour(const EdgeArrays& arrays, int64_t i, const Coordinates& at) const {
    const int64_t node = at.outer * call.csr.neighbour_count + call.csr.neighbours[i];
    const auto loaded = static_cast<const Pack<Stored, kWidth>*>(arrays.at_neighbours)[node * packs + at.inner];
    return format().widen(loaded);
  }
  __device__ T weight(const EdgeArrays& arrays, int64_t i, const Coordinates& at) const {
    if (arrays.weights == nullptr) return 1;
    return format().widen(
        static_cast<const Stored*>(arrays.weights)[at.outer * arrays.weight_stride + call.csr.edges[i]]);
  }
  __device__ int64_t key_at(int64_t i) const { return call.csr.row_of_edge[call.csr.edges[i]]; }

  // Zeroes the channels in which edge i did not give the forward max or min; see `winners` in EdgeCall.
  __device__ Value without_losers(Value terms, int64_t i, const Coordinates& at, int64_t row) const {
    if constexpr (kOnlyWinners) {
      const Value row_values = at_row(call.winners, row, at), neighbour_values = at_neighbour(call.winners, i, at);
      const T factor = weight(call.winners, i, at);
      TW_UNROLLED (c, kWidth) {
        const T message = weighted(factor, call.rows_are_targets ? neighbour_values.values[c] : row_values.values[c]);
        if (message != (call.rows_are_targets ? row_values.values[c] : neighbour_values.values[c]) && !is_nan(message))
          terms.values[c] = 0;
      }
    }
    return terms;
  }

  EdgeCall call;
  int64_t packs;
};

// SpMM as a segmented reduction, where a segment is a row's edges. See Note [Segmented reduction].
template <class Stored, int kWidth, bool kOnlyWinners, bool kIsMaxOrMin>
struct SpmmRows : EdgeReader<Stored, kWidth, kOnlyWinners> {
  using T = Wide<Stored>;
  using Value = Pack<T, kWidth>;

  __device__ bool find_segment(int64_t row, const Coordinates& /*at*/, Segment& segment) const {
    segment = {row, this->call.csr.row_offsets[row], this->call.csr.row_offsets[row + 1]};
    return true;
  }
  __device__ Value load(int64_t i, const Coordinates& at, int64_t row) const {
    Value terms = this->at_neighbour(this->call.arrays, i, at);
    const T factor = this->weight(this->call.arrays, i, at);
#pragma unroll
    for (T& value : terms.values) value = weighted(factor, value);
    return this->without_losers(terms, i, at, row);
  }
  __device__ Value initial(const Segment& segment, const Coordinates& at) const {
    return kIsMaxOrMin && segment.begin < segment.end ? load(segment.begin, at, segment.key) : Value{};
  }
  __device__ Value reduce(Value a, const Value b) const {
    TW_UNROLLED (c, kWidth)
      a.values[c] = kIsMaxOrMin ? chosen(op, a.values[c], b.values[c]) : a.values[c] + b.values[c];
    return a;
  }
  __device__ void store(const Segment& segment, const Coordinates& at, Value total) const {
    this->stored_at_row(this->call.arrays, segment.key, at) = this->format().template round<Stored>(total);
  }

  ReduceOp op;
};

// A group of `lanes` lanes, a power of two, computes one edge's dot product over the channels.
template <class Stored, int kWidth, bool kOnlyWinners>
struct Sddmm : EdgeReader<Stored, kWidth, kOnlyWinners> {
  using T = Wide<Stored>;
  static constexpr int kThreads = 256, kResidentBlocks = 2;

  __device__ void operator()() const {
    const EdgeCall& edge_call = this->call;
    Coordinates at{thread_number(), 0};
    const int64_t lane = lanes.divmod(at.outer), i = edges.divmod(at.outer);
    const bool is_active = at.outer < edge_call.batch;
    T total = 0;
    const int64_t row = this->key_at(i);
    for (at.inner = lane; is_active && at.inner < this->packs; at.inner += lanes.value()) {
      Pack<T, kWidth> terms = this->at_neighbour(edge_call.arrays, i, at);
      const Pack<T, kWidth> row_values = this->at_row(edge_call.arrays, row, at);
      TW_UNROLLED (c, kWidth) terms.values[c] = weighted(row_values.values[c], terms.values[c]);
      terms = this->without_losers(terms, i, at, row);
#pragma unroll
      for (const T value : terms.values) total += value;
    }
    total = warp_sum(total, static_cast<int>(lanes.value()));
    if (is_active && lane == 0)
      static_cast<Stored*>(edge_call.arrays.weights)[at.outer * edges.value() + edge_call.csr.edges[i]] =
          this->format().template round<Stored>(total);
  }

  FastDivmod lanes, edges;
};

// Calls `visit(reader)` with the widest EdgeReader that suits the call.
template <class Visitor>
void visit_reader(const EdgeCall& call, const Visitor& visit) {
  auto bits = static_cast<uintptr_t>(call.channels * size_of(call.dtype));
  for (const EdgeArrays& arrays : {call.arrays, call.winners})
    bits |= reinterpret_cast<uintptr_t>(arrays.at_rows.data) | reinterpret_cast<uintptr_t>(arrays.at_neighbours.data);
  dispatch_stored<AllFloats>(call.dtype, [&]<class T>(T) {
    const auto with_width = [&]<int kWidth>(Pack<T, kWidth>) {
      if constexpr (!kIsStoredNarrow<T>) {
        if (call.winners.at_rows != nullptr) return visit(EdgeReader<T, kWidth, true>{call, call.channels / kWidth});
      }
      visit(EdgeReader<T, kWidth, false>{call, call.channels / kWidth});
    };
    bits % 16 == 0 ? with_width(Pack<T>()) : with_width(Pack<T, 1>());
  });
}

}  // namespace

void CudaBackend::run(const SpmmCall& call) {
  const StreamGuard guard(*this);
  visit_reader(call, [&]<class T, int kWidth, bool kOnlyWinners>(const EdgeReader<T, kWidth, kOnlyWinners>& reader) {
    const SegmentShape shape{call.batch, call.csr.rows, reader.packs, call.csr.edge_count, call.csr.max_degree};
    if constexpr (!kOnlyWinners && !kIsStoredNarrow<T>) {
      if (call.op != ReduceOp::Add)
        return segmented_reduce(guard, SpmmRows<T, kWidth, false, true>{reader, call.op}, shape);
    }
    segmented_reduce(guard, SpmmRows<T, kWidth, kOnlyWinners, false>{reader, call.op}, shape);
  });
}

void CudaBackend::run(const SddmmCall& call) {
  const StreamGuard guard(*this);
  visit_reader(call, [&]<class T, int kWidth, bool kOnlyWinners>(const EdgeReader<T, kWidth, kOnlyWinners>& reader) {
    const auto lanes = static_cast<int64_t>(std::bit_floor(std::min<uint64_t>(reader.packs, kWarpSize)));
    launch(guard, Sddmm<T, kWidth, kOnlyWinners>{reader, lanes, call.csr.edge_count},
           call.batch * call.csr.edge_count * lanes);
  });
}

}  // namespace tapewatch::detail::gpu
