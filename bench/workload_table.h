#pragma once

#include <string>
#include <vector>

#include "bench/measurement.h"

// Prints a Markdown table, with a row for each NAME or NAME:SIZE, or for all workloads. A row that fails costs no
// other. False if one of ours failed, or if results differ.
bool print_workload_table(const std::vector<std::string>& words, int rounds, const Workers& workers, bool alone);
