// Gathers along the edges of a graph. Neighbouring threads take neighbouring channels, 16 bytes each where those allow
// it, and then the next row, so that few channels leave no lane idle.
#include <bit>

#include "core/backend/graph_calls.h"
#include "core/kernels/ordering.h"
#include "cuda/reduce/segmented_reduce.cuh"

namespace tapewatch::detail::gpu {
namespace {

// A weight or a value of zero adds nothing, even if the other is infinite.
template <class T>
__device__ T weighted(T weight, T value) {
  return weight != 0 && value != 0 ? weight * value : 0;
}

// What both kernels read, in packs of kWidth channels.
template <class T, int kWidth, bool kOnlyWinners>
struct EdgeReader {
  using Value = Pack<T, kWidth>;

  __device__ Value& at_row(const EdgeArrays& arrays, int64_t row, const Lane& lane) const {
    return static_cast<Value*>(arrays.at_rows)[(lane.block * call.csr.rows + row) * packs + lane.column];
  }
  __device__ Value at_neighbour(const EdgeArrays& arrays, int64_t i, const Lane& lane) const {
    const int64_t node = lane.block * call.csr.neighbour_count + call.csr.neighbours[i];
    return static_cast<const Value*>(arrays.at_neighbours)[node * packs + lane.column];
  }
  __device__ T weight(const EdgeArrays& arrays, int64_t i, const Lane& lane) const {
    if (arrays.weights == nullptr) return 1;
    return static_cast<const T*>(arrays.weights)[lane.block * arrays.weight_stride + call.csr.edges[i]];
  }
  __device__ int64_t owner_at(int64_t i) const { return call.csr.row_of_edge[call.csr.edges[i]]; }

  __device__ Value without_losers(Value terms, int64_t i, const Lane& lane, int64_t row) const {
    if constexpr (kOnlyWinners) {
      const Value own = at_row(call.winners, row, lane), other = at_neighbour(call.winners, i, lane);
      const T factor = weight(call.winners, i, lane);
#pragma unroll
      for (int c = 0; c < kWidth; ++c) {
        const T message = weighted(factor, call.rows_are_targets ? other.values[c] : own.values[c]);
        if (message != (call.rows_are_targets ? own.values[c] : other.values[c]) && !is_nan(message))
          terms.values[c] = 0;
      }
    }
    return terms;
  }

  EdgeCall call;
  int64_t packs;
};

// See Note [Long runs].
template <class T, int kWidth, bool kOnlyWinners, bool kIsExtreme>
struct Rows : EdgeReader<T, kWidth, kOnlyWinners> {
  using Value = Pack<T, kWidth>;

  __device__ bool find(int64_t row, const Lane& /*lane*/, Run& run) const {
    run = {row, this->call.csr.row_offsets[row], this->call.csr.row_offsets[row + 1]};
    return true;
  }
  __device__ Value term(int64_t i, const Lane& lane, int64_t row) const {
    Value terms = this->at_neighbour(this->call.arrays, i, lane);
    const T factor = this->weight(this->call.arrays, i, lane);
#pragma unroll
    for (T& value : terms.values) value = weighted(factor, value);
    return this->without_losers(terms, i, lane, row);
  }
  __device__ Value neutral(const Run& run, const Lane& lane) const {
    return kIsExtreme && run.begin < run.end ? term(run.begin, lane, run.owner) : Value{};
  }
  __device__ Value join(Value a, const Value b) const {
#pragma unroll
    for (int c = 0; c < kWidth; ++c)
      a.values[c] = kIsExtreme ? chosen(combine, a.values[c], b.values[c]) : a.values[c] + b.values[c];
    return a;
  }
  __device__ void finish(const Run& run, const Lane& lane, Value total) const {
    this->at_row(this->call.arrays, run.owner, lane) = total;
  }

  ReduceOp combine;
};

// A power of two of lanes share an edge.
template <class T, int kWidth, bool kOnlyWinners>
struct Dots : EdgeReader<T, kWidth, kOnlyWinners> {
  static constexpr int kThreads = 256, kResidentBlocks = 2;

  __device__ void operator()() const {
    const EdgeCall& given = this->call;
    Lane lane{thread_number(), 0};
    const int64_t first = lanes.divmod(lane.block), i = edges.divmod(lane.block);
    const bool is_real = lane.block < given.batch;
    T total = 0;
    const int64_t row = this->owner_at(i);
    for (lane.column = first; is_real && lane.column < this->packs; lane.column += lanes.value()) {
      Pack<T, kWidth> terms = this->at_neighbour(given.arrays, i, lane);
      const Pack<T, kWidth> own = this->at_row(given.arrays, row, lane);
#pragma unroll
      for (int c = 0; c < kWidth; ++c) terms.values[c] = weighted(own.values[c], terms.values[c]);
      terms = this->without_losers(terms, i, lane, row);
#pragma unroll
      for (const T value : terms.values) total += value;
    }
    total = sum_over_lanes(total, static_cast<int>(lanes.value()));
    if (is_real && first == 0)
      static_cast<T*>(given.arrays.weights)[lane.block * edges.value() + given.csr.edges[i]] = total;
  }

  FastDivmod lanes, edges;
};

// Calls `visit(reader)` with the widest EdgeReader that suits the call.
template <class Visitor>
void visit_reader(const EdgeCall& call, const Visitor& visit) {
  auto bits = static_cast<uintptr_t>(call.channels * size_of(call.dtype));
  for (const EdgeArrays& arrays : {call.arrays, call.winners})
    bits |= reinterpret_cast<uintptr_t>(arrays.at_rows.data) | reinterpret_cast<uintptr_t>(arrays.at_neighbours.data);
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    const auto with_width = [&]<int kWidth>(Pack<T, kWidth>) {
      if (call.winners.at_rows != nullptr) return visit(EdgeReader<T, kWidth, true>{call, call.channels / kWidth});
      visit(EdgeReader<T, kWidth, false>{call, call.channels / kWidth});
    };
    bits % 16 == 0 ? with_width(Pack<T>()) : with_width(Pack<T, 1>());
  });
}

}  // namespace

void CudaBackend::run(const SpmmCall& call) {
  const StreamGuard work(*this);
  visit_reader(call, [&]<class T, int kWidth, bool kOnlyWinners>(const EdgeReader<T, kWidth, kOnlyWinners>& reader) {
    const SegmentShape shape{call.batch, call.csr.rows, reader.packs, call.csr.edge_count, call.csr.max_degree};
    if constexpr (!kOnlyWinners) {
      if (call.op != ReduceOp::Add) return segmented_reduce(work, Rows<T, kWidth, false, true>{reader, call.op}, shape);
    }
    segmented_reduce(work, Rows<T, kWidth, kOnlyWinners, false>{reader, call.op}, shape);
  });
}

void CudaBackend::run(const SddmmCall& call) {
  const StreamGuard work(*this);
  visit_reader(call, [&]<class T, int kWidth, bool kOnlyWinners>(const EdgeReader<T, kWidth, kOnlyWinners>& reader) {
    const auto lanes = static_cast<int64_t>(std::bit_floor(std::min<uint64_t>(reader.packs, kWarp)));
    launch(work, Dots<T, kWidth, kOnlyWinners>{reader, lanes, call.csr.edge_count},
           call.batch * call.csr.edge_count * lanes);
  });
}

}  // namespace tapewatch::detail::gpu
