// Input for the examples that train on a volume or a clip.
#pragma once

#include <tapewatch/tapewatch.h>

#include <cstdint>
#include <optional>
#include <string>

#include "command_line.h"

struct VolumeSource {
  std::optional<std::string> input;
  std::optional<int64_t> size;  // the edge of the made-up volume, or of the cube that the input is fitted to
  std::string channels = "auto";
};

void add_source_options(CommandLine& options, VolumeSource& source);

// float32 [channels, D, H, W], each channel with mean 0 and deviation 1. Says what it made of the input.
tapewatch::Tensor prepare_volume(const VolumeSource& source);

// The weights of a convolution, as PyTorch starts them.
tapewatch::Tensor initial_filters(tapewatch::IntArrayRef sizes, tapewatch::Device device);
