// Argument parsing for the examples. CLI11 stays in one source file, because it is slow to compile.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

// Each option writes to its variable, whose value beforehand is the default.
class CommandLine {
 public:
  CommandLine(const char* program, const char* purpose);
  ~CommandLine();
  CommandLine(const CommandLine&) = delete;
  CommandLine& operator=(const CommandLine&) = delete;

  void add_count(const char* name, int64_t& count, const char* meaning, int64_t most = 1 << 20);
  void add_count(const char* name, std::optional<int64_t>& count, const char* meaning);
  void add_number(const char* name, double& number, const char* meaning, double least, double most);
  void add_file(const char* name, std::optional<std::string>& path, const char* meaning);
  void add_choice(const char* name, std::string& choice, const char* meaning, const std::vector<std::string>& choices);
  void add_flag(const char* name, bool& is_set, const char* meaning);
  void add_device(std::string& device);

  // Parses the arguments and calls `program`. Returns the exit status, having printed any error.
  int run(int argc, char** argv, const std::function<void()>& program);

 private:
  std::unique_ptr<CLI::App> app_;
};
