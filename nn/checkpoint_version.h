// The metadata that marks a safetensors file as a checkpoint.
#pragma once

#include "io/formats.h"

namespace tapewatch::detail {

// The version is not stored under "format", which other tools expect to name a framework.
inline constexpr const char* kVersionKey = "tapewatch_checkpoint";
inline constexpr int kCheckpointVersion = 1;

inline Metadata checkpoint_metadata() { return {{kVersionKey, std::to_string(kCheckpointVersion)}}; }

// Throws unless the metadata names a version that can be read.
void check_version(const Input& file, const Metadata& metadata);

}  // namespace tapewatch::detail
