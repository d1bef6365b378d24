// Depthwise 3x3x3 kernels that copy nothing. One vector of a row of y slides along the depth. The filter and the three
// output planes in progress stay in registers, and masked loads supply the padding. Both need AVX-512.
#pragma once

#ifdef __AVX512F__

#include "cpu/runtime/kernels.h"
#include "cpu/simd/tile.h"

namespace tapewatch::detail::cpu::TW_ISA {

// Masked loads and stores of the vector that starts at `column`, which is at least -1. Only columns in [0, end) count.
template <class T>
class ColumnMask {
 public:
  TW_PORTABLE ColumnMask(int64_t column, int64_t end) {
    const int64_t count = end < column ? 0 : end - column < Vec<T>::kLanes ? end - column : Vec<T>::kLanes;
    bits_ = static_cast<Bits>(((1U << count) - 1) & (column < 0 ? ~1U : ~0U));
  }

  TW_PORTABLE Vec<T> load(const T* from) const {
    if constexpr (sizeof(T) == 4) {
      return Vec<T>(_mm512_maskz_loadu_ps(bits_, from));
    } else {
      return Vec<T>(_mm512_maskz_loadu_pd(bits_, from));
    }
  }
  TW_PORTABLE void store(Vec<T> values, T* to) const {
    if constexpr (sizeof(T) == 4) {
      _mm512_mask_storeu_ps(to, bits_, values.raw);
    } else {
      _mm512_mask_storeu_pd(to, bits_, values.raw);
    }
  }

 private:
  using Bits = std::conditional_t<sizeof(T) == 4, __mmask16, __mmask8>;
  Bits bits_;
};

template <class T>
struct Planes {
  TW_PORTABLE int64_t size() const { return height * width; }
  TW_PORTABLE T* at(int64_t row, int64_t column) const { return data + row * width + column; }

  T* data;
  int64_t height, width;
};

// Points to the same row and column of each plane in turn, or to zeros if the row is padding.
template <class T>
class PlaneCursor {
 public:
  TW_PORTABLE PlaneCursor(const Planes<T>& planes, int64_t row, int64_t column)
      : step_(row >= 0 && row < planes.height ? planes.size() : 0),
        at_(step_ > 0 ? planes.at(row, column) : kZeros + 1) {}
  TW_PORTABLE const T* next() { return (at_ += step_) - step_; }

 private:
  static constexpr T kZeros[2 * Vec<T>::kLanes + 2] = {};
  int64_t step_;
  const T* at_;
};

// A 3x3 window of x. Each call moves to the next plane, and calls `visit(tap, 0, values)` for the nine taps. Lanes past
// the end of a row of y are zero.
template <class T, int kStride>
class Window {
 public:
  TW_PORTABLE Window(const Planes<T>& x, int64_t row, int64_t column)
      : rows_{{x, kStride * row - 1, kStride * column},
              {x, kStride * row, kStride * column},
              {x, kStride * row + 1, kStride * column}},
        before_(kStride * column - 1, kStride == 1 ? x.width - 1 : (x.width - 1) | 1),
        centre_(kStride * column, x.width),
        more_before_(2 * column - 1 + kLanes, (x.width - 1) | 1),
        after_(kStride * column + (kStride == 1 ? 1 : kLanes), x.width) {}

  template <class Visitor>
  TW_PORTABLE void operator()(const Visitor& visit) {
    TW_UNROLLED (r, 3) {
      const T* const row = rows_[r].next();
      if constexpr (kStride == 1) {
        visit(3 * r, 0, before_.load(row - 1));
        visit(3 * r + 1, 0, centre_.load(row));
        visit(3 * r + 2, 0, after_.load(row + 1));
      } else {
        visit(3 * r, 0, every_second<0>(before_.load(row - 1), more_before_.load(row - 1 + kLanes), kEachLane<T>));
        const Vec<T> low = centre_.load(row), high = after_.load(row + kLanes);
        visit(3 * r + 1, 0, every_second<0>(low, high, kEachLane<T>));
        visit(3 * r + 2, 0, every_second<1>(low, high, kEachLane<T>));
      }
    }
  }

 private:
  static constexpr int kLanes = Vec<T>::kLanes;
  PlaneCursor<T> rows_[3];
  ColumnMask<T> before_, centre_, more_before_, after_;
};

// A slide along the depth touches a few cache lines per plane, which the hardware prefetcher cannot predict. So each
// slide prefetches, in every plane, the data of a later slide, which near the end lies in the next volume.
template <class T>
TW_PORTABLE Prefetch slide_prefetch(const Planes<T>& planes, int64_t depth, int64_t slide, int64_t slides) {
  constexpr int64_t kSlidesAhead = 8;
  const int64_t step = planes.size() * static_cast<int64_t>(sizeof(T)), per_slide = (step + slides - 1) / slides;
  const int64_t later = slide + (slides < kSlidesAhead ? slides : kSlidesAhead);
  const int64_t offset = later < slides ? later * per_slide : step * depth + (later - slides) * per_slide;
  return {reinterpret_cast<uintptr_t>(planes.data) + offset, static_cast<uintptr_t>(step)};
}

template <int kLines>
TW_PORTABLE void advance(Prefetch& prefetch) {
  TW_UNROLLED (line, kLines) prefetch_line(prefetch.address + line * kCacheLineBytes);
  prefetch.address += prefetch.step;
}

template <class T, int kStride>
struct Slides : Job3x3x3<T> {
  TW_PORTABLE Planes<T> x_planes() const { return {this->x, this->height, this->width}; }
  TW_PORTABLE Planes<T> y_planes() const {
    return {this->y, (this->height - 1) / kStride + 1, (this->width - 1) / kStride + 1};
  }

  // Calls `slide(row, column, through_depth)` for each vector of y. `through_depth(step)` calls `step<kFirst, kEnd>()`
  // for each plane p, where [kFirst, kEnd) are the filter slices k for which plane p + 1 - k exists.
  template <class Slide>
  TW_PORTABLE void for_each_slide(const Slide& slide) const {
    const int64_t vectors_per_row = (y_planes().width - 1) / Vec<T>::kLanes + 1,
                  slides = vectors_per_row * y_planes().height;
    for (int64_t row = this->first_row; row < this->end_row; ++row) {
      for (int64_t vector = 0; vector < vectors_per_row; ++vector) {
        Prefetch x_prefetch = slide_prefetch(x_planes(), this->depth, row * vectors_per_row + vector, slides);
        Prefetch y_prefetch = slide_prefetch(y_planes(), this->depth, row * vectors_per_row + vector, slides);
        slide(row, vector * Vec<T>::kLanes, [&](const auto& step) TW_INLINED {
          const auto prefetch = [&]() TW_INLINED { advance<kStride * kStride>(x_prefetch), advance<1>(y_prefetch); };
          prefetch();
          step.template operator()<0, 2>();
          for (int64_t remaining = this->depth - 2; remaining > 0; --remaining) {
            prefetch();
            step.template operator()<0, 3>();
          }
          prefetch();
          step.template operator()<1, 3>();
        });
      }
    }
  }
};

// One slide of a forward convolution. `read(add)` calls `add(tap, output, values)` for the next input plane, and
// `write(sums)` stores the next output plane.
template <int kOutputs, class T, class Depth, class Read, class Write>
TW_PORTABLE void slide_forward(const Depth& through_depth, const Vec<T> (&filter)[kTaps3x3x3], T bias, Read&& read,
                               const Write& write) {
  Tile<T, 3, kOutputs> tile;
  tile.for_each([&](int, int, Vec<T>& sum) { sum = bias; });
  through_depth([&]<int kFirst, int kEnd>() TW_INLINED {
    read([&](int tap, int output, Vec<T> values) TW_INLINED {
      TW_UNROLLED (k, kEnd) {
        if (k >= kFirst) tile.sums[k][output] = tile.sums[k][output] + filter[9 * k + tap] * values;
      }
    });
    if (kEnd == 3) write(tile.sums[2]);
    TW_UNROLLED (output, kOutputs) {
      tile.sums[2][output] = tile.sums[1][output];
      tile.sums[1][output] = tile.sums[0][output];
      tile.sums[0][output] = bias;
    }
  });
  write(tile.sums[2]);
}

template <class T, int kStride>
void forward_3x3x3(const Job3x3x3<T>& given) {
  const Slides<T, kStride> job{given};
  Vec<T> filter[kTaps3x3x3];
  TW_UNROLLED (tap, kTaps3x3x3) filter[tap] = job.filter[tap];
  job.for_each_slide([&](int64_t row, int64_t column, const auto& through_depth) TW_INLINED {
    const ColumnMask<T> mask(column, job.y_planes().width);
    T* out = job.y_planes().at(row, column);
    slide_forward<1>(through_depth, filter, job.bias, Window<T, kStride>(job.x_planes(), row, column),
                     [&](const Vec<T>* sums) TW_INLINED {
                       mask.store(sums[0], out);
                       out += job.y_planes().size();
                     });
  });
}

// The input gradient at stride 2. A vector of y contributes to four phases of x: the even and odd columns of two rows.
template <class T>
void backward_input_stride_2(const Job3x3x3<T>& given) {
  constexpr int kLanes = Vec<T>::kLanes;
  const Slides<T, 2> job{given};
  const Planes<T> x = job.x_planes(), y = job.y_planes();
  Vec<T> filter[kTaps3x3x3];
  TW_UNROLLED (tap, kTaps3x3x3) filter[tap] = job.filter[tap];
  job.for_each_slide([&](int64_t row, int64_t column, const auto& through_depth) TW_INLINED {
    PlaneCursor<T> rows[2] = {{y, row, column}, {y, row + 1, column}};
    const ColumnMask<T> centre(column, y.width), after(column + 1, y.width);
    const ColumnMask<T> low(2 * column, x.width), high(2 * column + kLanes, x.width);
    const auto read = [&](const auto& add) TW_INLINED {
      const T* const from[2] = {rows[0].next(), rows[1].next()};
      const Vec<T> near[2][2] = {{centre.load(from[0]), after.load(from[0] + 1)},
                                 {centre.load(from[1]), after.load(from[1] + 1)}};
      TW_UNROLLED (h, 3)
        TW_UNROLLED (w, 3) add(3 * h + w, 2 * (1 - h % 2) + 1 - w % 2, near[h / 2][w / 2]);
    };
    T* out = x.at(2 * row, 2 * column);
    slide_forward<4>(through_depth, filter, T{0}, read, [&](const Vec<T>* sums) TW_INLINED {
      TW_UNROLLED (r, 2) {
        if (r == 1 && 2 * row + 1 == x.height) break;
        low.store(interleave<0>(sums[2 * r], sums[2 * r + 1], kEachLane<T>), out + r * x.width);
        high.store(interleave<1>(sums[2 * r], sums[2 * r + 1], kEachLane<T>), out + r * x.width + kLanes);
      }
      out += x.size();
    });
  });
}

template <class T, int kStride>
void backward_input_3x3x3(const Job3x3x3<T>& given) {
  T reversed[kTaps3x3x3];
  for (int tap = 0; tap < kTaps3x3x3; ++tap) reversed[tap] = given.filter[kTaps3x3x3 - 1 - tap];
  Job3x3x3<T> job = given;
  job.filter = reversed;
  if (kStride == 2) return backward_input_stride_2(job);
  job.x = given.y;
  job.y = given.x;
  forward_3x3x3<T, 1>(job);
}

template <class T, int kStride>
void backward_weight_3x3x3(const Job3x3x3<T>& given) {
  const Slides<T, kStride> job{given};
  Tile<T, 3, 9> tile;
  tile.for_each([](int, int, Vec<T>& sum) { sum = 0; });
  job.for_each_slide([&](int64_t row, int64_t column, const auto& through_depth) TW_INLINED {
    Window<T, kStride> window(job.x_planes(), row, column);
    PlaneCursor<T> cursor(job.y_planes(), row, column);
    const ColumnMask<T> mask(column, job.y_planes().width);
    Vec<T> gradients[3] = {mask.load(cursor.next()), 0, 0};
    through_depth([&]<int kFirst, int kEnd>() TW_INLINED {
      gradients[2] = gradients[1];
      gradients[1] = gradients[0];
      if (kFirst == 0) gradients[0] = mask.load(cursor.next());
      window([&](int tap, int /*output*/, Vec<T> values) TW_INLINED {
        TW_UNROLLED (k, kEnd) {
          if (k >= kFirst) tile.sums[k][tap] = tile.sums[k][tap] + gradients[k] * values;
        }
      });
    });
  });
  // Adding 0 turns -0 into 0, as SplitK::reduce() does if there are several splits.
  tile.for_each([&](int k, int tap, Vec<T>& sum) { job.filter[9 * k + tap] = sum_of_lanes(sum) + 0; });
}

}  // namespace tapewatch::detail::cpu::TW_ISA

#endif
