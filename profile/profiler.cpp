// Profiler, and the one that TAPEWATCH_PROFILE gives each thread. Both can save or print a report when they die.
#include "profile/profiler.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <sstream>

#include "core/locks.h"
#include "profile/analysis/ceilings.h"
#include "profile/export/formats.h"
#include "profile/findings/findings.h"

namespace tapewatch {

using namespace detail;

namespace {

constexpr int kMostReports = 16;  // a program may start a thread for each step
constinit std::atomic<int> reports_made{0};
constinit pid_t first_process = 0;

constexpr const char* kName = "TAPEWATCH_PROFILE";
constexpr const char* kPrintedInstead = " The report goes to standard error instead.";

constinit uint64_t sequence_at_fork = 0;
[[maybe_unused]] const int kNotesForks =
    pthread_atfork(nullptr, nullptr, [] { sequence_at_fork = Node::coming_sequence(); });

void print_to_stderr(const std::string& text) { static_cast<void>(std::fputs(text.c_str(), stderr)); }

// For code that has no caller to throw to. If `action` throws, prints the error under the name `who` and returns false.
bool try_or_print(const char* who, const std::function<void()>& action, const char* consequence = "") noexcept {
  // These messages have no line of the user's to name.
  const Override no_call(thread_state.frame, nullptr);
  try {
    action();
    return true;
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "tapewatch: %s: %s.%s\n", who, error.what(), consequence));
    return false;
  }
}

// A child of fork() has its parent's profilers too. It reports only if it has recorded something itself.
bool is_idle_child(pid_t parent) { return getpid() != parent && Node::coming_sequence() == sequence_at_fork; }

// Prints the report if `path` is empty or cannot be written, so that a run's figures are never lost. In a child of
// `parent`, "run.json" becomes "run.pid1234.json", so that the two do not overwrite each other.
void save_or_print(const Report& report, const char* who, std::string path, pid_t parent) {
  if (getpid() != parent && !path.empty()) path.insert(start_of_extension(path), fmt::format(".pid{}", getpid()));
  const auto save = [&] { write_report(report, path); };
  if (path.empty() || !try_or_print(who, save, kPrintedInstead))
    print_to_stderr(render_text(report, {.palette = palette_for(stderr)}));
}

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
  }
  ~ThreadProfile() {
    try_or_print(kName, [&] { publish(); });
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
      print_to_stderr(
          fmt::format("tapewatch: only the first {} threads and the main one are reported.\n", kMostReports));
    if (number > kMostReports && !is_main) return;
    if (number > 1 && !path_.empty()) path_.insert(start_of_extension(path_), fmt::format(".{}", number));
    const char* muted = std::getenv("TAPEWATCH_MUTE");
    std::istringstream places(muted != nullptr ? muted : "");
    for (std::string place; std::getline(places, place, ',');)
      try_or_print("TAPEWATCH_MUTE", [&] { mute(report, place); });
    save_or_print(report, kName, path_, first_process);
  }

  std::string path_;
  Profiler profiler_;
};

}  // namespace

void detail::profile_thread_if_asked() {
  std::unique_lock lock(mutex_of(Lock::Settings));                      // see core/locks.cpp
  static const auto* const path = new std::optional(requested_path());  // threads may start while statics are destroyed
  lock.unlock();

  if (!path->has_value()) return;
  thread_local const ThreadProfile profile(**path);
}

class Profiler::Impl final : StepListener {
 public:
  Impl() : timer_(Timer::of_this_thread()) {
    const std::lock_guard lock(timer_->mutex());
    timer_->flush();
    history_.emplace(*timer_);
    timer_->attach(*this);
    timer_->begin_step();
  }
  ~Impl() { timer_->detach(*this); }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  void step() {
    if (!timer_->runs_on_this_thread()) fail("call it on the thread that made the Profiler");
    if (tape.origin != nullptr) fail("cannot end a step inside an op or a backward pass");
    const std::lock_guard lock(timer_->mutex());
    if (!std::exchange(stepped_by_hand_, true)) history_->reopen();
    end_step(true);
  }

  Analysis analysis() const {
    std::unique_lock lock(timer_->mutex());
    // A program that only calls grad(), or only runs forward, has ended no step.
    const bool ends_one = history_->steps_seen() == 0 &&
                          (timer_->runs_on_this_thread() || timer_->thread_has_ended()) &&
                          !timer_->all_counters().empty();
    if (ends_one) timer_->flush();
    StepHistory history = *history_;
    lock.unlock();
    if (ends_one) history.end_step(*timer_);
    Analysis result = analyse(history, timer_->clock());
    if (timer_->runs_on_this_thread()) {
      result.report.unfinished_backward_ms =
          timer_->clock().milliseconds_per_tick() * static_cast<double>(history.unfinished_pass_ticks(*timer_));
    }
    return result;
  }

  std::string path;  // where the destructor saves the report, or empty
  pid_t process = getpid();
  bool reports_at_exit = false;

 private:
  void end_step(bool completed) {
    timer_->flush();
    completed ? history_->end_step(*timer_) : history_->drop_step(*timer_);
    if (reports_at_exit && timer_->device() != measured_) measure(*timer_->device());
    timer_->begin_step();
  }
  void measure(Accelerator& device) {
    constexpr double kBeyondCaches = 256 << 20;
    measured_ = &device;
    const UntimedScope between_steps;
    ceilings_of(device, kBeyondCaches);
  }
  void on_backward_end(bool completed) override {
    if (!stepped_by_hand_) end_step(completed);
  }
  void on_flush(const TimerUpdate& update) override { history_->add_update(update); }
  bool wants_trace() const override { return history_->wants_trace(); }

  std::shared_ptr<Timer> timer_;
  std::optional<StepHistory> history_;
  bool stepped_by_hand_ = false;
  const Accelerator* measured_ = nullptr;
};

Profiler::Profiler() : impl_(std::make_unique<Impl>()) {}

Profiler::Profiler(const Path& path, CallSite site) {
  const Frame frame("Profiler", site);
  const std::string absolute = checked_report_path(path.string());
  impl_ = std::make_unique<Impl>();
  impl_->path = absolute;
}

Profiler::~Profiler() {
  if (impl_->path.empty() || is_idle_child(impl_->process)) return;
  try_or_print("Profiler", [&] { save_or_print(report(), "Profiler", impl_->path, impl_->process); });
}

void Profiler::step(CallSite site) {
  const Frame frame("Profiler::step", site);
  impl_->step();
}

Report Profiler::report() const { return impl_->analysis().report; }

Analysis detail::ProfilerAccess::analysis_of(const Profiler& profiler) { return profiler.impl_->analysis(); }

void detail::ProfilerAccess::prepare_for_report_at_exit(Profiler& profiler) { profiler.impl_->reports_at_exit = true; }

}  // namespace tapewatch
