#include "volumes.h"

#include <algorithm>
#include <cmath>
#include <iostream>
#include <sstream>
#include <stdexcept>

namespace tw = tapewatch;

namespace {

constexpr int64_t kDefaultSize = 96;

// A synthetic volume: two channels of Gaussian blobs, with a little noise.
tw::Tensor made_up_volume(int64_t size) {
  constexpr int kBlobs = 6;
  tw::Tensor volume = tw::randn({2, size, size, size}).mul_(0.02);
  const tw::Tensor places = (tw::arange(size) + 0.5) / size;
  const auto bump = [&] { return tw::exp(-30 * (places - tw::rand({1})).square()); };
  for (int blob = 0; blob < kBlobs; ++blob) {
    const tw::Tensor along_depth = bump().view({size, 1, 1}), along_height = bump().view({size, 1});
    volume[blob % 2] += along_depth * along_height * bump();
  }
  return volume;
}

tw::Tensor with_channels_first(const tw::Tensor& array, const std::string& axis) {
  if ((array.dim() != 3 && array.dim() != 4) || array.numel() == 0) {
    std::ostringstream message;
    message << "the input must be a 3D or 4D array that is not empty, but has shape " << array.sizes();
    throw std::runtime_error(message.str());
  }
  if (array.dim() == 3) return array.unsqueeze(0);
  const bool last = axis == "auto" ? array.size(3) < array.size(0) : axis == "last";
  std::cout << "taking the " << (last ? "last" : "first") << " axis of " << array.sizes() << " for channels\n";
  return last ? array.permute({3, 0, 1, 2}) : array;
}

// Standardises each channel. Scans often mark the outside with NaN, so non-finite voxels become the channel's mean.
tw::Tensor normalised(const tw::Tensor& volume) {
  tw::Tensor result = tw::empty(volume.sizes());
  int64_t missing = 0;
  bool varies = false;
  for (int64_t channel = 0; channel < volume.size(0); ++channel) {
    const tw::Tensor values = volume[channel].to(tw::kFloat64, false, true);
    const tw::Tensor unknown = ~values.isfinite();
    const auto count = unknown.sum().item<int64_t>();
    const auto known = std::max<int64_t>(values.numel() - count, 1);
    missing += count;
    // Divide by the mean magnitude first, so that the squares neither overflow nor underflow.
    values.masked_fill_(unknown, 0);
    const auto scale = (values.abs() / known).sum().item<double>();
    values.div_(scale > 0 ? scale : 1).sub_(values.sum() / known).masked_fill_(unknown, 0);
    const auto deviation = (values.square().sum() / known).sqrt().item<double>();
    constexpr double kRoundingError = 1e-12;
    varies = varies || deviation > kRoundingError;
    result[channel] = values.mul_(deviation > kRoundingError ? 1 / deviation : 0);
  }
  if (missing == volume.numel()) throw std::runtime_error("every voxel is NaN or infinite");
  if (!varies) throw std::runtime_error("the volume has the same value everywhere, so there is nothing to learn");
  if (missing > 0) std::cout << missing << " voxels are NaN or infinite, and are set to the mean\n";
  return result;
}

// Centre-crops or zero-pads the volume to `size` along each spatial dim.
tw::Tensor as_cube(tw::Tensor volume, int64_t size) {
  tw::Tensor cube = tw::zeros({volume.size(0), size, size, size});
  tw::Tensor centre = cube;
  for (int64_t dim = 1; dim < 4; ++dim) {
    const int64_t length = std::min(size, volume.size(dim));
    centre = centre.narrow(dim, (size - length) / 2, length);
    volume = volume.narrow(dim, (volume.size(dim) - length) / 2, length);
  }
  centre.copy_(volume);
  return cube;
}

}  // namespace

void add_source_options(CommandLine& options, VolumeSource& source) {
  options.add_file("--input", source.input, "A 3D or 4D .npy file; without one, a volume is made up");
  options.add_choice("--channels", source.channels, "Which axis of a 4D input counts channels; auto takes the shorter",
                     {"auto", "first", "last"});
}

tw::Tensor prepare_volume(const VolumeSource& source) {
  tw::Tensor volume = normalised(source.input ? with_channels_first(tw::load_tensor(*source.input), source.channels)
                                              : made_up_volume(source.size.value_or(kDefaultSize)));
  if (source.input && source.size) volume = as_cube(volume, *source.size);
  std::cout << (source.input ? "volume" : "made-up volume") << " of " << volume.sizes().slice(1) << " voxels, "
            << volume.size(0) << (volume.size(0) == 1 ? " channel" : " channels") << '\n';
  tw::cpu::empty_cache();  // training has no use for buffers of these sizes
  return volume;
}

tw::Tensor initial_filters(tw::IntArrayRef sizes, tw::Device device) {
  const tw::Tensor filters = tw::empty(sizes, device);
  const double bound = 1 / std::sqrt(static_cast<double>(filters[0].numel()));
  return filters.uniform_(-bound, bound).requires_grad_();
}
