// Saves or prints a report where there is no caller to throw to, as in a destructor.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

#include "tapewatch/report.h"

namespace tapewatch::detail {

inline constexpr const char* kPrintedInstead = " The report goes to standard error instead.";

void print_to_stderr(const std::string& text);

// If `action` throws, prints the error under the name `who` and returns false.
bool try_or_print(const char* who, const std::function<void()>& action, const char* consequence = "") noexcept;

// A child of fork() has its parent's profilers too. It reports only if it has recorded something itself.
bool is_idle_child(pid_t parent);

// Prints the report if `path` is empty or cannot be written, so that a run's figures are never lost. In a child of
// `parent`, "run.json" becomes "run.pid1234.json", so that the two do not overwrite each other.
void save_or_print(const Report& report, const char* who, std::string path, pid_t parent);

}  // namespace tapewatch::detail
