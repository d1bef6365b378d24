// What the examples' command lines share.
#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <string>

// Ends the program after --help or a mistake.
inline void parse_or_exit(CLI::App& app, int argc, char** argv) {
  // The message repeats the arguments, which must not act on the terminal.
  app.failure_message([](const CLI::App* program, const CLI::Error& error) {
    std::string text = error.what();
    std::ranges::replace_if(
        text, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
    return program->get_name() + ": " + text + "; see --help\n";
  });
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));
  }
}
