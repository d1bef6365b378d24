// The convolutions of real networks.
#pragma once

#include <string>
#include <vector>

#include "tests/cuda/conv_checks.h"

namespace testing {

struct Network {
  std::string name;
  std::vector<Problem> layers;  // without repeats
};

std::vector<Network> real_networks();

}  // namespace testing
