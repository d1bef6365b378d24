// The report as one page. Its data goes in as JSON, and the scripts in profile/page show names only as text nodes.
#include "core/text.h"
#include "profile/analysis/rows.h"
#include "profile/export/formats.h"
#include "profile/export/json.h"

namespace tapewatch {
namespace {

using namespace detail;

constexpr std::string_view kPage =
#include "page.inc"
    ;

// Escapes control characters and bidirectional marks, which would hide or reorder the text beside them.
void make_printable(Json& value) {
  if (value.is_structured()) {
    for (Json& member : value) make_printable(member);
  } else if (value.is_string()) {
    value = printable(value.get_ref<const std::string&>());
  }
}

}  // namespace

std::string Report::html() const {
  Report shown = *this;
  for (auto& [file, lines] : shown.sources) {
    for (auto& [number, text] : lines) text = replaced(text, "\t", "    ");
  }
  Json data = json_of(shown);
  data["summary"] = summary_of(*this);
  data["remarks"] = remarks_on(*this, SIZE_MAX);
  data["roof_tolerance"] = kRoofTolerance;
  const std::optional<GroupBy> usual = usual_grouping(*this);
  data["usual_group"] = usual ? kGroupNames[static_cast<size_t>(*usual)] : "";
  data["groups"] = Json::object();
  data["group_findings"] = Json::object();
  shown.events.clear();
  for (size_t key = 0; key < std::size(kGroupNames) && !grouped_by; ++key) {
    const Report group = shown.grouped(static_cast<GroupBy>(key));
    data["groups"][kGroupNames[key]] = json_of(group.rows);
    Json& marked = data["group_findings"][kGroupNames[key]] = Json::array();
    for (const Finding& finding : group.findings) marked.push_back(finding.rows);
  }
  make_printable(data);

  // Only strings have a '<', and without one nothing can end the script element.
  return replaced(kPage, "/*DATA*/", replaced(ascii_text(data), "<", "\\u003c"));
}

}  // namespace tapewatch
