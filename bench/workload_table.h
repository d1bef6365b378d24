#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "bench/measurement.h"

struct TableOptions {
  int rounds = 5;
  bool alone = false;
  double rival_seconds = HUGE_VAL;
};

// Prints a Markdown table, with a row for each NAME or NAME:SIZE, or for all workloads. A row that fails costs no
// other. False if one of ours failed, or if results differ.
bool print_workload_table(const std::vector<std::string>& words, const Workers& workers, const TableOptions& options);
