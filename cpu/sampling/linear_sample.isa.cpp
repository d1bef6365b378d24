// Linear grid sampling with a point in each lane. It rounds as Stencil does, so no result depends on which of them ran.
#include "cpu/sampling/linear_sample.h"

#include "cpu/runtime/tables.h"
#include "cpu/simd/tile.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

using Points = Vec<float>;
constexpr int kPoints = Points::kLanes;

// Loads two neighbouring pixels for each point. That takes half the loads of two gathers.
template <size_t... kLane>
TW_PORTABLE void load_pairs(const float* plane, const int32_t* offsets, Points* pair,
                            std::index_sequence<kLane...> /*unused*/) {
  const auto at = [&](size_t lane) TW_INLINED {
    uint64_t bits;
    __builtin_memcpy(&bits, plane + offsets[lane], sizeof bits);
    return bits;
  };
  const Points low(reinterpret_cast<Points::Raw>(Native<uint64_t>{at(kLane)...})),
      high(reinterpret_cast<Points::Raw>(Native<uint64_t>{at(kPoints / 2 + kLane)...}));
  pair[0] = every_second<0>(low, high, kEachLane<float>);
  pair[1] = every_second<1>(low, high, kEachLane<float>);
}

// `count` is at most kPoints.
template <int kAxes>
void sample_vector(const LinearSampleJob& job, int64_t first, int64_t count) {
  constexpr int kCorners = 1 << kAxes;
  const GridShape& shape = job.shape;
  const int64_t strides[] = {1, shape.sizes[0], shape.sizes[0] * shape.sizes[1]};
  Points factors[kAxes][2];
  float slopes[kAxes];
  Native<int32_t> offset{};
  Mask<float> is_inside{~Mask<float>::Raw{}};
  TW_UNROLLED (axis, kAxes) {
    Points position;
    TW_UNROLLED (lane, kPoints) position.raw[lane] = job.grid[(first + (lane < count ? lane : 0)) * kAxes + axis];
    slopes[axis] = static_cast<float>(shape.sizes[axis] - (shape.align_corners ? 1 : 0)) / 2;
    position = (position + 1) * slopes[axis] - (shape.align_corners ? 0 : 0.5);
    is_inside = is_inside & (position > 0) & (position < shape.sizes[axis] - 1);
    const auto whole = __builtin_convertvector(where(is_inside, position, Points(0)).raw, Native<int32_t>);
    offset += whole * static_cast<int32_t>(strides[axis]);
    factors[axis][1] = position - Points(__builtin_convertvector(whole, Points::Raw));
    factors[axis][0] = 1 - factors[axis][1];
  }
  is_inside.store(job.is_done + first, count);
  int32_t offsets[kPoints];
  Vec<int32_t>(offset).store(offsets);

  Points weights[kCorners], products[kCorners];
  TW_UNROLLED (corner, kCorners) {
    weights[corner] = factors[0][corner & 1], products[corner] = 0;
    TW_UNROLLED (axis, kAxes - 1) weights[corner] = weights[corner] * factors[axis + 1][corner >> (axis + 1) & 1];
  }
  for (int64_t channel = 0; channel < job.channels; ++channel) {
    Points pixels[kCorners];
    TW_UNROLLED (row, kCorners / 2) {
      load_pairs(job.x + channel * shape.volume() + row % 2 * strides[1] + row / 2 * strides[2], offsets,
                 pixels + 2 * row, kEachLane<uint64_t>);
    }
    if (job.y == nullptr) {
      Points sum = 0;
      TW_UNROLLED (corner, kCorners) sum = sum + weights[corner] * pixels[corner];
      sum.store(job.out + channel * shape.points + first, count);
      continue;
    }
    const Points gradient = Points::load(job.y + channel * shape.points + first, count);
    TW_UNROLLED (corner, kCorners)
      products[corner] = products[corner] + where(gradient != 0, gradient * pixels[corner], Points(0));
  }
  if (job.y == nullptr) return;

  TW_UNROLLED (by, kAxes) {
    // Each axis halves the corners.
    Points sums[kCorners];
    TW_UNROLLED (corner, kCorners) sums[corner] = products[corner];
    TW_UNROLLED (axis, kAxes) {
      const Points before = axis == by ? -slopes[axis] : factors[axis][0],
                   after = axis == by ? slopes[axis] : factors[axis][1];
      TW_UNROLLED (i, kCorners >> (axis + 1)) sums[i] = before * sums[2 * i] + after * sums[2 * i + 1];
    }
    const Points gradient = where(is_inside, sums[0], Points(0));
    for (int64_t lane = 0; lane < count; ++lane) job.out[(first + lane) * kAxes + by] += gradient.raw[lane];
  }
}

}  // namespace

void sample_linear(const LinearSampleJob& job) {
  for (int64_t first = 0; first < job.points; first += kPoints) {
    const int64_t count = job.points - first < kPoints ? job.points - first : kPoints;
    job.shape.axes == 2 ? sample_vector<2>(job, first, count) : sample_vector<3>(job, first, count);
  }
}

}  // namespace tapewatch::detail::cpu::TW_ISA
