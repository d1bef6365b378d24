#pragma once

#include <tapewatch/tapewatch.h>

#include <optional>
#include <string>

// `points` and `colours` are float32 [P, 3]. The points are centred, with the cloud's widest axis along x and its
// thinnest along z, and most of them lie within a distance of 1. Colours are from 0 to 1.
struct Cloud {
  tapewatch::Tensor points, colours;
};

// Loads a cloud, or generates one if there is no path. Prints how it interpreted the input.
Cloud prepare_cloud(const std::optional<std::string>& path, int64_t made_up_points);
