// Shares a fixed budget of resolution among a muon detector's four panels, so that it images a volume best. The loss
// depends on each muon's Jacobian, so its gradient is of second order.
#include <chrono>
#include <cstdio>
#include <iostream>

#include "../common/command_line.h"
#include "detector.h"

namespace tw = tapewatch;

namespace {

struct Settings {
  int64_t muons = 400, edge = 4, steps = 30;
  std::string device = "cpu";
  bool naive = false;
};

void print_panels(const char* title, const char* format, const tw::Tensor& values) {
  std::printf("%s", title);
  for (const tw::Tensor& value : values.cpu().unbind()) std::printf(format, value.item<double>());
}

void optimise(const Settings& settings) {
  constexpr double kBudget = 2000;
  const Experiment experiment = simulate(settings.muons, settings.edge, tw::Device(settings.device));
  // At first, most of it goes to the top panel.
  const tw::Tensor preferences = tw::tensor({2., 0., -1., 0.}, experiment.noise.options()).requires_grad_();
  tw::optim::Adam adam({preferences}, tw::optim::AdamOptions(0.1));
  const tw::Profiler profiler;
  for (int64_t step = 1; step <= settings.steps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    adam.zero_grad();
    const tw::Tensor resolution = kBudget * preferences.softmax(0);
    const tw::Tensor loss = (settings.naive ? looped_error : batched_error)(experiment, resolution);
    loss.backward();
    adam.step();
    std::printf("step %3lld  loss %.5f", static_cast<long long>(step), loss.item<double>());
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    print_panels("  resolutions", " %4.0f", resolution);
    std::printf("  %.1f ms\n", time.count());
    if (step > 1) continue;
    print_panels("gradient", " %.9g", preferences.grad());
    std::printf("\n");
  }
  std::cout << '\n' << profiler.report();
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  CLI::App app("Optimises a muon detector, and prints where the time of backward went.", "muon");
  app.option_defaults()->always_capture_default();
  app.add_option("--muons", settings.muons, "Simulated muons")->check(CLI::Range(1, 1 << 24));
  app.add_option("--edge", settings.edge, "Voxels along each side of the volume")->check(CLI::Range(1, 1 << 10));
  app.add_option("--steps", settings.steps, "Optimisation steps")->check(CLI::Range(1, 1 << 30));
  app.add_option("--device", settings.device, "cpu, cuda or cuda:N");
  app.add_flag("--naive", settings.naive, "Make a common mistake: loop over the muons and the voxels");
  parse_or_exit(app, argc, argv);
  optimise(settings);
} catch (const std::exception& error) {
  std::cerr << "muon: " << error.what() << '\n';
  return 1;
}
