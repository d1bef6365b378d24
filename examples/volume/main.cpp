// Trains a few-channel 3D autoencoder on one volume, then prints where the time of backward went.
#include <tapewatch/tapewatch.h>

#include <iostream>

#include "../common/progress.h"
#include "settings.h"

namespace tw = tapewatch;

namespace {

class Autoencoder {
 public:
  Autoencoder(int64_t channels, tw::Device device)
      : stem_(filters(kMaps, channels, 5, device)),
        blocks_{filters(kMaps, kMaps, 3, device), filters(kMaps, kMaps, 3, device)},
        head_(filters(channels, kMaps, 1, device)) {}

  std::vector<tw::Tensor> parameters() const { return {stem_, blocks_[0], blocks_[1], head_}; }

  tw::Tensor operator()(tw::Tensor x) const {
    {
      const tw::Scope scope("stem");
      x = tw::conv3d(x, stem_, {}, 1, 2);
    }
    for (size_t i = 0; i < blocks_.size(); ++i) {
      const tw::Scope scope("block" + std::to_string(i + 1));
      x = tw::elu(tw::conv3d(x, blocks_[i], {}, 1, 1)) + x;
    }
    const tw::Scope scope("head");
    return tw::conv3d(x, head_);
  }

 private:
  static constexpr int64_t kMaps = 6;

  static tw::Tensor filters(int64_t out, int64_t in, int64_t size, tw::Device device) {
    return initial_filters({out, in, size, size, size}, device);
  }

  tw::Tensor stem_;
  std::vector<tw::Tensor> blocks_;
  tw::Tensor head_;
};

void train(const Settings& settings) {
  const tw::Device device(settings.device);
  const tw::Tensor volume = prepare_volume(settings.source).unsqueeze(0).to(device);
  const tw::Tensor target = volume.detach();
  volume.requires_grad_(settings.naive);
  target.requires_grad_(settings.naive);

  const Autoencoder model(volume.size(1), device);
  tw::optim::Adam adam(model.parameters(), tw::optim::AdamOptions(1e-3).betas({0.7, 0.999}));
  const tw::Profiler profiler;
  run_steps(adam, settings.steps, [&] { return (model(volume) - target).pow(2).mean(); });
  std::cout << '\n' << profiler.report();
}

}  // namespace

int main(int argc, char** argv) {
  try {
    train(parse_settings(argc, argv));
  } catch (const std::exception& error) {
    std::cerr << "volume: " << error.what() << '\n';
    return 1;
  }
}
