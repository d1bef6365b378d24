// Where a report goes: a file of the kind that its name's ending says, or else standard error.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

#include "tapewatch/report.h"

namespace tapewatch::detail {

// These throw for an ending that names no kind.
size_t start_of_ending(const std::string& path);
void write_report(const Report& report, const std::string& path);
// Also throws if it cannot be written. Absolute, because the program may change its directory.
std::string checked_report_path(const std::string& path);

// For code that has no caller to throw to.
void say(const std::string& text);
inline constexpr const char* kPrintedInstead = " The report goes to standard error instead.";
// Says what `action` throws, in the name of `who`, and then returns false.
bool attempt(const char* who, const std::function<void()>& action, const char* consequence = "") noexcept;
// A child of fork() has its parent's profilers too. It reports only if it has recorded something itself.
bool is_idle_child(pid_t parent);
// In such a child "run.json" becomes "run.pid1234.json", so that the two do not overwrite each other.
std::string path_in_this_process(std::string path, pid_t parent);
// Prints it if `path` is empty or cannot be written, so that a run's figures are never lost.
void save_or_print(const Report& report, const char* who, const std::string& path);

}  // namespace tapewatch::detail
