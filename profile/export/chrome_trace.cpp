// Exports one step in Chrome's Trace Event Format.
#include <fmt/format.h>

#include "core/text.h"
#include "profile/export/json.h"
#include "profile/export/wording.h"

namespace tapewatch {
namespace {

using namespace detail;
using Event = Report::Event;

constexpr int kProcess = 1, kHostTrack = 1, kDeviceTrack = 2;

Json at(const Event& event, const char* phase, double ms) {
  return {{"ph", phase}, {"pid", kProcess}, {"tid", event.on_device ? kDeviceTrack : kHostTrack}, {"ts", 1e3 * ms}};
}

Json slice_of(const Event& event, const Report& report) {
  // Times are rounded to nanoseconds, and a viewer drops a slice that sticks out of the one around it.
  const double overhang_ms = event.kind == Event::Kind::Pass ? 0 : 2e-6;
  Json slice = at(event, "X", event.start_ms);
  slice["dur"] = 1e3 * std::max(event.duration_ms - overhang_ms, 0.0);
  slice["cat"] = kEventKinds[static_cast<size_t>(event.kind)];
  if (event.kind == Event::Kind::Pass) {
    const Report::Pass& pass = report.passes.at(event.index);
    slice["name"] = fmt::format("{}() {}", printable(pass.call), place_text(pass.file, pass.line));
    return slice;
  }
  slice["name"] = "wait for the device";
  if (event.index < 0) return slice;
  const Report::Row& row = report.rows.at(event.index);
  if (event.kind == Event::Kind::Forward) slice["name"] = printable(row.op);
  if (event.kind == Event::Kind::Backward)
    slice["name"] = printable(row.op + (row.part.empty() ? "" : " " + row.part)) + " backward";
  slice["args"] = {{"file", row.file}, {"line", row.line}, {"scope", row.scope}, {"order", row.order}};
  return slice;
}

}  // namespace

std::string Report::chrome_trace() const {
  std::string listed;
  const auto add = [&](const Json& entry) { listed += (listed.empty() ? "\n" : ",\n") + ascii_text(entry); };
  const auto name = [&](const char* what, int track, const std::string& text) {
    add({{"ph", "M"}, {"pid", kProcess}, {"tid", track}, {"name", what}, {"args", {{"name", text}}}});
  };
  name("process_name", kHostTrack, fmt::format("tapewatch, step {}{}", traced_step, trace_is_cut ? " (a part)" : ""));
  name("thread_name", kHostTrack, "host");
  if (device != "cpu") name("thread_name", kDeviceTrack, printable(device + " " + hardware));
  for (size_t index = 0; index < events.size(); ++index) {
    const Event& event = events[index];
    add(slice_of(event, *this));
    if (event.cause < 0) continue;
    // An arrow's ends attach to the slices that they lie in.
    for (const Event* end : {&events.at(event.cause), &event}) {
      Json arrow = at(*end, end == &event ? "f" : "s", end->start_ms + end->duration_ms / 2);
      arrow.update({{"id", index}, {"cat", "tape"}, {"name", "node"}});
      if (end == &event) arrow["bp"] = "e";
      add(arrow);
    }
  }
  return R"({"displayTimeUnit": "ms", "traceEvents": [)" + listed + "\n]}\n";
}

}  // namespace tapewatch
