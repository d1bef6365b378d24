// The profile file, both ways, the Chrome trace and the page.
#include <nlohmann/json.hpp>
#include <sstream>

#include "profile/analysis/sources.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/reports.h"
#include "tests/support/scratch_folder.h"

using namespace testing;
using Json = nlohmann::json;

namespace {

constexpr const char* kHostile = "</script><!--\"'<b>&amp;\n\x1b[2J\xff\u2028";

tw::Report report_with(const char* scope, tw::CallSite site = tw::CallSite::here()) {
  const Tensor x = leaf({1, 2}, {1, 2});
  const tw::Profiler profiler;
  for (int step = 0; step < 4; ++step) {
    const tw::Scope named(scope);
    Tensor y = x;
    for (const int64_t rows : {2, 3}) y = tw::linear(y, tw::ones({rows, y.size(1)}, x.options()), {}, site);
    y.sum().backward();
  }
  tw::Report report = profiler.report();
  report.findings = {
      {"tiny-ops", tw::Report::Finding::Severity::Warning, site.file(), site.line(), scope, scope, 1, false, {0}}};
  return report;
}

}  // namespace

TEST_CASE("a saved profile loads whole") {
  const ScratchFolder folder;
  const tw::Report report = report_with("layer");
  CHECK(mentions(report.sources.at(__FILE__).at(__LINE__ - 1), "= report_with(\"...\");"));
  for (const tw::Report& saved : {report, report.grouped(tw::GroupBy::Scope), tw::Report()}) {
    saved.save(folder / "run.json");
    const tw::Report loaded = tw::Report::load(folder / "run.json");
    CHECK(loaded.json() == saved.json());
    CHECK(loaded.text() == saved.text());
  }
  const std::string with_mark = "\xEF\xBB\xBF" + report.json();
  CHECK(tw::Report::load(folder.write("marked.json", with_mark)).json() == report.json());
}

TEST_CASE("a profile of the first release keeps every value, and one with the fewest keys opens") {
  const std::string path = TEST_DATA "/first_profile.json";
  const tw::Report report = tw::Report::load(path);
  const Json again = Json::parse(report.json()).flatten(), original = Json::parse(contents_of(path)).flatten();
  for (const auto& [key, value] : original.items()) CHECK(again.at(key) == value);
  CHECK(mentions(report.text(), "conv3d weight"));
  CHECK(mentions(report.html(), "conv3d"));
  CHECK(Json::parse(report.chrome_trace()).contains("traceEvents"));

  const ScratchFolder folder;
  const tw::Report least = tw::Report::load(folder.write("least.json", R"({"format": "tapewatch-profile", "version": 1,
      "steps": 5, "backward_ms": 2, "later": [1], "rows": [{"op": "sin", "backward_ms": 2, "later": {}}]})"));
  CHECK(mentions(least.grouped(tw::GroupBy::Line).text(), "100.0%"));
}

TEST_CASE("a file that is no whole profile is refused with its name and the cause") {
  const ScratchFolder folder;
  const tw::Report report = report_with("layer");
  const std::string whole = report.json();
  const auto changed = [&](const char* pointer, const Json& value) {
    Json file = Json::parse(whole);
    file[Json::json_pointer(pointer)] = value;
    return file.dump();
  };
  const std::vector<std::pair<std::string, std::string>> files = {
      {"", "the file is empty"},
      {whole.substr(0, whole.size() / 2), "the file is truncated"},
      {whole.substr(0, whole.size() - 2), "the file is truncated"},
      {whole + "x", "it is not valid JSON, at byte"},
      {report.html(), "it is not a tapewatch profile"},
      {report.text(), "it is not a tapewatch profile"},
      {report.chrome_trace(), "it is a Chrome trace"},
      {"\xFF\xFE{", "it is in UTF-16"},
      {whole + '\0' + "x", "it is not valid JSON, at byte"},
      {"{\"rows\":[" + std::string(1 << 24, ','), "it has 16777219 values, and a profile may have"},
      {R"({"format": 3})", "it is not a tapewatch profile"},
      {"{\"rows\":" + std::string(100'000, '['), "it is not a tapewatch profile: it nests more than 16 deep"},
      {R"({"format": "tapewatch-profile", "version": 1e999})", "it is not valid JSON"},
      {R"({"format": "tapewatch-profile", "version": 1})", "the profile is damaged: it has no \"steps\""},
      {changed("/version", 2), "it has version 2 of the format, and this tapewatch reads up to 1"},
      {changed("/version", "1"), "the profile is damaged: \"version\" must be a whole number"},
      {changed("/rows/0/backward_ms", -1), "the profile is damaged: \"backward_ms\" must be a number"},
      {changed("/rows/0/line", 1e10), "the profile is damaged: \"line\" must be a whole number"},
      {changed("/rows/0", 7), "the profile is damaged: a row has no \"op\""},
      {changed("/findings/0/rows/0", 99), "the profile is damaged: \"findings\" must be about rows that exist"},
      {changed("/events/0/2", 99), "the profile is damaged: \"events\" must be of rows"},
      {changed("/events/0/5", 99), "the profile is damaged: \"events\" must be of rows"}};
  for (const auto& file : files)
    CHECK(FAILS("bad.json\": " + file.second, tw::Report::load(folder.write("bad.json", file.first))));
  CHECK(FAILS("No such file", tw::Report::load(folder / "missing.json")));
}

TEST_CASE("the Chrome trace has an arrow from each op to its node") {
  const Json trace = Json::parse(report_with("layer").chrome_trace())["traceEvents"];
  const auto slice_under = [&](const Json& end) {
    std::string name;
    for (const Json& slice : trace) {
      const bool holds = slice["ph"] == "X" && slice["ts"] <= end["ts"] &&
                         end["ts"].get<double>() <= slice["ts"].get<double>() + slice["dur"].get<double>();
      if (holds) name = slice["name"];
    }
    return name;
  };
  std::map<int, std::string> arrows;
  for (const Json& end : trace) {
    if (end["ph"] == "s" || end["ph"] == "f") arrows[end["id"]] += slice_under(end) + ";";
  }
  Names found;
  for (const auto& [id, ends] : arrows) found.push_back(ends);
  CHECK(found == Names{"sum;sum backward;", "linear;linear input backward;", "linear;linear input backward;"});
}

TEST_CASE("names stay text in every export") {
  const tw::Report report = report_with(kHostile, tw::CallSite::here(kHostile, 3));
  for (const tw::Report& shown : {report, report.grouped(tw::GroupBy::Scope)}) {
    for (const std::string& text : {shown.text(), shown.json(), shown.chrome_trace(), shown.html()}) {
      CHECK(text.find_first_of("\x1b\xff") == std::string::npos);
      CHECK(!mentions(text, "\u2028"));
    }
    std::istringstream lines(shown.text());
    for (std::string line; std::getline(lines, line);) CHECK(line.size() <= 100);
    CHECK(Json::accept(shown.json()));
    CHECK(Json::accept(shown.chrome_trace()));
    CHECK(!mentions(shown.html(), "<!--"));
    CHECK(!mentions(shown.html(), "<b>"));
  }
}

TEST_CASE("a profiler with a path checks it at once, and saves when it dies") {
  const ScratchFolder folder;
  CHECK(FAILS("cannot write", tw::Profiler(folder / "missing/run.json")));
  CHECK(FAILS("must end in", tw::Profiler(folder / "run.pdf")));
  for (const char* name : {"run.json", "run.html", "run.trace.json"}) {
    const tw::Profiler profiler(folder / name);
    CHECK(!std::filesystem::exists(folder / name));
    leaf({1}).sin().backward();
  }
  CHECK(folder.file_count() == 3);
  CHECK(row_of(tw::Report::load(folder / "run.json"), "sin").nodes == 1);
  CHECK(contents_of(folder / "run.html").starts_with("<!DOCTYPE html>"));
  CHECK(mentions(contents_of(folder / "run.trace.json"), "sin backward"));
}

TEST_CASE("an export has no source text but the ops' own statements") {
  const tw::Profiler profiler;
  [[maybe_unused]] const int password_before = 1;
  leaf({1}).exp().backward();  // password
  [[maybe_unused]] const int password_after = 2;
  const tw::Report report = profiler.report();
  for (const std::string& text : {report.json(), report.html()}) {
    CHECK(mentions(text, ".exp().backward();"));
    CHECK_FALSE(mentions(text, "password"));
  }
}

TEST_CASE("a statement is cut from its comments, its strings and its neighbours") {
  using tw::detail::code_only, tw::detail::statements_of;
  CHECK(code_only("a /* b\nc */ d // e\\\nf\ng") == "a \n d \n\ng");
  CHECK(code_only(R"(f("a\"; //", '"', 1'000'000, 'b');)") == R"(f("...", '.', 1'000'000, '.');)");
  CHECK(code_only("f(R\"x(a)\"\nb)x\");") == "f(R\"...\"\n);");
  CHECK(code_only("a /* never closed") == "a ");
  CHECK(statements_of("  run([&] { y = net(x); });\r", {"linear"}) == "  run([&] { y = net(x); });");
  CHECK(statements_of("pin = 1234; y = x.exp(); z = y * w; key = regexp(5);", {"exp", "mul"}) ==
        " y = x.exp(); z = y * w;");
  CHECK(statements_of("pin = 1234; y = net(x);", {"linear"}).empty());
}
