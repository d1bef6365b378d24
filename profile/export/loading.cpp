// Reads the profile file, and validates it so that every export can show the result.
#include <algorithm>
#include <limits>
#include <span>

#include "io/json_outline.h"
#include "profile/analysis/rows.h"
#include "profile/export/formats.h"
#include "profile/export/json.h"

namespace tapewatch {
namespace detail {
namespace {

// Not ordered_json, whose linear search of keys would make a large object slow to parse.
using Tree = nlohmann::json;

constexpr int64_t kLargestFile = int64_t{256} << 20;
constexpr int kDeepest = 16;
// Far above any real figure, and low enough that sums of them overflow nothing.
constexpr double kLargestFigure = 1e24, kLargestCount = 1e12;

class Reader {
 public:
  explicit Reader(const Input& input) : input_(input) {}

  template <class Value>
  void read(const Tree& tree, Value& value, const char* key) const {
    if constexpr (std::is_same_v<Value, bool>) {
      expect(tree.is_boolean(), key, "true or false");
      value = tree.get<bool>();
    } else if constexpr (std::is_floating_point_v<Value>) {
      expect(tree.is_number() && tree.get<double>() >= 0 && tree.get<double>() <= kLargestFigure, key,
             "a number that is not negative");
      value = tree.get<double>();
    } else if constexpr (std::is_integral_v<Value>) {
      constexpr auto kLargestValue = static_cast<double>(std::numeric_limits<Value>::max());
      value = static_cast<Value>(whole(tree, key, 0, std::min<double>(kLargestValue, kLargestCount)));
    } else if constexpr (std::is_same_v<Value, std::string>) {
      expect(tree.is_string(), key, "a string");
      value = tree.get<std::string>();
    } else {
      expect(tree.is_object(), key, "an object");
      for_each_key(value, [&](const char* name, auto& member) {
        if (tree.contains(name)) read(tree[name], member, name);
      });
    }
  }

  template <class Element>
  void read(const Tree& tree, std::vector<Element>& elements, const char* key) const {
    expect(tree.is_array(), key, "a list");
    for (const Tree& element : tree) {
      if constexpr (std::is_same_v<Element, Report::Row>) require(element, {"op", "backward_ms"}, "a row");
      if constexpr (std::is_same_v<Element, Report::Finding>) require(element, {"kind"}, "a finding");
      read(element, elements.emplace_back(), key);
    }
  }

  // An unknown severity, from a later version, is read as a note.
  void read(const Tree& tree, Report::Finding::Severity& severity, const char* key) const {
    expect(tree.is_string(), key, "a string");
    severity = tree == "warning" ? Report::Finding::Severity::Warning : Report::Finding::Severity::Note;
  }

  void read(const Tree& tree, std::optional<GroupBy>& grouping, const char* key) const {
    if (tree != Tree("")) grouping = static_cast<GroupBy>(choice(tree, kGroupNames, key));
  }

  void read(const Tree& tree, decltype(Report::sources)& sources, const char* key) const {
    expect(tree.is_array(), key, "a list");
    for (const Tree& source : tree) {
      require(source, {"file", "lines"}, "a source");
      std::string file;
      read(source["file"], file, "file");
      expect(source["lines"].is_array(), "lines", "a list");
      for (const Tree& line : source["lines"]) {
        expect(line.is_array() && line.size() == 2, "lines", "a list of [number, text]");
        int number = 0;
        read(line[0], number, "lines");
        read(line[1], sources[file][number], "lines");
      }
    }
  }

  void read(const Tree& tree, Report::Event& event, const char* key) const {
    constexpr double kLatest = 1e18;
    expect(tree.is_array() && tree.size() >= 6, key, "a list of lists of six");
    event = {static_cast<Report::Event::Kind>(choice(tree[0], kEventKinds, key)),
             whole(tree[1], key, 0, 1) == 1,
             whole(tree[2], key, -1, kLargestCount),
             1e-6 * static_cast<double>(whole(tree[3], key, 0, kLatest)),
             1e-6 * static_cast<double>(whole(tree[4], key, 0, kLatest)),
             whole(tree[5], key, -1, kLargestCount)};
  }

  void require(const Tree& tree, std::initializer_list<const char*> keys, const char* owner) const {
    for (const char* key : keys) {
      if (!tree.contains(key)) input_.refuse("the profile is damaged: {} has no \"{}\"", owner, key);
    }
  }

  void expect(bool holds, const char* key, const char* what) const {
    if (!holds) input_.refuse("the profile is damaged: \"{}\" must be {}", key, what);
  }

 private:
  int64_t whole(const Tree& tree, const char* key, double least, double most) const {
    const bool fits = tree.is_number() && tree.get<double>() >= least && tree.get<double>() <= most;
    expect(fits && std::trunc(tree.get<double>()) == tree.get<double>(), key, "a whole number in range");
    return tree.get<int64_t>();
  }

  size_t choice(const Tree& tree, std::span<const char* const> names, const char* key) const {
    const auto found = std::ranges::find_if(names, [&](const char* name) { return tree == name; });
    expect(found != std::end(names), key, "of a known kind");
    return static_cast<size_t>(found - std::begin(names));
  }

  const Input& input_;
};

Tree parse(Input& input) {
  if (input.remaining() == 0) input.refuse("the file is empty");
  const int64_t size = input.remaining();
  std::string text = input.read_text(std::min<int64_t>(size, 4096), "the profile");
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) input.refuse("it is in UTF-16; save it as UTF-8");
  const size_t start = text.find_first_not_of("\xEF\xBB\xBF \t\r\n");
  if (start == std::string::npos || text[start] != '{')
    input.refuse("it is not a tapewatch profile, which is a JSON object");
  if (size > kLargestFile) input.refuse("it has {} bytes, and a profile may have {}", size, kLargestFile);
  text += input.read_text(input.remaining(), "the profile");
  const JsonOutline outline = outline_of_json(text);
  if (outline.depth > kDeepest) input.refuse("it is not a tapewatch profile: it nests more than {} deep", kDeepest);
  if (outline.values > JsonOutline::kMostValues)
    input.refuse("it has {} values, and a profile may have {}", outline.values, JsonOutline::kMostValues);
  if (outline.has_nul) input.refuse("it is not valid JSON, at byte {}", text.find('\0') + 1);
  try {
    return Tree::parse(text);
  } catch (const Tree::parse_error& error) {
    if (error.byte > text.size())
      input.refuse("the file is truncated: its JSON breaks off after {} bytes", text.size());
    input.refuse("it is not valid JSON, at byte {}", error.byte);
  } catch (const Tree::exception&) {
    input.refuse("it is not valid JSON: a number is out of range");
  }
}

void check_references(const Report& report, const Reader& reader) {
  for (const Report::Finding& finding : report.findings) {
    for (const size_t row : finding.rows) reader.expect(row < report.rows.size(), "findings", "about rows that exist");
  }
  size_t traced_text = 0;  // a trace repeats a row's names for each of its events
  for (const Report::Event& event : report.events) {
    using Kind = Report::Event::Kind;
    const int64_t count = event.kind == Kind::Pass ? std::ssize(report.passes) : std::ssize(report.rows);
    const bool is_known = event.index < count && (event.index >= 0 || event.kind == Kind::Wait);
    reader.expect(is_known && event.cause < std::ssize(report.events), "events", "of rows and events that exist");
    if (event.kind == Kind::Pass) {
      traced_text += report.passes[event.index].call.size() + report.passes[event.index].file.size();
    } else if (event.index >= 0) {
      const Report::Row& row = report.rows[event.index];
      traced_text += row.op.size() + row.part.size() + row.file.size() + row.scope.size();
    }
    reader.expect(traced_text <= kLargestFile, "events", "of rows whose names add up to 256 MiB at most");
  }
}

}  // namespace

Report read_report(Input& input) {
  const Tree tree = parse(input);
  if (tree.contains("traceEvents")) input.refuse("it is a Chrome trace, not a profile; open it in Perfetto");
  if (!tree.contains("format") || tree["format"] != kProfileFormat)
    input.refuse(R"(it is not a tapewatch profile: "format" is not "{}")", kProfileFormat);
  const Reader reader(input);
  reader.require(tree, {"version"}, "it");
  int version = 0;
  reader.read(tree["version"], version, "version");
  if (version > kProfileVersion)
    input.refuse("it has version {} of the format, and this tapewatch reads up to {}; upgrade it", version,
                 kProfileVersion);
  reader.expect(version > 0, "version", "1 or more");
  reader.require(tree, {"steps", "backward_ms", "rows"}, "it");

  Report report;
  reader.read(tree, report, "the profile");
  check_references(report, reader);
  report.steps_seen = std::max(report.steps_seen, report.steps);
  return report;
}

}  // namespace detail

Report Report::load(const Path& path, CallSite site) {
  const detail::Frame frame("load", site);
  detail::InputFile file(path.string());
  return detail::read_report(file);
}

}  // namespace tapewatch
