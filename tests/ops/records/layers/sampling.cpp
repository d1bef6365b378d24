// Records of grid sampling, upsampling and adaptive pooling. The references weigh every pixel by its distance.
#include <algorithm>
#include <cmath>

#include "tests/support/references.h"

namespace testing {
namespace {

using tw::Interpolation::Bicubic, tw::Interpolation::Linear, tw::Interpolation::Nearest;
using tw::Padding::Border, tw::Padding::Reflection, tw::Padding::Zeros;

double filter_at(int64_t mode, double distance) {
  const double d = std::abs(distance);
  if (mode != Bicubic) return mode == Nearest ? (d < 0.5 ? 1 : 0) : std::max(1 - d, 0.0);
  return d < 1 ? 1.25 * d * d * d - 2.25 * d * d + 1 : d < 2 ? -0.75 * (d * d * d - 5 * d * d + 8 * d - 4) : 0;
}

double brought_inside(double position, double last, int64_t padding, bool align_corners) {
  const double margin = align_corners ? 0 : 0.5;
  while (padding == Reflection && (position < -margin || position > last + margin))
    position = position < -margin ? -2 * margin - position : 2 * (last + margin) - position;
  return padding == Zeros ? position : std::clamp(position, 0.0, last);
}

// The weight of a pixel for a position. Bicubic sampling applies the padding to the taps, and the others to the
// position.
double weight_of(int64_t pixel, double position, int64_t size, int64_t mode, int64_t padding, bool align_corners) {
  const auto inside = [&](double at) {
    return brought_inside(at, static_cast<double>(size - 1), padding, align_corners);
  };
  if (mode != Bicubic) return filter_at(mode, inside(position) - static_cast<double>(pixel));
  double total = 0;
  for (double tap = std::floor(position) - 1; tap < position + 2; ++tap)
    total += inside(tap) == static_cast<double>(pixel) ? filter_at(mode, position - tap) : 0;
  return total;
}

// Sums the pixels of one plane, each weighted along each axis by weight(axis, index).
double weighted_plane(const Array& x, Index at, const std::function<double(size_t, int64_t)>& weight) {
  double total = 0;
  for_each_index(Index(x.sizes.begin() + 2, x.sizes.end()), [&](const Index& pixel) {
    std::ranges::copy(pixel, at.begin() + 2);
    double term = x.at(at);
    for (size_t axis = 0; axis < pixel.size(); ++axis) term *= weight(axis, pixel[axis]);
    total += term;
  });
  return total;
}

Case samples(const Index& input, Index points, int64_t mode, int64_t padding, bool align_corners) {
  Index sizes = points;
  sizes.insert(sizes.begin() + 1, input[1]);
  points.push_back(std::ssize(input) - 2);
  const double reach = padding == Reflection ? 3.5 : 1.3;
  return {{{input}, {points, -reach, reach}},
          RUN(tw::grid_sampler(x[0], x[1], mode, padding, align_corners)),
          [=](const Arrays& x) {
            return Array::generate(sizes, [&](const Index& at) {
              return weighted_plane(x[0], at, [&](size_t axis, int64_t pixel) {
                Index point = at;
                point.erase(point.begin() + 1);
                point.push_back(points.back() - 1 - static_cast<int64_t>(axis));
                const auto size = static_cast<double>(input[2 + axis]);
                const double share = (x[1].at(point) + 1) / 2;
                return weight_of(pixel, align_corners ? share * (size - 1) : share * size - 0.5, input[2 + axis], mode,
                                 padding, align_corners);
              });
            });
          }};
}

Case affine_grid(const Index& size, bool align_corners) {
  const int64_t axes = std::ssize(size) - 2;
  Index sizes = size;
  sizes.erase(sizes.begin() + 1);
  sizes.push_back(axes);
  return {
      {{{size[0], axes, axes + 1}}}, RUN(tw::affine_grid_generator(x[0], size, align_corners)), [=](const Arrays& x) {
        return Array::generate(sizes, [&](const Index& at) {
          double total = x[0].at({at[0], at.back(), axes});
          for (int64_t k = 0; k < axes; ++k) {
            const auto i = static_cast<double>(at[axes - k]), count = static_cast<double>(sizes[axes - k]);
            total +=
                x[0].at({at[0], at.back(), k}) * (align_corners ? 2 * i / (count - 1) - 1 : (2 * i + 1) / count - 1);
          }
          return total;
        });
      }};
}

// `factor`, if it is not 0, is the scale factor of each axis.
Case resizes(const Index& input, const Index& sizes, const Op& run, int64_t mode, bool align_corners = false,
             double factor = 0) {
  return {{{input}}, run, [=](const Arrays& x) {
            return Array::generate(sizes, [&](const Index& at) {
              return weighted_plane(x[0], at, [&](size_t axis, int64_t pixel) -> double {
                const auto i = static_cast<double>(at[2 + axis]), in = static_cast<double>(input[2 + axis]),
                           out = static_cast<double>(sizes[2 + axis]);
                const double scale = factor != 0 ? 1 / factor : in / out;
                if (mode == Nearest) return static_cast<int64_t>(i * scale) == pixel ? 1 : 0;
                return weight_of(pixel, align_corners ? i * (in - 1) / (out - 1) : (i + 0.5) * scale - 0.5,
                                 input[2 + axis], mode, Border, false);
              });
            });
          }};
}

Case adapts(const Index& input, const Index& sizes, const Op& run, const std::function<double(const Values&)>& fold) {
  return {{{input}}, run, [=](const Arrays& x) {
            return Array::generate(sizes, [&](const Index& at) {
              Values window;
              for_each_index(input, [&](const Index& i) {
                bool overlaps = true;
                for (size_t d = 0; d < i.size(); ++d)
                  overlaps =
                      overlaps && i[d] * sizes[d] < (at[d] + 1) * input[d] && at[d] * input[d] < (i[d] + 1) * sizes[d];
                if (overlaps) window.push_back(x[0].at(i));
              });
              return fold(window);
            });
          }};
}

double window_maximum(const Values& v) { return std::ranges::max(v); }

Tensor at_indices(const Tensor& x, const tw::ValuesAndIndices& maxima) {
  const Tensor& indices = std::get<1>(maxima);
  return x.flatten(-2).gather(-1, indices.flatten(-2)).view(indices.sizes()).clone();
}

}  // namespace

Records sampling_records() {
  const Tensor line = tw::ones({1, 2, 4}), image = tw::ones({1, 2, 4, 2}), volume = tw::ones({1, 2, 4, 4, 3});
  return {
      {"grid_sampler",
       {samples({2, 2, 3, 4}, {2, 2, 3}, Linear, Zeros, false), samples({1, 1, 3, 2}, {1, 2, 3}, Linear, Border, true),
        samples({1, 9, 2, 3}, {1, 1, 5}, Linear, Reflection, false),
        samples({1, 2, 3, 2}, {1, 2, 3}, Nearest, Reflection, true),
        samples({1, 1, 5, 6}, {1, 2, 4}, Bicubic, Zeros, true),
        samples({1, 1, 3, 2}, {1, 2, 2}, Bicubic, Reflection, false),
        samples({1, 2, 2, 3, 3}, {1, 2, 1, 3}, Linear, Zeros, true),
        samples({2, 1, 3, 2, 2}, {2, 1, 2, 2}, Linear, Reflection, false),
        samples({1, 1, 2, 3, 2}, {1, 2, 2, 1}, Nearest, Zeros, false),
        samples({1, 2, 2, 2}, {1, 0, 2}, Linear, Zeros, false)},
       {ERROR("got [1, 2, 4, 4, 3] and [1, 2, 4, 2]", tw::grid_sampler(volume, image)),
        ERROR("for images 2 (bicubic), got 2", tw::grid_sampler(volume, volume, Bicubic)),
        ERROR("the padding must be", tw::grid_sampler(image, image, 0, 3)),
        ERROR("nothing to sample", tw::grid_sampler(image.slice(2, 0, 0), image))}},
      {"affine_grid_generator",
       {affine_grid({2, 1, 2, 3}, false), affine_grid({1, 1, 2, 3, 2}, true), affine_grid({0, 1, 2, 2}, true)},
       {ERROR("got [1, 2, 4] and [1, 1, 3, 3]", tw::affine_grid_generator(line, {1, 1, 3, 3}))}},
      {"upsample_nearest1d",
       {resizes({1, 2, 3}, {1, 2, 7}, RUN(tw::upsample_nearest1d(x[0], {7})), Nearest),
        resizes({0, 1, 2}, {0, 1, 4}, RUN(tw::upsample_nearest1d(x[0], {4})), Nearest)},
       {ERROR("needs either 1 sizes or 1 scale factors, got 1 and 1", tw::upsample_nearest1d(line, {8}, {2.0}))}},
      {"upsample_nearest2d",
       {resizes({1, 2, 2, 3}, {1, 2, 4, 6}, RUN(tw::upsample_nearest2d(x[0], std::nullopt, {2.0, 2.0})), Nearest),
        resizes({0, 1, 2, 2}, {0, 1, 1, 1}, RUN(tw::upsample_nearest2d(x[0], {1, 1})), Nearest)},
       {ERROR("size must be positive", tw::upsample_nearest2d(image, std::nullopt, {NAN, 2.0}))}},
      {"upsample_nearest3d",
       {resizes({1, 1, 2, 5, 2}, {1, 1, 3, 2, 2}, RUN(tw::upsample_nearest3d(x[0], {3, 2, 2})), Nearest),
        resizes({0, 1, 1, 1, 1}, {0, 1, 1, 1, 1}, RUN(tw::upsample_nearest3d(x[0], {1, 1, 1})), Nearest)},
       {ERROR("with 3 more dims", tw::upsample_nearest3d(image, {1, 1, 1}))}},
      {"upsample_linear1d",
       {resizes({3, 3, 2}, {3, 3, 9}, RUN(tw::upsample_linear1d(x[0], {9}, true)), Linear, true),
        resizes({0, 1, 2}, {0, 1, 4}, RUN(tw::upsample_linear1d(x[0], {4}, false)), Linear)},
       {ERROR("got int64", tw::upsample_linear1d(line.to(tw::kInt64), {8}, false))}},
      {"upsample_bilinear2d",
       {resizes({1, 2, 3, 2}, {1, 2, 5, 3}, RUN(tw::upsample_bilinear2d(x[0], std::nullopt, false, {1.7, 1.7})), Linear,
                false, 1.7),
        resizes({0, 1, 2, 2}, {0, 1, 3, 3}, RUN(tw::upsample_bilinear2d(x[0], {3, 3}, false)), Linear)},
       {ERROR("overflows", tw::upsample_bilinear2d(image, std::nullopt, false, {1e300, 1e300}))}},
      {"upsample_trilinear3d",
       {resizes({1, 1, 2, 5, 2}, {1, 1, 4, 2, 3}, RUN(tw::upsample_trilinear3d(x[0], {4, 2, 3}, false)), Linear),
        resizes({0, 1, 1, 1, 1}, {0, 1, 2, 2, 2}, RUN(tw::upsample_trilinear3d(x[0], {2, 2, 2}, false)), Linear)},
       {ERROR("size must be positive, got [2, 0, 2]", tw::upsample_trilinear3d(volume, {2, 0, 2}, false))}},
      {"upsample_bicubic2d",
       {resizes({1, 1, 3, 5}, {1, 1, 7, 4}, RUN(tw::upsample_bicubic2d(x[0], {7, 4}, false)), Bicubic),
        resizes({0, 1, 2, 2}, {0, 1, 3, 3}, RUN(tw::upsample_bicubic2d(x[0], {3, 3}, true)), Bicubic)},
       {ERROR("needs either 2 sizes", tw::upsample_bicubic2d(image, {2}, false))}},
      {"adaptive_avg_pool1d",
       {adapts({2, 7}, {2, 3}, RUN(tw::adaptive_avg_pool1d(x[0], 3)), mean_of),
        adapts({0, 1, 2}, {0, 1, 3}, RUN(tw::adaptive_avg_pool1d(x[0], 3)), mean_of)},
       {ERROR("negative size", tw::adaptive_avg_pool1d(line, -1))}},
      {"adaptive_avg_pool2d",
       {adapts({1, 2, 5, 2}, {1, 2, 2, 3}, RUN(tw::adaptive_avg_pool2d(x[0], {2, 3})), mean_of),
        adapts({2, 2, 3}, {2, 1, 1}, RUN(tw::adaptive_avg_pool2d(x[0], {1, 1})), mean_of),
        adapts({0, 1, 2, 2}, {0, 1, 1, 1}, RUN(tw::adaptive_avg_pool2d(x[0], {1, 1})), mean_of)},
       {ERROR("the size needs 2 values, got [3]", tw::adaptive_avg_pool2d(image, 3))}},
      {"adaptive_avg_pool3d",
       {adapts({1, 3, 2, 5}, {1, 2, 2, 3}, RUN(tw::adaptive_avg_pool3d(x[0], {2, 2, 3})), mean_of),
        adapts({0, 1, 2, 2, 2}, {0, 1, 1, 2, 1}, RUN(tw::adaptive_avg_pool3d(x[0], {1, 2, 1})), mean_of)},
       {ERROR("with 3 more dims", tw::adaptive_avg_pool3d(line, {1, 1, 1}))}},
      {"adaptive_max_pool1d",
       {adapts({2, 7}, {2, 3}, RUN(std::get<0>(tw::adaptive_max_pool1d(x[0], 3))), window_maximum),
        adapts({0, 1, 2}, {0, 1, 3}, RUN(std::get<0>(tw::adaptive_max_pool1d(x[0], 3))), window_maximum)},
       {ERROR("only the batch may be empty", tw::adaptive_max_pool1d(tw::ones({1, 0}), 1))}},
      {"adaptive_max_pool2d",
       {adapts({1, 2, 5, 2}, {1, 2, 2, 3}, RUN(at_indices(x[0], tw::adaptive_max_pool2d(x[0], {2, 3}))),
               window_maximum),
        adapts({0, 1, 2, 2}, {0, 1, 1, 1}, RUN(std::get<0>(tw::adaptive_max_pool2d(x[0], {1, 1}))), window_maximum)},
       {ERROR("the size needs 2 values", tw::adaptive_max_pool2d(image, {}))}},
      {"adaptive_max_pool3d",
       {adapts({1, 3, 2, 5}, {1, 2, 2, 3}, RUN(std::get<0>(tw::adaptive_max_pool3d(x[0], {2, 2, 3}))), window_maximum),
        adapts({0, 1, 1, 1, 1}, {0, 1, 1, 1, 1}, RUN(std::get<0>(tw::adaptive_max_pool3d(x[0], {1, 1, 1}))),
               window_maximum)},
       {ERROR("negative size", tw::adaptive_max_pool3d(volume, {1, -1, 1}))}},
  };
}

}  // namespace testing
