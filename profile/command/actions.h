// The subcommands report, diff and info. They throw on bad input.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tapewatch::command {

struct ReportRequest {
  std::string file;
  std::optional<std::string> by, output;
  std::vector<std::string> muted;
  size_t rows = 20;
  bool all = false, wide = false, without_source = false;
};
void report(const ReportRequest& request);

struct DiffRequest {
  std::string before, after;
  std::optional<double> fail_above;
  bool all = false;
};
// Returns false if the slowdown exceeds `fail_above`.
bool diff(const DiffRequest& request);

void info();

const char* version();

}  // namespace tapewatch::command
