#include "detector.h"

#include <numbers>

namespace tw = tapewatch;
using tw::Tensor;

namespace {

constexpr double kVolumeSize = 0.4, kVolumeBottom = 0.3;
constexpr double kAngleInAir = 0.05, kAngleInBlock = 0.2;

Tensor is_in_block(const Tensor& places) { return (places.select(1, 0) < kVolumeSize / 2).to(places.dtype()); }

struct Scatterings {
  Tensor point;    // [muons, 3]
  Tensor density;  // [muons], estimated from the scattering angle
};

// Point of closest approach (PoCA): a muon scatters midway between the nearest points of its two tracks.
Scatterings reconstruct(const Tensor& hits) {
  const tw::Scope scope("tracks");
  const Tensor start = hits.select(1, 0), end = hits.select(1, 2);
  const Tensor above = hits.select(1, 1) - start, below = hits.select(1, 3) - end;
  const Tensor normal = tw::linalg_cross(below, above);
  const Tensor steps = tw::linalg_solve(tw::stack({above, -below, normal}, 2), end - start);
  const Tensor angle = tw::atan2(normal.norm(2, 1), (above * below).sum(1));
  return {start + steps.narrow(1, 0, 1) * above + steps.narrow(1, 2, 1) * normal / 2,
          (angle - kAngleInAir) / (kAngleInBlock - kAngleInAir)};
}

// The standard deviation of each coordinate of the point, by linear error propagation. `jacobian` is [muons, 3, 4, 3].
Tensor deviation(const Tensor& jacobian, const Tensor& resolution) {
  return (jacobian / resolution.view({4, 1})).norm(2, {2, 3});
}

// Weights each muon by the probability that it scattered in the voxel. `centres` broadcasts against [muons, 3].
Tensor inferred_density(const Scatterings& muons, const Tensor& deviation, const Tensor& centres, double size) {
  const tw::Scope scope("voxels");
  const auto chance_below = [&](const Tensor& edge) {
    return 0.5 * (1 + tw::erf((edge - muons.point) / (std::numbers::sqrt2 * deviation)));
  };
  const Tensor share = (chance_below(centres + size / 2) - chance_below(centres - size / 2)).prod(-1);
  return (share * muons.density).sum(-1) / (share.sum(-1) + 1e-3);
}

Tensor looped_jacobian(const Tensor& points, const Tensor& hits) {
  std::vector<Tensor> rows;
  for (int64_t muon = 0; muon < hits.size(0); ++muon) {
    for (int64_t axis = 0; axis < 3; ++axis)
      rows.push_back(tw::autograd::grad({points[muon][axis]}, {hits}, {}, true, true)[0][muon]);
  }
  return tw::stack(rows).view({-1, 3, 4, 3});
}

}  // namespace

Experiment simulate(int64_t muons, int64_t edge, tw::Device device) {
  const tw::TensorOptions options = tw::dtype(tw::kFloat64).device(device);
  const Tensor corner = tw::tensor({0., 0., kVolumeBottom}, options), up = tw::tensor({0., 0., 1.}, options);
  const Tensor points = corner + kVolumeSize * tw::rand({muons, 3}, options);
  const Tensor azimuth = 2 * std::numbers::pi * tw::rand({muons}, options);
  const Tensor angle = kAngleInAir + (kAngleInBlock - kAngleInAir) * is_in_block(points);
  const Tensor incoming = up + 0.1 * tw::randn({muons, 3}, options) * (1 - up);
  const Tensor outgoing =
      incoming + tw::stack({azimuth.cos(), azimuth.sin(), 0 * azimuth}, 1) * angle.tan().unsqueeze(1);
  const auto hit = [&](const Tensor& direction, double height) {
    return points + direction * (height - points.narrow(1, 2, 1));
  };

  const double size = kVolumeSize / static_cast<double>(edge);
  const Tensor centres = corner + size * (0.5 + tw::ones({edge, edge, edge}, options).nonzero().to(tw::kFloat64));
  return {tw::stack({hit(incoming, 1), hit(incoming, 0.8), hit(outgoing, 0.2), hit(outgoing, 0)}, 1),
          tw::randn({muons, 4, 3}, options), centres, is_in_block(centres), size};
}

Tensor imaging_error(const Experiment& experiment, const Tensor& resolution, Loops loops) {
  const Tensor hits = experiment.true_hits + experiment.noise / resolution.view({4, 1});
  const Scatterings muons = reconstruct(hits);
  const Tensor jacobian = loops.over_muons
                              ? looped_jacobian(muons.point, hits)
                              : tw::autograd::jacobian(muons.point, hits, {.batch_dim = 0, .create_graph = true});
  const Tensor deviations = deviation(jacobian, resolution);
  const auto density_at = [&](const Tensor& centres) {
    return inferred_density(muons, deviations, centres, experiment.voxel_size);
  };
  if (!loops.over_voxels) return tw::mse_loss(density_at(experiment.centres.unsqueeze(1)), experiment.density);
  std::vector<Tensor> densities;
  for (const Tensor& centre : experiment.centres.unbind()) densities.push_back(density_at(centre));
  return tw::mse_loss(tw::stack(densities), experiment.density);
}
