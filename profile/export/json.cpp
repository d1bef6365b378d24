// Writes the profile file.
#include "profile/export/json.h"

#include <cmath>

#include "profile/analysis/rows.h"

namespace tapewatch {
namespace detail {
namespace {

struct Writer {
  template <class Value>
  Json operator()(const Value& value) const {
    if constexpr (std::is_arithmetic_v<Value> || std::is_same_v<Value, std::string>) {
      return value;
    } else {
      Json object = Json::object();
      for_each_key(value, [&](const char* key, const auto& member) { object[key] = (*this)(member); });
      return object;
    }
  }
  template <class Element>
  Json operator()(const std::vector<Element>& elements) const {
    Json list = Json::array();
    for (const Element& element : elements) list.push_back((*this)(element));
    return list;
  }
  Json operator()(Report::Finding::Severity severity) const {
    return severity == Report::Finding::Severity::Warning ? "warning" : "note";
  }
  Json operator()(std::optional<GroupBy> key) const { return key ? kGroupNames[static_cast<size_t>(*key)] : ""; }
  Json operator()(const decltype(Report::sources)& sources) const {
    Json files = Json::array();
    for (const auto& [file, lines] : sources) files.push_back({{"file", file}, {"lines", lines}});
    return files;
  }
  // There are thousands of events, so each is an array without keys, with its times in whole nanoseconds.
  Json operator()(const Report::Event& event) const {
    return {kEventKinds[static_cast<size_t>(event.kind)],
            event.on_device ? 1 : 0,
            event.index,
            std::llround(1e6 * event.start_ms),
            std::llround(1e6 * event.duration_ms),
            event.cause};
  }
};

}  // namespace

Json json_of(const Report& report) {
  Json file = {{"format", kProfileFormat}, {"version", kProfileVersion}};
  for_each_key(report, [&](const char* key, const auto& member) { file[key] = Writer()(member); });
  return file;
}

Json json_of(const std::vector<Report::Row>& rows) { return Writer()(rows); }

std::string ascii_text(const Json& value) { return value.dump(-1, ' ', true, Json::error_handler_t::replace); }

}  // namespace detail

// The events stay on one line, or the file would have a line for each of their numbers.
std::string Report::json() const {
  detail::Json file = detail::json_of(*this);
  const std::string listed = detail::ascii_text(file["events"]);
  file.erase("events");
  std::string text = file.dump(1, ' ', true, detail::Json::error_handler_t::replace);
  text.resize(text.rfind('\n'));
  return text + ",\n \"events\": " + listed + "\n}\n";
}

}  // namespace tapewatch
