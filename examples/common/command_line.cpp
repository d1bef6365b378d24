#include "command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

CommandLine::CommandLine(const char* program, const char* purpose)
    : app_(std::make_unique<CLI::App>(purpose, program)) {
  // The message quotes the arguments, so replace any byte that a terminal could interpret.
  app_->failure_message([](const CLI::App* app, const CLI::Error& error) {
    std::string text = error.what();
    std::ranges::replace_if(
        text, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
    return app->get_name() + ": " + text + "; see --help\n";
  });
}

CommandLine::~CommandLine() = default;

void CommandLine::add_count(const char* name, int64_t& count, const char* meaning, int64_t most) {
  app_->add_option(name, count, meaning)->check(CLI::Range(int64_t{1}, most))->capture_default_str();
}

void CommandLine::add_count(const char* name, std::optional<int64_t>& count, const char* meaning) {
  app_->add_option(name, count, meaning)->check(CLI::Range(1, 1 << 20));
}

void CommandLine::add_number(const char* name, double& number, const char* meaning, double least, double most) {
  app_->add_option(name, number, meaning)->check(CLI::Range(least, most))->capture_default_str();
}

void CommandLine::add_file(const char* name, std::optional<std::string>& path, const char* meaning) {
  app_->add_option(name, path, meaning)->type_name("FILE");
}

void CommandLine::add_choice(const char* name, std::string& choice, const char* meaning,
                             const std::vector<std::string>& choices) {
  app_->add_option(name, choice, meaning)->check(CLI::IsMember(choices))->capture_default_str();
}

void CommandLine::add_flag(const char* name, bool& is_set, const char* meaning) {
  app_->add_flag(name, is_set, meaning);
}

void CommandLine::add_device(std::string& device) {
  app_->add_option("--device", device, "cpu, cuda or cuda:N")->capture_default_str();
}

int CommandLine::run(int argc, char** argv, const std::function<void()>& program) {
  try {
    app_->parse(argc, argv);
    program();
    return 0;
  } catch (const CLI::ParseError& error) {
    return app_->exit(error);
  } catch (const std::exception& error) {
    std::cerr << app_->get_name() << ": " << error.what() << '\n';
    return 1;
  }
}
