// Runs the programs, and compares with what libtorch printed.
#include "tests/torch/programs/programs.h"

#include "tests/support/catch.h"

TEST_CASE("libtorch's programs print what they print there") {
  std::stringstream actual;
  programs::run_all(actual);
  std::ifstream expected(EXPECTED_OUTPUT);
  std::string ours, theirs;
  for (int line = 1; std::getline(expected, theirs); ++line) {
    INFO("line " << line);
    std::getline(actual, ours);
    CHECK(ours == theirs);
  }
  CHECK_FALSE(std::getline(actual, ours));
}
