#pragma once

#include <tapewatch/tapewatch.h>

#include "settings.h"

// float32 [channels, D, H, W], each channel with mean 0 and deviation 1. Says what it made of the input.
tapewatch::Tensor prepare_volume(const Settings& settings);
