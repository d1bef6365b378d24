#include "profile/environment.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <string>

#include "core/frame.h"
#include "profile/analysis/analysis.h"
#include "profile/analysis/ceilings.h"
#include "profile/export/formats.h"
#include "profile/findings/findings.h"
#include "tapewatch/profiler.h"

namespace tapewatch::detail {
namespace {

constexpr int kMostReports = 16;  // a program may start a thread for each step
constinit std::atomic<int> reports_made{0};
constinit pid_t first_process = 0;

constexpr const char* kName = "TAPEWATCH_PROFILE";

// Empty for standard error. A bad path is reported now, and not after the run.
std::optional<std::string> requested_path() {
  const char* value = std::getenv(kName);
  const std::string path = value != nullptr ? value : "";
  if (path.empty() || path == "0") return std::nullopt;
  first_process = getpid();
  static_cast<void>(std::atexit([] {
    if (reports_made == 0 && getpid() == first_process)
      say("tapewatch: TAPEWATCH_PROFILE is set, but no thread that has ended ran a backward pass.\n");
  }));
  std::string absolute;
  if (path != "1")
    attempt(
        kName, [&] { absolute = checked_report_path(path); }, kPrintedInstead);
  // The ranks of an MPI job would overwrite each other's file.
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  if (rank == nullptr) rank = std::getenv("PMI_RANK");
  if (const long number = rank != nullptr ? std::strtol(rank, nullptr, 10) : 0; number > 0 && !absolute.empty())
    absolute.insert(start_of_ending(absolute), fmt::format(".rank{}", number));
  return absolute;
}

class ThreadProfile {
 public:
  explicit ThreadProfile(std::string path) : path_(std::move(path)) {
    ProfilerAccess::prepare_for_report_at_exit(profiler_);
  }
  ~ThreadProfile() {
    attempt(kName, [&] { publish(); });
  }
  ThreadProfile(const ThreadProfile&) = delete;
  ThreadProfile& operator=(const ThreadProfile&) = delete;

 private:
  void publish() {
    const bool is_main = gettid() == getpid();
    if ((reports_made > kMostReports && !is_main) || is_idle_child(first_process)) return;
    if (is_main) stop_measuring_devices();
    Report report = profiler_.report();
    if (report.backward_ms == 0) return;
    const int number = ++reports_made;
    if (number == kMostReports + 1 && !is_main)
      say(fmt::format("tapewatch: only the first {} threads and the main one are reported.\n", kMostReports));
    if (number > kMostReports && !is_main) return;
    if (number > 1 && !path_.empty()) path_.insert(start_of_ending(path_), fmt::format(".{}", number));
    const char* muted = std::getenv("TAPEWATCH_MUTE");
    std::istringstream places(muted != nullptr ? muted : "");
    for (std::string place; std::getline(places, place, ',');) attempt("TAPEWATCH_MUTE", [&] { mute(report, place); });
    save_or_print(report, kName, path_in_this_process(path_, first_process));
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
