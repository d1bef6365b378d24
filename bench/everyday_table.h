#pragma once

#include <string>
#include <vector>

#include "bench/measurement.h"

// As exit statuses. An op has failed if ours threw, or if the results differ.
enum class SweepResult { Holds = 0, Failed = 1, TooSlow = 2 };

// Of the named ops, or of all.
SweepResult print_everyday_table(std::vector<std::string> names, const std::vector<int64_t>& sizes, int rounds,
                                 const Workers& workers);
