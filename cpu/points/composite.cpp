// Blending the points that the pixels keep, and its gradient. See Note [Splats].
#include <algorithm>
#include <cmath>

#include "core/kernels/splats.h"
#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {
namespace {

using host_cache::Scratch;

bool is_worth_threads(const RasterCall& call) {
  return call.clouds * call.height * call.width * call.slots >= kParallelElements / 4;
}

// Calls `visit(pixel, x, y)` for rows that count through the clouds.
template <class T, class Visitor>
void for_each_pixel(const Splats<T>& splats, Range rows, const Visitor& visit) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const T y = splats.y_of(row % splats.height);
    for (int64_t column = 0; column < splats.width; ++column)
      visit(row * splats.width + column, splats.x_of(column), y);
  }
}

template <class T>
bool outgrows_cache(const Splats<T>& splats) {
  return splats.points_per_cloud * (3 + splats.channels) * sizeof(T) > 1 << 20;
}

// What a pixel a little further on will need. A cloud's order is unrelated to the image's, so the processor cannot
// foresee it. It must be inlined, or g++ drops the call as one without effect.
template <class T>
TW_PORTABLE void prefetch_ahead(const Splats<T>& splats, int64_t pixel, const void* sums = nullptr,
                                int64_t sum_bytes = 0) {
  constexpr int64_t kPixelsAhead = 4;
  const int64_t coming = std::min(pixel + kPixelsAhead, splats.clouds * splats.height * splats.width - 1);
  const int32_t* const kept = splats.idx + coming * splats.slots;
  for (int64_t k = 0; k < splats.slots && kept[k] >= 0; ++k) {
    __builtin_prefetch(splats.position(kept[k]), 0, 2);
    __builtin_prefetch(splats.features_of(kept[k]), 0, 2);
    if (sums == nullptr) continue;
    __builtin_prefetch(static_cast<const char*>(sums) + kept[k] * sum_bytes, 1, 2);
    __builtin_prefetch(static_cast<const char*>(sums) + (kept[k] + 1) * sum_bytes - 1, 1, 2);
  }
}

// Covers the channels from `first` on in runs of a fixed length, whose sums stay in registers.
template <int kCount, class T>
void blend_row(const Splats<T>& given, int64_t row, int64_t first) {
  const Splats<T> splats = given;  // which no store can change
  for (; splats.channels - first >= kCount; first += kCount) {
    const bool fetches = first == 0 && outgrows_cache(splats);
    for_each_pixel(splats, {row, row + 1}, [&](int64_t pixel, T x, T y) {
      if (fetches) prefetch_ahead(splats, pixel);
      splats.template blend<kCount>(pixel, x, y, first);
    });
  }
  if constexpr (kCount > 1) blend_row<(kCount > 4 ? kCount / 2 : kCount - 1)>(given, row, first);
}

// In rows, with a margin.
template <class T>
int64_t tallest_splat(const Splats<T>& splats) {
  double radius = splats.radii != nullptr ? 0 : splats.radius;
  for (int64_t cloud = 0; cloud < splats.clouds && splats.radii != nullptr; ++cloud) {
    const T* const radii = static_cast<const T*>(splats.radii) + cloud * splats.points_per_cloud;
    for (int64_t i = 0; i < splats.length_of(cloud); ++i) radius = std::max<double>(radius, radii[i]);
  }
  return static_cast<int64_t>(
      std::min<double>(1.01 * radius * std::min(splats.height, splats.width) + 2, splats.height));
}

// Each point's sums lie together: x, y, the radius, and then the features.
constexpr int64_t kBeforeFeatures = 3;

template <int kChannels, class T, class Total>
void add_band(const Splats<T>& given, Range rows, Total* sums) {
  const Splats<T> splats = given;
  const int64_t channels = kChannels > 0 ? kChannels : splats.channels;
  const Scratch<T> weights(splats.slots), gradients(splats.slots);
  for_each_pixel(splats, rows, [&](int64_t pixel, T x, T y) {
    prefetch_ahead(splats, pixel, sums, (kBeforeFeatures + channels) * sizeof(Total));
    const int64_t count = splats.template differentiate<kChannels>(pixel, x, y, weights.data(), gradients.data());
    const T* __restrict const from_image = splats.pixel_at(pixel);
    for (int64_t k = 0; k < count; ++k) {
      const int64_t point = splats.idx[pixel * splats.slots + k];
      Total* __restrict const own = sums + point * (kBeforeFeatures + channels);
      splats.splat(point).add_gradient(gradients[k], x, y, own[0], own[1], own[2]);
      const T weight = weights[k];
      for (int64_t c = 0; c < channels; ++c) own[kBeforeFeatures + c] += weight * from_image[c];
    }
  });
}

// The image is cut into bands that are as tall as any splat. First the even ones run and then the odd ones, so no two
// threads meet at a point, and the order of its terms does not depend on them.
template <class T, class Total>
void sum_gradients(const Splats<T>& splats, const RasterGradients& out, int64_t band) {
  const int64_t count = splats.clouds * splats.points_per_cloud, stride = kBeforeFeatures + splats.channels;
  const Scratch<Total> sums(count * stride);
  parallel_ranges(count, stride, [&](Range mine) { std::fill_n(&sums[mine.begin * stride], mine.size() * stride, 0); });
  constexpr void (*kByChannels[])(const Splats<T>&, Range, Total*) = {add_band<0>, add_band<1>, add_band<2>,
                                                                      add_band<3>, add_band<4>};
  const auto add = kByChannels[splats.channels < std::ssize(kByChannels) ? splats.channels : 0];
  for (const int64_t first : {int64_t{0}, band}) {
    const int64_t bands = ceil_div(splats.height - first, 2 * band);
    parallel_for(splats.clouds * bands, is_worth_threads(splats), [&](int64_t task) {
      const int64_t top = first + task % bands * 2 * band, above = task / bands * splats.height;
      add(splats, {above + top, above + std::min<int64_t>(top + band, splats.height)}, sums.data());
    });
  }
  parallel_ranges(count, stride, [&](Range mine) {
    const auto copy = [&](void* to, int64_t width, int64_t from, int64_t length) {
      for (int64_t i = mine.begin; i < mine.end && to != nullptr; ++i) {
        for (int64_t c = 0; c < width; ++c)
          static_cast<T*>(to)[i * width + c] = c < length ? static_cast<T>(sums[i * stride + from + c]) : 0;
      }
    };
    copy(out.points, 3, 0, 2);
    copy(out.radii, 1, 2, 1);
    copy(out.features, splats.channels, kBeforeFeatures, splats.channels);
  });
}

}  // namespace

void CpuBackend::run(const CompositeCall& call) {
  constexpr int64_t kWantedTasks = 32;
  const int64_t rows = call.clouds * call.height, tasks = std::min(rows, kWantedTasks);
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    parallel_for(tasks, is_worth_threads(call), [&](int64_t task) {
      const Range mine = partition(rows, tasks, task);
      for (int64_t row = mine.begin; row < mine.end; ++row) blend_row<16>(Splats<T>{call}, row, 0);
    });
  });
}

void CpuBackend::run(const CompositeBackwardCall& call) {
  constexpr int64_t kFewestRows = 8, kTallestInFloat = 32;
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    const Splats<T> splats{call};
    const int64_t tallest = tallest_splat(splats),
                  band = std::min<int64_t>(std::max(tallest, kFewestRows), call.height);
    const bool has_short_sums = tallest <= kTallestInFloat && tallest < call.height;
    has_short_sums ? sum_gradients<T, T>(splats, call.gradients, band)
                   : sum_gradients<T, double>(splats, call.gradients, band);
  });
}

}  // namespace tapewatch::detail::cpu
