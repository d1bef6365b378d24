// What must hold for every program.
#pragma once

#include <map>
#include <string>

#include "tests/programs/program.h"

namespace programs {

struct Judgement {
  std::string check;  // the name of the first check that failed, or empty
  std::string problem;
  std::string listing;
};

// How many programs each check was applied to, and how many were skipped for each reason.
using Counts = std::map<std::string, int64_t>;

Judgement judge(const Program& program, Counts& counts);

}  // namespace programs
