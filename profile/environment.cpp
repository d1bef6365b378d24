// The profiler that TAPEWATCH_PROFILE gives each thread. It reports when its thread ends, or at a signal.
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <sstream>

#include "core/locks.h"
#include "profile/analysis/ceilings.h"
#include "profile/export/formats.h"
#include "profile/findings/findings.h"
#include "profile/interrupt.h"
#include "profile/profiler.h"
#include "profile/publishing.h"

namespace tapewatch::detail {
namespace {

constexpr int kMostReports = 16;  // a program may start a thread for each step
constinit std::atomic<int> reports_made{0};
constinit pid_t first_process = 0;

constexpr const char* kName = "TAPEWATCH_PROFILE";

// The path in TAPEWATCH_PROFILE: none if it is off, and empty for standard error. A bad path is reported at once.
std::optional<std::string> requested_path() {
  const char* value = std::getenv(kName);
  const std::string path = value != nullptr ? value : "";
  if (path.empty() || path == "0") return std::nullopt;
  first_process = getpid();
  static_cast<void>(std::atexit([] {
    if (reports_made == 0 && getpid() == first_process)
      print_to_stderr("tapewatch: TAPEWATCH_PROFILE is set, but no thread that has ended ran a backward pass.\n");
  }));
  std::string absolute;
  if (path != "1")
    try_or_print(
        kName, [&] { absolute = checked_report_path(path); }, kPrintedInstead);
  // The ranks of an MPI job would overwrite each other's file.
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  if (rank == nullptr) rank = std::getenv("PMI_RANK");
  if (const long number = rank != nullptr ? std::strtol(rank, nullptr, 10) : 0; number > 0 && !absolute.empty())
    absolute.insert(start_of_extension(absolute), fmt::format(".rank{}", number));
  return absolute;
}

class ThreadProfile {
 public:
  explicit ThreadProfile(std::string path) : path_(std::move(path)) {
    ProfilerAccess::prepare_for_report_at_exit(profiler_);
    ProfilerAccess::timer_of(profiler_).start_helping();
    interrupt_.emplace([this] { try_or_print(kName, [&] { publish(ProfilerAccess::last_report_of(profiler_)); }); });
  }
  ~ThreadProfile() {
    interrupt_.reset();
    try_or_print(kName, [&] { finish(); });
  }
  ThreadProfile(const ThreadProfile&) = delete;
  ThreadProfile& operator=(const ThreadProfile&) = delete;

 private:
  void finish() {
    if ((reports_made > kMostReports && !is_main_) || is_idle_child(first_process)) return;
    if (is_main_) stop_measuring_devices();
    Timer& timer = ProfilerAccess::timer_of(profiler_);
    if (!timer.is_helper()) return publish(profiler_.report());
    if (!is_main_ || reports_made > 0) return timer.hand_over_ops(true);
    // A program without backward still gets a report, since it may record graphs for nothing.
    timer.stop_helping();
    save(profiler_.report());
  }

  void publish(Report report) {
    if (report.backward_ms == 0) return;
    const int number = ++reports_made;
    if (number == kMostReports + 1 && !is_main_)
      print_to_stderr(
          fmt::format("tapewatch: only the first {} threads and the main one are reported.\n", kMostReports));
    if (number > kMostReports && !is_main_) return;
    if (number > 1 && !path_.empty()) path_.insert(start_of_extension(path_), fmt::format(".{}", number));
    save(std::move(report));
  }

  void save(Report report) const {
    const char* muted = std::getenv("TAPEWATCH_MUTE");
    std::istringstream places(muted != nullptr ? muted : "");
    for (std::string place; std::getline(places, place, ',');)
      try_or_print("TAPEWATCH_MUTE", [&] { mute(report, place); });
    save_or_print(report, kName, path_, first_process);
  }

  std::string path_;
  bool is_main_ = gettid() == getpid();
  Profiler profiler_;
  std::optional<OnInterrupt> interrupt_;
};

}  // namespace

void profile_thread_if_asked() {
  std::unique_lock lock(mutex_of(Lock::Settings));                      // see core/locks.cpp
  static const auto* const path = new std::optional(requested_path());  // threads may start while statics are destroyed
  lock.unlock();

  if (!path->has_value()) return;
  thread_local const ThreadProfile profile(**path);
}

}  // namespace tapewatch::detail
