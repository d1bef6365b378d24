// Predicts a skeleton's next pose from the last few, with graph convolutions and then with ordinary ones.
#include <cmath>
#include <cstdio>
#include <iostream>
#include <stdexcept>

#include "../common/progress.h"
#include "../common/volumes.h"
#include "tasks.h"

namespace tw = tapewatch;

namespace {

constexpr int64_t kFrames = 16, kSummaries = 2;
constexpr double kWantedFps = 30;
constexpr const char* kComparedScope = "layer2";

// A layer whose input and output are both [clips, frames, joints, channels].
using Layer = std::function<tw::Tensor(const tw::Tensor& x, const tw::Tensor& weight)>;

// Each joint's displacement from frame to frame, [frames, joints, 3], scaled to a mean square of 1.
tw::Tensor velocities_in(const Arrays& arrays) {
  const tw::Tensor& positions = arrays.get("positions", 3);
  const double fps = arrays.has("fps") ? arrays.get("fps", 0).item<double>() : kWantedFps;
  if (!(fps > 0 && fps < 1e6)) throw std::runtime_error("fps must be positive");
  const tw::Tensor poses =
      positions.slice(0, 0, positions.size(0), std::max<int64_t>(std::llround(fps / kWantedFps), 1)).to(tw::kFloat64);
  if (positions.size(2) != 3 || poses.size(0) < kFrames + 2)
    throw std::runtime_error("positions must be [frames, joints, 3], with at least " + std::to_string(kFrames + 2) +
                             " frames at 30 a second");
  const tw::Tensor steps = poses.slice(0, 1) - poses.slice(0, 0, -1);
  const auto size = steps.square().mean().sqrt().item<double>();
  if (!std::isfinite(size) || size == 0) throw std::runtime_error("the positions must be finite, and must move");
  std::cout << positions.size(0) << " frames of " << positions.size(1)
            << " joints; a pose that stands still has a loss of 1\n";
  return (steps / size).to(tw::kFloat32);
}

tw::Report train(const tw::Tensor& velocities, const Layer& layer, const Settings& settings) {
  const tw::Device device = velocities.device();
  const int64_t channels = settings.channels, joints = velocities.size(1), steps = settings.steps.value_or(100);
  tw::manual_seed(0);
  const tw::Tensor first = initial_filters({channels, 3}, device),
                   second = initial_filters({channels, channels}, device);
  const tw::Tensor over_time = initial_filters({kSummaries, kFrames}, device),
                   head = initial_filters({3, channels}, device);
  const tw::Tensor own_past = tw::zeros({kFrames, 1, 1}, device).requires_grad_();
  tw::optim::Adam adam({first, second, over_time, head, own_past}, tw::optim::AdamOptions(1e-2));
  const tw::Profiler profiler;
  const auto loss = [&] {
    const tw::Tensor starts = tw::randint(velocities.size(0) - kFrames, {settings.batch}, device);
    const tw::Tensor clips = velocities.index({starts.unsqueeze(1) + tw::arange(kFrames, device)});
    tw::Tensor x = layer(clips, first).relu_();
    {
      const tw::Scope scope(kComparedScope);
      x = layer(x, second);
    }
    const tw::Tensor summaries = over_time.matmul(x.relu_().flatten(2)).relu_().sum(1).view({-1, joints, channels});
    return tw::mse_loss(tw::linear(summaries, head) + (clips * own_past).sum(1),
                        velocities.index_select(0, starts + kFrames));
  };
  run_steps(adam, steps, loss, std::max<int64_t>(steps / 5, 1));
  return profiler.report();
}

// The compared layer's backward time, less the layout changes that an ordinary convolutional network would not need.
double backward_ms_of_layer(const tw::Report& report) {
  double total = 0;
  for (const tw::Report::Row& row : report.rows) {
    if (row.scope == kComparedScope && row.op != "contiguous" && row.op != "permute") total += row.backward_ms;
  }
  return total;
}

}  // namespace

// A synthetic skeleton of five limbs with five joints each. Each limb swings at its own frequency.
Arrays made_up_motion() {
  constexpr int64_t kLimbs = 5, kLength = 5, kCount = 600;
  const tw::Tensor times = tw::arange(kCount, tw::kFloat32).view({-1, 1, 1, 1});
  const tw::Tensor angles =
      tw::sin(times * (0.1 + 0.3 * tw::rand({kLimbs, 1, 3})) - 0.4 * tw::arange(kLength).unsqueeze(1));
  const tw::Tensor children = tw::arange(1, kLimbs * kLength);
  const tw::Tensor bones =
      tw::stack({(children - 1).masked_fill(children / kLength == (children / kLength).floor(), 0), children});
  return Arrays({{"positions", (0.2 * angles.sin()).cumsum(2).view({kCount, -1, 3})},
                 {"edge_index", tw::cat({bones, bones.flip({0})}, 1)}});
}

void predict_poses(const Arrays& arrays, const Settings& settings) {
  const tw::Tensor velocities = velocities_in(arrays).to(tw::Device(settings.device));
  const tw::WeightedGraph bones = tw::gcn_norm(arrays.get("edge_index", 2).to(velocities.device()), velocities.size(1));
  const Layer batched = [&](const tw::Tensor& x, const tw::Tensor& weight) {
    return tw::graph_conv(x, bones.graph, bones.edge_weight, weight);
  };
  const Layer looped = [&](const tw::Tensor& x, const tw::Tensor& weight) {
    std::vector<tw::Tensor> frames;
    for (int64_t clip = 0; clip < x.size(0); ++clip) {
      for (int64_t frame = 0; frame < kFrames; ++frame) frames.push_back(batched(x[clip][frame], weight));
    }
    return tw::stack(frames).view({x.size(0), kFrames, x.size(2), -1});
  };
  const Layer ordinary = [](const tw::Tensor& x, const tw::Tensor& weight) {
    const tw::Tensor y = tw::conv2d(x.permute({0, 3, 1, 2}).contiguous(), weight.view({weight.size(0), -1, 1, 1}));
    return y.permute({0, 2, 3, 1});
  };

  std::cout << "with graph convolutions:" << std::endl;
  const tw::Report report = train(velocities, settings.naive ? looped : batched, settings);
  std::cout << "with ordinary 1x1 convolutions:" << std::endl;
  const double plain_ms = backward_ms_of_layer(train(velocities, ordinary, settings)),
               ms = backward_ms_of_layer(report);
  std::cout << '\n' << report << std::flush;
  std::printf("\nbackward of %s: %.3g ms as a graph convolution, %.3g ms as an ordinary one: %.2fx\n", kComparedScope,
              ms, plain_ms, ms / plain_ms);
}
