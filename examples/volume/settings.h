#pragma once

#include <cstdint>
#include <optional>
#include <string>

struct Settings {
  std::optional<std::string> input;
  std::optional<int64_t> size;
  std::string channels = "auto";
  int64_t steps = 20;
  std::string device = "cpu";
  bool naive = false;
};

// Ends the program after --help or a mistake.
Settings parse_settings(int argc, char** argv);
