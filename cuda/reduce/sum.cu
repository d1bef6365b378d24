// Sums over any dims, without atomics. Reals add up in double. Where results are too few to fill the card, each sum is
// cut into pieces, whose totals are summed in turn. Shapes and strides alone decide the order.
#include <cmath>

#include "core/layout.h"
#include "cuda/runtime/offset_calculator.cuh"

namespace tapewatch::detail::gpu {
namespace {

constexpr int64_t kWantedThreads = 1 << 18;
constexpr int64_t kLeastPacksPerThread = 16;

// What a stage does before and after it adds.
struct Steps {
  bool squares;
  int64_t repeats;
  double divisor;
  bool takes_root;
};

// A team of neighbouring lanes adds up one piece of one result.
template <class In, class Out>
struct SumPieces {
  static constexpr int kThreads = 256;
  static constexpr int kSize = Pack<In>::kSize;

  __device__ void operator()() const {
    const int64_t team = thread_number() >> team_shift;
    const int team_size = 1 << team_shift, member = lane_number() & (team_size - 1);
    int64_t piece = team;
    const int64_t result = result_count.divmod(piece);
    TotalOf<In> total = 0;
    if (piece < pieces) {
      const In* first = in + results.locate(result).offsets[0];
      // Pieces interleave, so that all teams work on the same stretch of memory.
      for (int64_t pack = piece * team_size + member; pack < terms.packs(); pack += pieces * team_size) {
        const auto place = terms.locate(pack);
        const Pack<In> loaded = load_pack<kSize>(first + place.offsets[0], terms.step(0), place.count);
#pragma unroll
        for (const In value : loaded.values) {
          const auto term = static_cast<TotalOf<In>>(value);
          total += steps.squares ? term * term : term;
        }
      }
    }
    total = sum_over_lanes(total, team_size);
    if (piece >= pieces || member != 0) return;
    total *= static_cast<TotalOf<In>>(steps.repeats);
    if constexpr (std::is_floating_point_v<In>)
      total = steps.takes_root ? std::sqrt(total / steps.divisor) : total / steps.divisor;
    out[team] = static_cast<Out>(total);
  }

  OffsetCalculator<1> results, terms;
  FastDivmod result_count;
  int64_t pieces;
  int team_shift;
  Steps steps;
  const In* in;
  Out* out;  // [pieces, results]
};

template <class In, class Out>
void add_up(const StreamGuard& work, const In* in, const Layout& whole, DimSet reduced, Steps steps, Out* out) {
  const Layout kept = dims_of(whole, ~reduced), summed = dims_of(whole, reduced);
  const Layout ordered = permuted(summed, dims_by_stride(summed));
  const OffsetCalculator<1> results(kept, 1);
  const OffsetCalculator<1> terms(ordered, Pack<In>::kSize);
  const int64_t count = results.packs();

  // Neighbouring lanes should read neighbouring memory: the terms of one result, or else one term of several.
  int team_shift = 0;
  if (count == 1 || terms.step(0) < results.step(0)) {
    while (1 << team_shift < std::min(terms.packs(), int64_t{kWarp})) ++team_shift;
  }
  const int64_t threads = count << team_shift;
  const int64_t pieces =
      std::clamp<int64_t>((terms.packs() >> team_shift) / kLeastPacksPerThread, 1, ceil_div(kWantedThreads, threads));
  if (pieces == 1)
    return launch(work, SumPieces<In, Out>{results, terms, count, 1, team_shift, steps, in, out}, threads);

  using Partial = std::conditional_t<std::is_floating_point_v<In>, double, int64_t>;
  const Scratch<Partial> partial(work, pieces * count);
  launch(work,
         SumPieces<In, Partial>{
             results, terms, count, pieces, team_shift, {steps.squares, 1, 1, false}, in, partial.data()},
         pieces * threads);
  add_up<Partial>(work, partial.data(), Layout::contiguous({pieces, count}), 1,
                  {false, steps.repeats, steps.divisor, steps.takes_root}, out);
}

}  // namespace

void CudaBackend::run(const SumCall& call) {
  const Steps steps{call.terms != SumOf::Values, call.repeats, call.divisor, call.terms == SumOf::SquaresThenRoot};
  dispatch<FloatsAndInt64>(call.dtype, [&]<class T>(T) {
    add_up(StreamGuard(*this), static_cast<const T*>(call.in), call.layout, call.reduced, steps,
           static_cast<T*>(call.out));
  });
}

}  // namespace tapewatch::detail::gpu
