// The `tapewatch` command: its arguments and its exit status.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "core/text.h"
#include "profile/command/actions.h"

namespace {

namespace command = tapewatch::command;

constexpr int kSlower = 1, kError = 2;

int complain(const std::string& problem) {
  static_cast<void>(std::fprintf(stderr, "tapewatch: %s\n", tapewatch::detail::printable(problem).c_str()));
  return kError;
}

int run(int argc, char** argv) {
  CLI::App app("Reads the profiles that TAPEWATCH_PROFILE=run.json or Report::save writes.", "tapewatch");
  app.set_version_flag("--version", std::string("tapewatch ") + command::version());
  app.require_subcommand(0, 1);
  app.footer("The exit status is 0, or 1 if --fail-above is exceeded, or 2 on an error.");

  command::ReportRequest report;
  CLI::App* reporting = app.add_subcommand("report", "Print, regroup or convert a profile");
  reporting->add_option("FILE", report.file, "A saved .json profile")->required();
  reporting->add_option("--by", report.by, "Sum the rows by layer, line, op, scope or shape");
  reporting->add_option("-o,--output", report.output,
                        "Write a .html, .trace.json, .json or .txt file instead of printing");
  reporting->add_option("--rows", report.rows, "Rows to print")->check(CLI::Range(0, 1 << 30))->capture_default_str();
  reporting->add_flag("--all", report.all, "Print all rows, without grouping a long table, and all findings");
  reporting->add_flag("--wide", report.wide, "Print all columns and cut no name");
  reporting->add_option("--mute", report.muted, "Drop the findings at FILE:LINE or in FILE; may be repeated")
      ->allow_extra_args(false);
  reporting->add_flag("--no-source", report.without_source, "Leave the source text out of the output");

  command::DiffRequest diff;
  CLI::App* comparing = app.add_subcommand("diff", "Compare two profiles");
  comparing->add_option("BEFORE", diff.before, "A saved .json profile")->required();
  comparing->add_option("AFTER", diff.after, "Another")->required();
  comparing
      ->add_option("--fail-above", diff.fail_above,
                   "Exit with 1 if a row counts that much more work, or backward is that much slower")
      ->type_name("PERCENT")
      ->check(CLI::Number);
  comparing->add_flag("--all", diff.all, "List the unchanged rows too");

  const CLI::App* informing = app.add_subcommand("info", "Show the build, the devices and their ceilings");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return error.get_exit_code() == 0 ? app.exit(error) : complain(error.what() + std::string("; see --help"));
  }
  if (comparing->parsed()) return command::diff(diff) ? 0 : kSlower;
  if (reporting->parsed()) {
    command::report(report);
  } else if (informing->parsed()) {
    command::info();
  } else {
    return complain("name a command: report, diff or info; see --help");
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const int status = run(argc, argv);
    return std::fflush(stdout) == 0 ? status : complain("cannot write to standard output");
  } catch (const std::exception& error) {
    return complain(error.what());
  }
}
