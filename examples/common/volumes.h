// Input for the examples that train on a volume or a clip.
#pragma once

#include <tapewatch/tapewatch.h>

#include <cstdint>
#include <optional>
#include <string>

#include "command_line.h"

struct VolumeSource {
  std::optional<std::string> input;
  std::optional<int64_t> size;  // the edge of the synthetic volume, or of the cube that the input is fitted to
  std::string channels = "auto";
};

void add_source_options(CommandLine& options, VolumeSource& source);

// Returns float32 [channels, D, H, W], each channel with mean 0 and variance 1. Prints how it interpreted the input.
tapewatch::Tensor prepare_volume(const VolumeSource& source);

// Convolution weights with PyTorch's default initialisation.
tapewatch::Tensor initial_filters(tapewatch::IntArrayRef sizes, tapewatch::Device device);
