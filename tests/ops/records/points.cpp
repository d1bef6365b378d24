// Records of the point rendering and camera ops.
#include <algorithm>
#include <cmath>

#include "tests/support/references.h"

namespace testing {
namespace {

using tw::Blend;

// Composites one channel of one pixel, given its fragments from front to back.
double blend_plainly(const Values& alphas, const Values& values, Blend blend) {
  double total = 0, clear = 1;
  for (size_t k = 0; k < alphas.size(); clear *= 1 - alphas[k++])
    total += alphas[k] * values[k] * (blend == Blend::Alpha ? clear : 1);
  return blend == Blend::Alpha ? total : total / std::max(sum_of(alphas), 1e-4);
}

tw::RasterOptions small_image(Blend blend = Blend::Alpha, const Tensor& radii = {}) {
  return {.height = 2, .width = 3, .radius = 1.25, .points_per_pixel = 2, .radii = radii, .blend = blend};
}

Sample points_of(int64_t clouds, int64_t count) { return {{clouds, count, 3}, -0.5, 1}; }

Case renders(int64_t clouds, int64_t count, int64_t channels, Blend blend, const Index& radii = {}) {
  Case entry{{points_of(clouds, count), {{clouds, count, channels}}},
             RUN(tw::render_points(x[0], x[1], small_image(blend, x.size() > 2 ? x[2] : Tensor()))),
             [=](const Arrays& x) {
               const tw::RasterOptions options = small_image(blend, x.size() > 2 ? to_tensor(x[2]) : Tensor());
               return render_plainly(x[0], x[1], options);
             }};
  if (!radii.empty()) entry.inputs.push_back({radii, 1, 2});
  return entry;
}

Case rasterizes(int64_t count, Tensor tw::Fragments::*field, Array PlainFragments::*plain_field) {
  return {{points_of(2, count)}, RUN(tw::rasterize_points(x[0], small_image()).*field), [=](const Arrays& x) {
            return rasterize_plainly(x[0], small_image()).*plain_field;
          }};
}

Case composes(const Index& idx, int64_t count, Blend blend) {
  const Index sizes = {1, 1, 2, std::ssize(idx) / 2};
  const auto reference = [=](const Arrays& x) {
    return Array::generate({1, 1, 2, 2}, [&](const Index& at) {
      Values alphas, values;
      for (int64_t slot = at[2] * sizes[3]; slot < (at[2] + 1) * sizes[3]; ++slot) {
        if (idx[slot] < 0) continue;
        alphas.push_back(x[0].values[slot]);
        values.push_back(x[1].at({0, idx[slot], at[3]}));
      }
      return blend_plainly(alphas, values, blend);
    });
  };
  return {{{sizes, 0.125, 1}, {{1, count, 2}}},
          RUN(tw::composite(index_for(x[0], idx, sizes), x[0], x[1], blend)),
          reference};
}

Case projects(const Index& sizes, bool divides) {
  const auto reference = [=](const Arrays& x) {
    return Array::generate(sizes, [&](const Index& at) {
      const double z = x[0].at({at[0], at[1], 2});
      if (at[2] == 2) return divides && z < 0.25 ? -1 : z;
      return x[0].at(at) * x[1].values[at[0]] / (divides && z >= 0.25 ? z : 1);
    });
  };
  return {{{sizes}, {{sizes[0]}, 1, 2}},
          RUN(divides ? tw::perspective(x[0], x[1], 0.25) : tw::orthographic(x[0], x[1])),
          reference};
}

Case moves(int64_t count) {
  const auto reference = [=](const Arrays& x) {
    return Array::generate({2, count, 3}, [&](const Index& at) {
      double total = x[2].at({at[0], at[2]});
      for (int64_t axis = 0; axis < 3; ++axis) total += x[0].at({at[1], axis}) * x[1].at({at[0], axis, at[2]});
      return total;
    });
  };
  return {{{{count, 3}}, {{2, 3, 3}}, {{2, 3}}}, RUN(tw::to_camera(x[0], {x[1], x[2]})), reference};
}

// A case for look_at: in camera coordinates, the target must lie on the z axis, at its distance from the eye.
Case looks(int64_t cameras) {
  const auto reference = [=](const Arrays& x) {
    return Array::generate({cameras, 1, 3}, [&](const Index& at) {
      const auto along = [&](int64_t axis) { return x[1].at({axis}) - x[0].at({at[0], axis}); };
      return at[2] == 2 ? std::hypot(along(0), along(1), along(2)) : 0;
    });
  };
  return {{{{cameras, 3}}, {{3}}}, RUN(tw::to_camera(x[1].unsqueeze(0), tw::look_at(x[0], x[1]))), reference};
}

}  // namespace

PlainFragments rasterize_plainly(const Array& points, const tw::RasterOptions& options) {
  const int64_t count = points.sizes[1], slots = options.points_per_pixel;
  const Array radii = options.radii.defined() ? to_array(options.radii) : Array{{}, {options.radius}};
  const Array lengths = options.lengths.defined() ? to_array(options.lengths) : Array{{}, {static_cast<double>(count)}};
  const Array empty = to_array(tw::full({points.sizes[0], options.height, options.width, slots}, -1));
  PlainFragments found{empty, empty, empty};
  int64_t first = 0;
  for_each_index({points.sizes[0], options.height, options.width}, [&](const Index& at) {
    const auto centre = [&](int64_t size, int64_t i) {
      return static_cast<double>(size - 1 - 2 * i) / static_cast<double>(std::min(options.height, options.width));
    };
    std::vector<std::tuple<double, int64_t, double>> covering;
    for (int64_t p = 0; p < static_cast<int64_t>(lengths.at({at[0]})); ++p) {
      const double* point = &points.values[3 * (at[0] * count + p)];
      const double distance =
          std::pow(point[0] - centre(options.width, at[2]), 2) + std::pow(point[1] - centre(options.height, at[1]), 2);
      if (point[2] >= 0 && point[2] < HUGE_VAL && distance < std::pow(radii.at({at[0], p}), 2))
        covering.emplace_back(point[2], at[0] * count + p, distance);
    }
    std::ranges::sort(covering);
    for (int64_t k = 0; k < std::min(slots, std::ssize(covering)); ++k)
      std::tie(found.zbuf.values[first + k], found.idx.values[first + k], found.dists.values[first + k]) = covering[k];
    first += slots;
  });
  return found;
}

Array render_plainly(const Array& points, const Array& features, const tw::RasterOptions& options) {
  const PlainFragments fragments = rasterize_plainly(points, options);
  const Array radii = options.radii.defined() ? to_array(options.radii) : Array{{}, {options.radius}};
  return Array::generate({points.sizes[0], options.height, options.width, features.sizes[2]}, [&](const Index& at) {
    Values alphas, values;
    for (Index slot = {at[0], at[1], at[2], 0}; slot[3] < options.points_per_pixel && fragments.idx.at(slot) >= 0;
         ++slot[3]) {
      const int64_t point = static_cast<int64_t>(fragments.idx.at(slot)) % points.sizes[1];
      alphas.push_back(1 - fragments.dists.at(slot) / std::pow(radii.at({at[0], point}), 2));
      values.push_back(features.at({at[0], point, at[3]}));
    }
    return blend_plainly(alphas, values, options.blend);
  });
}

Records point_records() {
  const Tensor cloud = tw::ones({1, 2, 3}), v = tw::tensor({0., 1., 0.}), slots = tw::ones({1, 1, 1, 2}),
               idx = slots.to(tw::kInt32);
  const Index some = {2, 0, -1, 1, 1, 0, -1, 2, -1, -1};
  return {
      {"rasterize_points",
       {rasterizes(5, &tw::Fragments::zbuf, &PlainFragments::zbuf),
        rasterizes(5, &tw::Fragments::dists, &PlainFragments::dists),
        rasterizes(0, &tw::Fragments::dists, &PlainFragments::dists)},
       {ERROR("rasterize_points: the points must have shape [clouds, points, 3], got [2, 3]; for one",
              tw::rasterize_points(cloud[0], small_image())),
        ERROR("the height and the width must be positive", tw::rasterize_points(cloud, {.height = 2})),
        ERROR("the radius must be positive, got 0", tw::rasterize_points(cloud, {2, 2, 0})),
        ERROR("the radius must be positive, got nan", tw::rasterize_points(cloud, {2, 2, NAN})),
        ERROR("points_per_pixel must be positive, got -1", tw::rasterize_points(cloud, {2, 2, 1, -1})),
        ERROR("overflows", tw::rasterize_points(cloud, {2, 2, 1, INT64_MAX})),
        ERROR("the radius of point 1 of cloud 0 must be positive, got 0",
              tw::rasterize_points(cloud, {2, 2, 1, 1, v.slice(0, 1)})),
        ERROR("radii of shape [3] do not broadcast to [1, 2]", tw::rasterize_points(cloud, {2, 2, 1, 1, v})),
        ERROR("the length of cloud 0 must be from 0 to 2, got 3",
              tw::rasterize_points(cloud, {2, 2, 1, 1, {}, tw::tensor({3})})),
        ERROR("lengths must be int64 or int32 of shape [1]", tw::rasterize_points(cloud, {2, 2, 1, 1, {}, v}))}},
      {"render_points",
       {renders(2, 4, 2, Blend::Alpha), renders(1, 5, 5, Blend::Alpha, {1, 5}), renders(2, 4, 1, Blend::Weighted, {4}),
        renders(1, 0, 2, Blend::Weighted), renders(1, 2, 0, Blend::Alpha), renders(0, 2, 1, Blend::Alpha)},
       {ERROR("render_points: points of shape [1, 2, 3] need features of shape [1, 2, channels], got [1, 3, 2]",
              tw::render_points(cloud, cloud.mT(), small_image())),
        ERROR("one dtype", tw::render_points(cloud, cloud.to(tw::kFloat64), small_image()))}},
      {"composite",
       {composes(some, 3, Blend::Alpha), composes(some, 3, Blend::Weighted), composes({0, -1}, 1, Blend::Alpha),
        composes({-1, -1}, 0, Blend::Weighted)},
       {ERROR("composite: idx and the weights must have one shape", tw::composite(idx, slots[0], cloud)),
        ERROR("index 2 is out of range", tw::composite(idx + 1, slots, cloud)),
        ERROR("index 1 is out of range for cloud 1, with features for 2 points",
              tw::composite(idx.expand({2, -1, -1, -1}), slots.expand({2, -1, -1, -1}), cloud.expand({2, -1, -1}))),
        ERROR("with features for 0 points", tw::composite(idx, slots, cloud.slice(1, 0, 0))),
        ERROR("index -2 is out of range", tw::composite(idx - 3, slots, cloud)),
        ERROR("the features must have shape [1, points, channels]", tw::composite(idx, slots, cloud[0]))}},
      {"look_at",
       {looks(2), looks(0)},
       {ERROR("look_at: the eye and the target must differ", tw::look_at(v, v)),
        ERROR("must differ, and be finite", tw::look_at(v + HUGE_VAL, v)),
        ERROR("looks along `up`", tw::look_at(v, -v)),
        ERROR("the target must have shape [..., 3]", tw::look_at(v, slots))}},
      {"to_camera",
       {moves(3), moves(0)},
       {ERROR("the rotation must have shape [..., 3, 3]", tw::to_camera(cloud, {cloud, v}))}},
      {"perspective",
       {projects({2, 4, 3}, true), projects({1, 0, 3}, true)},
       {ERROR("the focal length must be positive", tw::perspective(cloud, 0)),
        ERROR("near must be positive", tw::perspective(cloud, 1, 0)),
        ERROR("does not broadcast to that of the clouds, [1]", tw::perspective(cloud, v))}},
      {"orthographic",
       {projects({2, 4, 3}, false), projects({1, 0, 3}, false)},
       {ERROR("[..., points, 3], got [3]", tw::orthographic(v, 1))}}};
}

}  // namespace testing
