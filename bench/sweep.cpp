// Looks for performance cliffs: convolution passes that take far longer per FLOP than on a neighbouring shape.
#include <fmt/core.h>
#include <tapewatch/tapewatch.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

namespace tw = tapewatch;

namespace {

constexpr double kShortestMs = 1, kCliff = 3;
constexpr std::array kPasses = {"forward", "input gradient", "weight gradient"};
using Sizes = std::vector<int64_t>;

// A grid of shapes. Two shapes are neighbours if they are one step apart in `channels`, `edges` or `kernels`.
struct Family {
  const char* name;
  bool is_depthwise;
  int64_t stride;
  Sizes channels, edges;
  std::vector<Sizes> kernels;
};
using Place = std::array<size_t, 3>;

std::vector<Family> families() {
  const Sizes channels = {2, 8, 24, 54, 108, 216, 432}, edges = {7, 14, 17, 28, 33, 56, 64, 112};
  const std::vector<Sizes> kernels = {{5, 1, 1}, {1, 3, 3}, {2, 4, 2}, {3, 3, 3}, {1, 7, 7}, {3, 5, 5}, {5, 5, 5}};
  return {{"depthwise", true, 1, channels, edges, kernels},
          {"depthwise, stride 2", true, 2, channels, edges, kernels},
          {"dense",
           false,
           1,
           {16, 24, 31, 32, 33, 48, 64, 128},
           {7, 14, 17, 28, 56},
           {{1, 1, 1}, {3, 1, 1}, {1, 3, 3}, {3, 3, 3}}}};
}

struct Cost {
  double flops = 0;
  std::array<double, 3> ms{};
};

Cost measure(const Family& family, Place place, int steps, tw::Device device) {
  constexpr int64_t kFrames = 8;
  const int64_t channels = family.channels[place[0]], edge = family.edges[place[1]];
  const Sizes& kernel = family.kernels[place[2]];
  const int64_t groups = family.is_depthwise ? channels : 1, elements = family.is_depthwise ? 1 << 22 : 1 << 20;
  const auto options = tw::device(device).requires_grad(true);
  const tw::Tensor x = tw::ones(
      {std::max<int64_t>(elements / (channels * kFrames * edge * edge), 1), channels, kFrames, edge, edge}, options);
  const tw::Tensor w = tw::ones({channels, channels / groups, kernel[0], kernel[1], kernel[2]}, options);
  const auto convolve = [&] {
    return tw::conv3d(x, w, {}, {1, family.stride, family.stride}, {kernel[0] / 2, kernel[1] / 2, kernel[2] / 2}, 1,
                      groups);
  };
  const tw::Tensor seed = convolve().detach();
  tw::Profiler profiler;
  for (int step = 0; step <= steps; ++step) {
    tw::autograd::grad({convolve()}, {x, w}, {seed});
    profiler.step();
  }
  Cost cost;
  for (const tw::Report::Row& row : profiler.report().rows) {
    if (row.op != "conv3d" || row.part.empty()) continue;
    cost.flops = row.flops;
    cost.ms[0] = row.forward_ms;
    cost.ms[row.part == "input" ? 1 : 2] = row.backward_ms;
  }
  return cost;
}

struct Step {
  Place slow, fast;
  size_t pass;
  double ratio;
};

// Finds the pass and the pair of neighbouring shapes with the largest ratio of time per FLOP.
Step steepest(const std::map<Place, Cost>& costs) {
  Step worst{{}, {}, 0, 0};
  for (const auto& [place, cost] : costs) {
    for (size_t move = 0; move < 2 * place.size(); ++move) {
      Place beside = place;
      move % 2 == 0 ? ++beside[move / 2] : --beside[move / 2];
      const auto found = costs.find(beside);
      for (size_t pass = 0; pass < kPasses.size() && found != costs.end(); ++pass) {
        const double ratio = cost.ms[pass] / cost.flops / (found->second.ms[pass] / found->second.flops);
        if (cost.ms[pass] >= kShortestMs && ratio > worst.ratio) worst = {place, beside, pass, ratio};
      }
    }
  }
  return worst;
}

std::string describe(const Family& family, Place place, const Cost& cost, size_t pass) {
  const Sizes& kernel = family.kernels[place[2]];
  return fmt::format("{} channels, edge {}, {}x{}x{}: {:.3g} ms, {:.3g} GFLOP/s", family.channels[place[0]],
                     family.edges[place[1]], kernel[0], kernel[1], kernel[2], cost.ms[pass],
                     cost.flops / cost.ms[pass] / 1e6);
}

bool is_smooth(const Family& family, tw::Device device, bool lists_all) {
  std::map<Place, Cost> costs;
  for (Place at{}; at[0] < family.channels.size(); ++at[0]) {
    for (at[1] = 0; at[1] < family.edges.size(); ++at[1]) {
      for (at[2] = 0; at[2] < family.kernels.size(); ++at[2]) costs[at] = measure(family, at, 3, device);
    }
  }
  // A burst of load on the machine looks like a cliff, so the steepest pair is measured again until it stays the same.
  Step worst = steepest(costs);
  for (std::map<Place, bool> is_sure; !is_sure[worst.slow] || !is_sure[worst.fast]; worst = steepest(costs)) {
    for (const Place place : {worst.slow, worst.fast}) {
      costs[place] = measure(family, place, 15, device);
      is_sure[place] = true;
    }
  }
  for (const auto& [place, cost] : costs) {
    for (size_t pass = 0; pass < kPasses.size() && lists_all; ++pass)
      fmt::print("{}, {}, {}\n", family.name, kPasses[pass], describe(family, place, cost, pass));
  }
  fmt::print("{}: {} shapes; the steepest step is {:.2f}x{}, in the {}\n  {}\n  {}\n", family.name, costs.size(),
             worst.ratio, worst.ratio > kCliff ? ", A CLIFF" : "", kPasses[worst.pass],
             describe(family, worst.slow, costs[worst.slow], worst.pass),
             describe(family, worst.fast, costs[worst.fast], worst.pass));
  static_cast<void>(std::fflush(stdout));
  return worst.ratio <= kCliff;
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> words(argv + 1, argv + argc);
  const bool lists_all = std::erase(words, "--all") > 0;
  if (!words.empty() && (words.size() != 2 || words[0] != "--device"))
    throw std::invalid_argument("usage: sweep [--all] [--device cuda]");
  const tw::Device device(words.empty() ? "cpu" : words[1]);
  if (device.is_cuda() && tw::cuda::device_name(device.index()).starts_with("emulator"))
    throw std::invalid_argument("the emulator's times mean nothing");
  bool smooth = true;
  for (const Family& family : families()) smooth &= is_smooth(family, device, lists_all);
  return smooth ? 0 : 1;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "sweep: %s\n", error.what()));
  return 1;
}
