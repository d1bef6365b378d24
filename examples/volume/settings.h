#pragma once

#include <cstdint>
#include <string>

#include "../common/volumes.h"

struct Settings {
  VolumeSource source;
  int64_t steps = 20;
  std::string device = "cpu";
  bool naive = false;
};

// Ends the program after --help or a mistake.
Settings parse_settings(int argc, char** argv);
