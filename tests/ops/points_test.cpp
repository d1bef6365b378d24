// The rasterizer on scenes with many tiles, ties, and points that it must skip.
#include <cfloat>
#include <cmath>

#include "core/kernels/splats.h"
#include "core/memory/host_cache.h"
#include "tests/support/catch.h"
#include "tests/support/references.h"
#include "tests/support/reports.h"
#include "tests/support/targets.h"

using namespace testing;
using tw::Blend;
using tw::autograd::grad;

namespace {

struct Scene {
  Tensor points, features;
  tw::RasterOptions options;

  Scene to(tw::TensorOptions where) const {
    Scene moved{points.to(where).detach().requires_grad_(), features.to(where).detach().requires_grad_(), options};
    if (options.radii.defined()) moved.options.radii = options.radii.to(where).detach().requires_grad_();
    return moved;
  }
  Tensor render() const { return tw::render_points(points, features, options); }

  // Returns the image, followed by the gradients of the points, the features and any radii.
  Tensors all_passes(bool create_graph = false) const {
    Tensors leaves = {points, features}, results = {render()};
    if (options.radii.defined()) leaves.push_back(options.radii);
    const Tensor seed = tw::arange(results[0].numel(), tw::kFloat64).cos().view_as(results[0]).to(results[0]);
    for (const Tensor& gradient : grad(results, leaves, {seed}, create_graph, create_graph))
      results.push_back(gradient);
    return results;
  }
};

int64_t up_to(int64_t most) { return tw::randint(1, most + 1, {}).item<int64_t>(); }

// A random float32 scene. Some depths tie, and some points are behind the camera, off screen or not finite.
Scene draw_scene(int round) {
  const int64_t clouds = round % 5 == 0 ? 9 : up_to(2), count = up_to(600 / clouds), longest = clouds > 2 ? 12 : 70;
  Scene scene{tw::rand({clouds, count, 3}) * 3 - 1.5,
              tw::randn({clouds, count, round % 4 == 0 ? 27 : up_to(6)}),
              {up_to(longest), up_to(longest), std::pow(0.5, round % 5), round % 3 == 0 ? up_to(40) : up_to(4)}};
  if (round % 4 == 0) scene.options.width = up_to(8);
  const Tensor depths = scene.points.select(2, 2).add_(1.25);
  if (round % 2 == 0) depths.mul_(4).round_();
  for (const double value : {double{NAN}, HUGE_VAL, -HUGE_VAL, 1e30})
    scene.points.masked_fill_(tw::rand_like(scene.points) < 0.004, value);
  if (round % 3 == 1) scene.options.lengths = tw::randint(count + 1, {clouds});
  if (round % 4 >= 2) scene.options.radii = tw::rand({clouds, count}).pow(6) + 0.05;
  scene.options.blend = round % 7 < 4 ? Blend::Alpha : Blend::Weighted;
  return scene;
}

void on_each_device(const std::function<void(tw::Device)>& test) {
  test(tw::kCPU);
  if (best_device().is_cuda()) test(best_device());
}

}  // namespace

TEST_CASE("random scenes agree with a brute-force rasterizer") {
  for (int round = 0; round < 21; ++round) {
    INFO("round " << round);
    tw::manual_seed(round);
    const Scene scene = draw_scene(round);
    const PlainFragments expected = rasterize_plainly(to_array(scene.points), scene.options);
    const Array image = render_plainly(to_array(scene.points), to_array(scene.features), scene.options);
    const Tensors composed = scene.to(tw::kFloat64).all_passes(true);
    on_each_device([&](tw::Device device) {
      for (const tw::ScalarType dtype : {tw::kFloat64, tw::kFloat32}) {
        INFO(device << " " << dtype);
        const bool is_wide = dtype == tw::kFloat64;
        const Scene there = scene.to(tw::dtype(dtype).device(device));
        const tw::Fragments fragments = tw::rasterize_points(there.points, there.options);
        REQUIRE(fragments.idx.dtype() == tw::kInt32);
        REQUIRE(matches(fragments.idx, expected.idx));
        REQUIRE(matches(fragments.zbuf, expected.zbuf));
        REQUIRE(matches(fragments.dists, expected.dists, is_wide ? 1e-14 : 1e-6));
        // A weighted mean of nearly transparent fragments amplifies float32's rounding error without bound.
        if (!is_wide && scene.options.blend == Blend::Weighted) continue;
        const Tensors fused = there.all_passes();
        REQUIRE(matches(fused[0], image, is_wide ? 1e-10 : 1e-4));
        for (size_t i = 1; i < fused.size(); ++i) {
          const auto largest = composed[i].abs().max().item<double>() + 1;
          REQUIRE(matches(fused[i] / largest, composed[i] / largest, is_wide ? 1e-10 : 1e-4));
        }
      }
    });
  }
}

TEST_CASE("skipped points get a zero gradient, and the camera's gradient stays finite") {
  const Tensor world = to_tensor({{1, 6, 3}, {0.1, 0.2, 0, NAN, 0, 0, 0, HUGE_VAL, 0, 0, 0, -2, 0, 0, -5, 1e20, 0, 0}});
  on_each_device([&](tw::Device device) {
    const Tensor points = world.to(device, tw::kFloat32).requires_grad_(),
                 features = tw::ones_like(points).requires_grad_();
    const Tensor eye = tw::tensor({0., 0., -2.}, device).requires_grad_(),
                 focal = tw::ones({}, device).requires_grad_();
    const Tensor seen = tw::perspective(tw::to_camera(points, tw::look_at(eye, tw::zeros_like(eye))), focal);
    CHECK(holds(seen[0][0], {0.05, 0.1, 2}, 1e-6));
    const Tensors gradients =
        grad({tw::render_points(seen, features, {3, 3, 0.5}).sum()}, {points, features, eye, focal});
    for (size_t i = 0; i < 2; ++i) CHECK(holds(gradients[i][0].slice(0, 1), Values(15, 0)));
    for (const Tensor& gradient : gradients) CHECK((gradient.isfinite().all() & gradient.any()).item<bool>());
  });
}

TEST_CASE("a point far off screen covers no pixel, even if its pixel coordinates overflow") {
  for (const float far : {3.F, 1e30F, 1e37F, FLT_MAX, -FLT_MAX}) {
    const float point[] = {far, far, 1};
    tw::detail::Splats<float> splats{};
    splats.height = splats.width = 512;
    splats.radius = 0.5;
    splats.points = point;
    CHECK(splats.box(0).is_empty());
  }
}

TEST_CASE("the radius of a skipped point may be anything") {
  on_each_device([](tw::Device device) {
    const Tensor points = to_tensor({{1, 3, 3}, {0, 0, 2, 0, 0, -2, 0, 0, NAN}}, device);
    const Tensors results = Scene{points, tw::ones({1, 3, 1}), {1, 1, 1, 8, 1 / points.select(2, 2)}}
                                .to(tw::dtype(tw::kFloat32).device(device))
                                .all_passes();
    CHECK(holds(results[0], {1}));
    CHECK(holds(results[3], {0, 0, 0}));
  });
}

TEST_CASE("a radius beyond float32 can be differentiated twice") {
  const Scene scene = Scene{tw::rand({1, 1, 3}), tw::ones({1, 1, 1}), {1, 1, 1e300}}.to(tw::kFloat32);
  CHECK(holds(scene.all_passes(true)[2], {1}));
}

TEST_CASE("the report counts FLOPs per fragment slot, or per pixel that the points can cover if that is less") {
  for (const auto& way : {std::pair(9., 8 * 8 * 2), std::pair(0.125, 5 * 2 * 2)}) {
    const Scene scene = Scene{tw::rand({1, 5, 3}), tw::ones({1, 5, 3}), {8, 8, way.first, 2}}.to(tw::kFloat32);
    const tw::Profiler profiler;
    scene.all_passes();
    // The centre of each of the 8 rows and 8 columns costs one division.
    CHECK(row_of(profiler.report(), "render_points").flops == way.second * (32 + 4 * 3) + 8 + 8);
  }
}

TEST_CASE("an alpha of exactly 1 has the right gradients") {
  on_each_device([](tw::Device device) {
    const Scene scene =
        Scene{to_tensor({{1, 3, 3}, {0.5, 0, 1, 0, 0, 2, 0, 0.5, 3}}), to_tensor({{1, 3, 1}, {1, 5, 7}}), {1, 1, 1}}.to(
            device);
    const Tensors results = scene.all_passes();
    CHECK(holds(results[0], {0.75 + 0.25 * 5}));
    CHECK(holds(results[1], {4, 0, 0, 0, 0, 0, 0, 0, 0}));
    CHECK(holds(results[2], {0.75, 0.25, 0}));
  });
}

TEST_CASE("inputs of render_points that depend on each other have the right second order") {
  const auto render = [](const Tensors& x) {
    return tw::render_points(x[0], x[0].sin(), {2, 2, 1, 2, 1 + x[0].select(2, 0).square()});
  };
  tw::manual_seed(1);
  CHECK(differentiates(render, {tw::rand({1, 3, 3})}));
}

TEST_CASE("no point is dropped when all are on one pixel") {
  on_each_device([](tw::Device device) {
    const Tensor points = tw::zeros({1, 3000, 3}, device);
    points.select(2, 2).copy_(tw::arange(3000, 0, -1));
    const Tensor idx = tw::rasterize_points(points, {5, 5, 0.1, 3001}).idx;
    CHECK(idx[0][2][2].cpu().equal(tw::arange(2999, -2, -1, tw::kInt32)));
    CHECK((idx >= 0).sum().item<int64_t>() == 3000);
  });
}

TEST_CASE("huge radii are rasterized in chunks, within bounded memory") {
  // Each point overlaps all 256 tiles, so binning all points at once would take 40 MB.
  const Tensor points = tw::rand({1, 20'000, 3});
  tw::cpu::empty_cache();
  const size_t before = tw::detail::host_cache::statistics().in_use;
  const Tensor image = tw::render_points(points, points, {2, 32 * 256, 1e30, 1});
  CHECK(tw::detail::host_cache::statistics().peak_in_use - before < 20 << 20);
  CHECK(image.equal(points[0][points.select(2, 2).argmin().item<int64_t>()].expand_as(image)));
}

TEST_CASE("on a device, a pixel with free slots takes points from later chunks") {
  // Each bounding box overlaps all 128 tiles, and only the two furthest points cover the corners.
  const Tensor points = tw::rand({1, 600, 3}) * tw::tensor({0.01, 0.01, 1.});
  points[0].slice(0, 0, 2).select(1, 2).add_(1);
  for (const double radius : {1., 2.}) {
    const tw::RasterOptions options{64, 64, 1, 3, tw::full({600}, radius).index_put_({tw::arange(2)}, 2)};
    const Array expected = rasterize_plainly(to_array(points), options).idx;
    on_each_device([&](tw::Device device) {
      const Scene there = Scene{points, points, options}.to(device);
      CHECK(matches(tw::rasterize_points(there.points, there.options).idx, expected));
    });
  }
}

TEST_CASE("alpha compositing attenuates each slot by all nearer ones, for any number of slots") {
  for (int64_t slots = 1; slots <= 11; ++slots) {
    const Tensor idx = tw::arange(slots, tw::kInt32).view({1, 1, 1, slots});
    const Tensor shares = tw::composite(idx, tw::full({1, 1, 1, slots}, 0.5), tw::eye(slots).unsqueeze(0));
    CHECK(matches(shares.view({slots}),
                  Array::generate({slots}, [](const Index& at) { return std::pow(0.5, at[0] + 1); })));
  }
}

TEST_CASE("rendering is bitwise repeatable, for any number of threads and any scheduling on a device") {
  const int usual = tw::get_num_threads();
  on_each_device([](tw::Device device) {
    for (const double radius : {0.05, 0.3}) {
      const int64_t count = device.is_cpu() ? 6000 : 300;
      const Scene scene =
          Scene{tw::rand({1, count, 3}) * 2 - 1, tw::randn({1, count, 3}), {70, 60, radius, 4}}.to(device);
      tw::set_num_threads(1);
      const Tensors first = scene.all_passes();
      for (const int threads : {2, 5}) {
        tw::set_num_threads(threads);
        const Tensors again = scene.all_passes();
        for (size_t i = 0; i < first.size(); ++i) CHECK(again[i].equal(first[i]));
      }
    }
  });
  tw::set_num_threads(usual);
}
