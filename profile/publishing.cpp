// Saves or prints a report without throwing.
#include "profile/publishing.h"

#include <pthread.h>
#include <unistd.h>

#include "autograd/node.h"
#include "profile/export/formats.h"

namespace tapewatch::detail {
namespace {

constinit uint64_t sequence_at_fork = 0;
[[maybe_unused]] const int kNotesForks =
    pthread_atfork(nullptr, nullptr, [] { sequence_at_fork = Node::coming_sequence(); });

}  // namespace

void print_to_stderr(const std::string& text) { static_cast<void>(std::fputs(text.c_str(), stderr)); }

bool try_or_print(const char* who, const std::function<void()>& action, const char* consequence) noexcept {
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

bool is_idle_child(pid_t parent) { return getpid() != parent && Node::coming_sequence() == sequence_at_fork; }

void save_or_print(const Report& report, const char* who, std::string path, pid_t parent) {
  if (getpid() != parent && !path.empty()) path.insert(start_of_extension(path), fmt::format(".pid{}", getpid()));
  const auto save = [&] { write_report(report, path); };
  if (path.empty() || !try_or_print(who, save, kPrintedInstead))
    print_to_stderr(render_text(report, {.palette = palette_for(stderr)}));
}

}  // namespace tapewatch::detail
