// The softmax and norm kernels. Each makes several passes over a lane group while it is in the cache.
#include "core/kernels/binary_functors.h"
#include "cpu/runtime/tables.h"
#include "cpu/simd/lane_group.h"
#include "cpu/simd/vec_math.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

using functors::times;

template <class T, class Group>
TW_PORTABLE void softmax_of(const Group& lane_group, bool is_log, const T* in, T* out) {
  // The maximum may ignore a NaN, which reaches every result through the sum.
  const auto larger = [](Vec<T> a, Vec<T> b) TW_INLINED { return where(a > b, a, b); };
  constexpr T kLowest = -__builtin_huge_valf();
  Vec<T> shift = kLowest;
  lane_group.for_each([&](Place place) TW_INLINED {
    lane_group.prefetch_ahead(place, in);
    lane_group.prefetch_ahead(place, out);
    shift = larger(lane_group.only(place, place.load(in), kLowest), shift);
  });
  if (!Group::kIsSideBySide) shift = reduce_lanes(shift, larger, kEachLane<T>);
  LaneSums<T> sums;
  if (!is_log) {
    lane_group.for_each([&](Place place) TW_INLINED {
      const Vec<T> weight = exp(lane_group.only(place, place.load(in) - shift, 0));
      place.store(out, weight);
      sums.add(lane_group.only(place, weight, 0));
    });
    const Vec<T> factor = 1 / lane_group.over(sums, 1);
    return lane_group.for_each([&](Place place) TW_INLINED { place.store(out, place.load(out) * factor); });
  }
  // The first maximum's exp(0) = 1 stays out of the sum and log1p adds it, so that small terms are not rounded away.
  Mask<T> has_maximum{};
  lane_group.for_each([&](Place place) TW_INLINED {
    const Vec<T> shifted = lane_group.only(place, place.load(in) - shift, -1);
    const Mask<T> is_maximum = shifted == 0;
    sums.add(lane_group.only(place, where(is_maximum & ~has_maximum, 0, exp(shifted)), 0));
    has_maximum = has_maximum | is_maximum;
  });
  Vec<T> rest = lane_group.over(sums, 1);
  if (!Group::kIsSideBySide) {
    // Each lane has left out its own first maximum, so add all but one back.
    const auto plus = [](Vec<T> a, Vec<T> b) TW_INLINED { return a + b; };
    rest = rest + (reduce_lanes(where(has_maximum, 1, 0), plus, kEachLane<T>) - 1);
  }
  const Vec<T> log_total = log1p(rest);
  lane_group.for_each([&](Place place) TW_INLINED { place.store(out, place.load(in) - shift - log_total); });
}

template <class T, class Group>
TW_PORTABLE void softmax_backward_of(const Group& lane_group, bool is_log, const T* result, const T* gradient, T* out) {
  LaneSums<T> sums;
  lane_group.for_each([&](Place place) TW_INLINED {
    lane_group.prefetch_ahead(place, result);
    lane_group.prefetch_ahead(place, gradient);
    lane_group.prefetch_ahead(place, out);
    sums.add(is_log ? place.load(gradient) : times(place.load(gradient), place.load(result)));
  });
  const Vec<T> total = lane_group.over(sums, 1);
  lane_group.for_each([&](Place place) TW_INLINED {
    const Vec<T> g = place.load(gradient), y = place.load(result);
    using OfLog = functors::LogSoftmaxGradient;
    if (!is_log) return place.store(out, times(y, g - total));
    const bool has_likely = (lane_group.only(place, y, -1) > OfLog::kLikely).any();
    place.store(out, has_likely ? OfLog::value(g, y, total) : OfLog::of_unlikely(g, y, total));
  });
}

template <class T>
void softmax(const SoftmaxCall& call, int64_t begin, int64_t end) {
  const auto *in = static_cast<const T*>(call.in), *gradient = static_cast<const T*>(call.gradient);
  T* const out = static_cast<T*>(call.out);
  const bool is_log = call.is_log;
  for_each_lane_group<T>(call.shape.extent, call.shape.inner, begin, end, [=](const auto& lane_group) TW_INLINED {
    gradient == nullptr ? softmax_of(lane_group, is_log, in, out)
                        : softmax_backward_of(lane_group, is_log, in, gradient, out);
  });
}

// exp of a score that is at most 0. Subnormal weights would slow down the products that follow, so they become 0.
template <class T>
TW_PORTABLE Vec<T> attention_weight(Vec<T> shifted) {
  const Mask<T> is_negligible = shifted < (kIsFloat32<T> ? -70 : -650);
  return where(is_negligible, 0, exp(where(is_negligible, 0, shifted)));
}

// Calls `visit(offset, lanes)` for each vector of a row. For the whole vectors, `lanes` is a constant.
template <class T, class Visitor>
TW_PORTABLE void for_each_vector(int64_t count, const Visitor& visit) {
  int64_t offset = 0;
  for (; offset + Vec<T>::kLanes <= count; offset += Vec<T>::kLanes) visit(offset, Vec<T>::kLanes);
  if (offset < count) visit(offset, count - offset);
}

template <class T>
T exponentiate(T* scores, int64_t count, T& largest) {
  constexpr T kLowest = -__builtin_huge_valf();
  const auto larger = [](Vec<T> a, Vec<T> b) TW_INLINED { return where(a > b, a, b); };
  const auto load = [&](int64_t offset, int64_t lanes) TW_INLINED {
    const Vec<T> values = Vec<T>::load(scores + offset, lanes);
    return lanes == Vec<T>::kLanes ? values : where(lane_numbers<T>(kEachLane<T>) < lanes, values, kLowest);
  };
  Vec<T> maxima = largest, sums = 0;
  for_each_vector<T>(count,
                     [&](int64_t offset, int64_t lanes) TW_INLINED { maxima = larger(load(offset, lanes), maxima); });
  largest = reduce_lanes(maxima, larger, kEachLane<T>).raw[0];
  const Vec<T> shift = largest > kLowest ? largest : 0;
  for_each_vector<T>(count, [&](int64_t offset, int64_t lanes) TW_INLINED {
    const Vec<T> weights = attention_weight(load(offset, lanes) - shift);
    weights.store(scores + offset, lanes);
    sums = sums + weights;
  });
  return sum_of_lanes(sums);
}

template <class T>
void attention_backward(T* scores, T* gradients, int64_t count, const T* statistics, T mean_gradient) {
  const Vec<T> shift = statistics[0], factor = statistics[1];
  for_each_vector<T>(count, [&](int64_t offset, int64_t lanes) TW_INLINED {
    const Vec<T> weights = attention_weight(Vec<T>::load(scores + offset, lanes) - shift) * factor;
    weights.store(scores + offset, lanes);
    times(weights, Vec<T>::load(gradients + offset, lanes) - mean_gradient).store(gradients + offset, lanes);
  });
}

// Where a lane group's weights and biases are. They vary either within a segment, or only between segments.
template <class T>
struct Parameters {
  TW_PORTABLE Vec<T> at(Place place, const void* array, T absent) const {
    if (array == nullptr) return absent;
    const T* const start = static_cast<const T*>(array) + first + place.segment * per_segment;
    return varies_within_segment ? Vec<T>::load(start + place.column, place.count) : Vec<T>(*start);
  }

  int64_t first, per_segment;
  bool varies_within_segment;
};

// Calls `visit(lane_group, parameters)` for the lane groups [begin, end).
template <class T, class Visitor>
TW_PORTABLE void for_each_norm_group(NormShape shape, int64_t begin, int64_t end, const Visitor& visit) {
  constexpr int kLanes = Vec<T>::kLanes;
  const auto [batch, groups, channels, length, across_batch] = shape;
  if (across_batch && length == 1) {
    for (int64_t first = begin * kLanes; first < end * kLanes; first += kLanes) {
      visit(LaneGroup<T, true>{first, batch, groups, groups - first < kLanes ? groups - first : kLanes, first},
            Parameters<T>{first, 0, true});
    }
    return;
  }
  for (int64_t row = begin, group = begin % groups; row < end; ++row, group = group + 1 < groups ? group + 1 : 0) {
    LaneGroup<T, false> lane_group{row * channels * length, channels, length, length, row};
    if (across_batch) lane_group = {row * length, batch, groups * length, length, row};
    if (length == 1) lane_group = {row * channels, 1, 0, channels, row};
    visit(lane_group, Parameters<T>{group * channels, across_batch ? 0 : 1, length == 1});
  }
}

// The mean and the variance of the input times `prescale`. Where `corrects_mean` is set, a second pass finds the mean's
// rounding error, which can be as large as the deviations.
template <class T>
struct Moments {
  template <class Group>
  TW_PORTABLE Moments(const Group& lane_group, const NormCall& call, Vec<T> given_prescale, Mask<T> corrects_mean)
      : prescale(given_prescale), mean_error(0) {
    const auto* const in = static_cast<const T*>(call.in);
    LaneSums<T> sums, squares;
    lane_group.for_each([&](Place place) TW_INLINED {
      lane_group.prefetch_ahead(place, in);
      sums.add(place.load(in) * prescale);
    });
    mean = lane_group.over(sums, lane_group.size());
    if (corrects_mean.any()) {
      sums = {};
      lane_group.for_each([&](Place place)
                              TW_INLINED { sums.add(lane_group.only(place, place.load(in) * prescale - mean, 0)); });
      mean_error = where(corrects_mean, lane_group.over(sums, lane_group.size()), 0);
    }
    lane_group.for_each([&](Place place) TW_INLINED {
      const Vec<T> deviation = lane_group.only(place, deviation_of(place.load(in)), 0);
      squares.add(deviation * deviation);
      lane_group.prefetch_ahead(place, static_cast<const T*>(call.out));
      if (call.normalised != nullptr) lane_group.prefetch_ahead(place, static_cast<const T*>(call.normalised));
    });
    variance = lane_group.over(squares, lane_group.size());
  }

  TW_PORTABLE Vec<T> deviation_of(Vec<T> x) const { return x * prescale - mean - mean_error; }

  Vec<T> prescale, mean, mean_error, variance;
};

// The slow path: corrects the mean, and scales the input by a power of two if its squares overflow or underflow.
template <class T, class Group>
[[gnu::noinline]] Moments<T> careful_moments(Group lane_group, const NormCall& call, Mask<T> is_large, Mask<T> is_small,
                                             Mask<T> is_unusual) {
  constexpr double kStep = kIsFloat32<T> ? 0x1p90 : 0x1p600;
  return {lane_group, call, where(is_large, 1 / kStep, where(is_small, kStep, 1)), is_unusual};
}

template <class T>
void norm(const NormCall& given, int64_t begin, int64_t end) {
  constexpr double kMinVariance = kIsFloat32<T> ? 0x1p-100 : 0x1p-900;
  const NormCall call = given;  // a local copy, which stores cannot alias
  const auto* const in = static_cast<const T*>(call.in);
  T *const out = static_cast<T*>(call.out), *const normalised = static_cast<T*>(call.normalised);
  for_each_norm_group<T>(call.shape, begin, end, [&](const auto& lane_group, Parameters<T> parameters) TW_INLINED {
    Moments<T> moments(lane_group, call, 1, Mask<T>{});
    const Mask<T> is_large = ~functors::isfinite(moments.variance);
    const Mask<T> is_small = (moments.variance + call.eps < kMinVariance) & (abs(moments.mean) < 1);
    // If the mean is within 16 standard deviations of 0, its rounding moves a result by at most 8 ULP of 1.
    const Mask<T> is_unusual = is_large | is_small | (abs(moments.mean) > 16 * sqrt(moments.variance + call.eps));
    if (is_unusual.any()) [[unlikely]]
      moments = careful_moments(lane_group, given, is_large, is_small, is_unusual);
    // With a variance of 0, drop the prescale, which could make eps underflow.
    const Vec<T> prescale = where(moments.variance == 0, 1, moments.prescale);
    const Vec<T> scale = 1 / sqrt(moments.variance + call.eps * prescale * prescale);
    lane_group.store_result(static_cast<T*>(call.mean), moments.mean / moments.prescale);
    lane_group.store_result(static_cast<T*>(call.variance), moments.variance / prescale / prescale);
    lane_group.store_result(static_cast<T*>(call.scale), scale * prescale);
    lane_group.for_each([&](Place place) TW_INLINED {
      const Vec<T> score = moments.deviation_of(place.load(in)) * scale;
      if (normalised != nullptr) place.store(normalised, score);
      place.store(out, multiply_add(score, parameters.at(place, call.weight, 1), parameters.at(place, call.bias, 0)));
    });
  });
}

// In batch norm, each mean has one weight. The sums leave it out, so they are also the parameters' gradients.
template <bool kIsFinite, class T, class Group>
TW_PORTABLE void norm_backward_of(const NormBackwardCall& call, const Group& lane_group, Parameters<T> parameters,
                                  Vec<T> scale) {
  const auto multiply = [](Vec<T> a, Vec<T> b) TW_INLINED { return kIsFinite ? a * b : times(a, b); };
  const auto* const gradient = static_cast<const T*>(call.gradient);
  const auto* const normalised = static_cast<const T*>(call.normalised);
  T *const grad_input = static_cast<T*>(call.grad_input), *const grad_weight = static_cast<T*>(call.grad_weight);
  const bool across_batch = call.shape.across_batch;
  const void* const varying_weight = across_batch ? nullptr : call.weight.data;
  LaneSums<T> sums, products;
  lane_group.for_each([&](Place place) TW_INLINED {
    lane_group.prefetch_ahead(place, gradient);
    lane_group.prefetch_ahead(place, normalised);
    const Vec<T> g = place.load(gradient), product = multiply(g, place.load(normalised));
    const Vec<T> weight = parameters.at(place, varying_weight, 1);
    if (!across_batch && grad_weight != nullptr) place.store(grad_weight, product);
    sums.add(lane_group.only(place, g * weight, 0));
    products.add(lane_group.only(place, multiply(product, weight), 0));
  });
  if (across_batch && grad_weight != nullptr) lane_group.store_result(grad_weight, lane_group.over(products, 1));
  if (call.grad_bias != nullptr) lane_group.store_result(static_cast<T*>(call.grad_bias), lane_group.over(sums, 1));
  if (grad_input == nullptr) return;
  const Vec<T> shift = lane_group.over(sums, lane_group.size()), slope = lane_group.over(products, lane_group.size());
  const Vec<T> factor = across_batch && call.weight != nullptr
                            ? multiply(scale, lane_group.load_result(static_cast<const T*>(call.weight)))
                            : scale;
  lane_group.for_each([&](Place place) TW_INLINED {
    lane_group.prefetch_ahead(place, grad_input);
    const Vec<T> g = place.load(gradient) * parameters.at(place, varying_weight, 1);
    place.store(grad_input, multiply(factor, g - shift - multiply(place.load(normalised), slope)));
  });
}

template <class T>
void norm_backward(const NormBackwardCall& given, int64_t begin, int64_t end) {
  const NormBackwardCall call = given;
  for_each_norm_group<T>(call.shape, begin, end, [&](const auto& lane_group, Parameters<T> parameters) TW_INLINED {
    const Vec<T> scale = lane_group.load_result(static_cast<const T*>(call.scale));
    (~functors::isfinite(scale)).any() ? norm_backward_of<false>(call, lane_group, parameters, scale)
                                       : norm_backward_of<true>(call, lane_group, parameters, scale);
  });
}

template <class T>
constexpr NormKernels<T> kKernels = {softmax<T>, norm<T>, norm_backward<T>, exponentiate<T>, attention_backward<T>};

}  // namespace

constinit const PerFloatType<NormKernels> kNormKernels = {kKernels<float>, kKernels<double>};

}  // namespace tapewatch::detail::cpu::TW_ISA
