#include "profile/environment.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>

#include "core/file.h"
#include "profile/formats.h"
#include "tapewatch/error.h"
#include "tapewatch/profiler.h"

namespace tapewatch::detail {
namespace {

constexpr int kMostReports = 16;  // a program may start a thread for each step
constinit std::atomic<int> reports_made{0};

void say(const std::string& text) { static_cast<void>(std::fputs(text.c_str(), stderr)); }

// These messages have no line of the user's to name.
template <class Action>
bool attempt(const Action& action) {
  const Frame* const frame = std::exchange(thread_state.frame, nullptr);
  bool succeeded = true;
  try {
    action();
  } catch (const std::exception& error) {
    say(fmt::format("tapewatch: TAPEWATCH_PROFILE: {}. The report goes to standard error instead.\n", error.what()));
    succeeded = false;
  }
  thread_state.frame = frame;
  return succeeded;
}

// Empty for standard error. A bad path is reported now, and not after the run.
std::optional<std::string> requested_path() {
  const char* value = std::getenv("TAPEWATCH_PROFILE");
  const std::string path = value != nullptr ? value : "";
  if (path.empty() || path == "0") return std::nullopt;
  static_cast<void>(std::atexit([] {
    if (reports_made == 0)
      say("tapewatch: TAPEWATCH_PROFILE is set, but no thread that has ended ran a backward pass.\n");
  }));
  std::string absolute;
  if (path != "1") {
    attempt([&] {
      format_of(path);
      check_writable(path);
      absolute = absolute_path(path);  // the program may change its directory
    });
  }
  return absolute;
}

class ThreadProfile {
 public:
  explicit ThreadProfile(std::string path) : path_(std::move(path)) {}
  ~ThreadProfile() {
    attempt([&] { publish(); });
  }
  ThreadProfile(const ThreadProfile&) = delete;
  ThreadProfile& operator=(const ThreadProfile&) = delete;

 private:
  void publish() {
    const Report report = profiler_.report();
    if (report.backward_ms == 0) return;
    const int number = ++reports_made;
    if (number == kMostReports + 1)
      say(fmt::format("tapewatch: only the first {} threads are reported.\n", kMostReports));
    if (number > kMostReports) return;
    if (number > 1 && !path_.empty()) path_.insert(path_.rfind('.'), fmt::format(".{}", number));
    if (path_.empty() || !attempt([&] { write_report(report, path_); })) say(report.text());
  }

  std::string path_;
  Profiler profiler_;
};

}  // namespace

void profile_thread_if_asked() {
  static const auto* const path = new std::optional(requested_path());  // threads may start while statics are destroyed
  if (!path->has_value()) return;
  thread_local const ThreadProfile profile(**path);
}

}  // namespace tapewatch::detail
