#include "profile/export/formats.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdio>

#include "autograd/node.h"
#include "io/file.h"
#include "profile/export/text.h"

namespace tapewatch {
namespace detail {
namespace {

constinit uint64_t sequence_at_fork = 0;
[[maybe_unused]] const int kNotesForks =
    pthread_atfork(nullptr, nullptr, [] { sequence_at_fork = Node::coming_sequence(); });

struct Format {
  std::string_view ending;
  std::string (*render)(const Report&);
};

const Format& format_of(const std::string& path) {
  static constexpr std::array<Format, 4> kFormats = {{
      {".trace.json", [](const Report& report) { return report.chrome_trace(); }},
      {".json", [](const Report& report) { return report.json(); }},
      {".html", [](const Report& report) { return report.html(); }},
      {".txt", [](const Report& report) { return report.text(SIZE_MAX); }},
  }};
  std::string lower = path;
  std::ranges::transform(lower, lower.begin(),
                         [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); });
  for (const Format& format : kFormats) {
    if (lower.ends_with(format.ending)) return format;
  }
  fail("the name \"{}\" must end in .json or .txt, in .html for a page, or in .trace.json for Perfetto",
       printable(path));
}

}  // namespace

size_t start_of_ending(const std::string& path) { return path.size() - format_of(path).ending.size(); }

void write_report(const Report& report, const std::string& path) { write_file(path, {format_of(path).render(report)}); }

std::string checked_report_path(const std::string& path) {
  format_of(path);
  check_writable(path);
  return absolute_path(path);
}

void say(const std::string& text) { static_cast<void>(std::fputs(text.c_str(), stderr)); }

bool attempt(const char* who, const std::function<void()>& action, const char* consequence) noexcept {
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

std::string path_in_this_process(std::string path, pid_t parent) {
  if (getpid() != parent && !path.empty()) path.insert(start_of_ending(path), fmt::format(".pid{}", getpid()));
  return path;
}

void save_or_print(const Report& report, const char* who, const std::string& path) {
  const auto save = [&] { write_report(report, path); };
  if (path.empty() || !attempt(who, save, kPrintedInstead)) say(render_text(report, {.palette = palette_for(stderr)}));
}

}  // namespace detail

void Report::save(const Path& path, CallSite site) const {
  const detail::Frame frame("save", site);
  detail::write_report(*this, path.string());
}

}  // namespace tapewatch
