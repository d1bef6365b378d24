// The comparison of two profiles.
#include "profile/export/diff.h"

#include <algorithm>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/reports.h"

using namespace testing;
using tw::detail::Change;
using tw::detail::Comparison;

namespace {

struct Line {
  int line;
  double ms;
  const char* shapes = "[8]";
  double flops = 1e6;
  const char* text = nullptr;
  const char* file = "model.cpp";
};

// The steps' quartiles lie `noise` to either side.
tw::Report report_of(const std::vector<Line>& lines, double noise = 0.01, const std::string& folder = "/a/") {
  tw::Report report;
  report.steps = 5;
  for (const Line& line : lines) {
    Row& row = report.rows.emplace_back();
    row.op = "conv3d";
    row.file = folder + line.file;
    row.line = line.line;
    row.shapes = line.shapes;
    row.flops = line.flops;
    row.calls = 1;
    row.backward_ms = line.ms;
    for (int step = -2; step <= 2; ++step) row.step_backward_ms.push_back(line.ms * (1 + step * noise));
    if (line.text != nullptr) report.sources[row.file][row.line] = line.text;
  }
  report.backward_ms = report.total({}).backward_ms;
  report.step_backward_ms = report.total({}).step_backward_ms;
  return report;
}

// Maps each row's old line to its new line. 0 stands for a row that is missing on that side.
std::vector<std::pair<int, int>> pairs_in(const tw::Report& before, const tw::Report& after) {
  std::vector<std::pair<int, int>> pairs;
  for (const Change& change : Comparison(before, after).rows)
    pairs.emplace_back(change.before != nullptr ? change.before->line : 0,
                       change.after != nullptr ? change.after->line : 0);
  std::ranges::sort(pairs);
  return pairs;
}
using Pairs = std::vector<std::pair<int, int>>;

}  // namespace

TEST_CASE("diff matches rows whose lines have shifted, in another checkout") {
  const tw::Report before = report_of({{10, 5}, {11, 50}, {12, 20}});
  CHECK(pairs_in(before, report_of({{11, 5}, {12, 50}, {13, 20}}, 0.01, "/b/c/")) ==
        Pairs{{10, 11}, {11, 12}, {12, 13}});
  CHECK(pairs_in(before, report_of({{10, 9, "[9]"}, {11, 5}, {12, 50}, {13, 20}})) ==
        Pairs{{0, 10}, {10, 11}, {11, 12}, {12, 13}});
  CHECK(pairs_in(before, report_of({{10, 5}, {11, 20}})) == Pairs{{10, 10}, {11, 0}, {12, 11}});
  CHECK(pairs_in(before, before) == Pairs{{10, 10}, {11, 11}, {12, 12}});

  const Line first{10, 5, "[8]", 1, "a = f(x);"}, second{20, 5, "[8]", 1, "b = f(y);"};
  CHECK(pairs_in(report_of({first, second}), report_of({{10, 5, "[8]", 1, "  b = f( y );"},
                                                        {20, 5, "[8]", 1, first.text}})) == Pairs{{10, 20}, {20, 10}});
  const auto in = [](const char* file, int line) { return Line{line, 5, "[8]", 1, nullptr, file}; };
  CHECK(pairs_in(report_of({in("x/net.h", 1), in("y/net.h", 2)}),
                 report_of({in("x/net.h", 9), in("y/net.h", 3)}, 0.01, "/b/")) == Pairs{{1, 9}, {2, 3}});
}

TEST_CASE("diff tells change from noise by the spread of the steps") {
  const auto is_slower = [](double ms, double noise, double percent) {
    const tw::Report before = report_of({{1, 100}}, noise), after = report_of({{1, ms}}, noise);
    return Comparison(before, after).is_slower_by(percent);
  };
  CHECK(is_slower(120, 0.01, 10));
  CHECK(!is_slower(120, 0.1, 10));
  CHECK(!is_slower(120, 0.01, 21));
  CHECK(!is_slower(50, 0.01, 0));

  const tw::Report before = report_of({{1, 100}, {2, 50}}), after = report_of({{3, 101}, {4, 75}});
  const std::string text = Comparison(before, after).text(false, {});
  CHECK(mentions(text, "backward 150 ms -> 176 ms: +17%"));
  CHECK(mentions(text, "+50%  model.cpp:4"));
  CHECK(mentions(text, "(was :2)"));
  CHECK(!mentions(text, "model.cpp:3"));
  CHECK(mentions(Comparison(before, after).text(true, {}), "noise  model.cpp:3"));
}

TEST_CASE("diff does not take two models that take turns for noise") {
  const auto in_turns = [](double ms) {
    tw::Report report = report_of({{1, ms / 2}});
    report.step_backward_ms = report.rows[0].step_backward_ms = {1, ms, 1, ms, 1, ms};
    report.kind_of_step = {0, 1, 0, 1, 0, 1};
    return report;
  };
  const tw::Report before = in_turns(10), after = in_turns(20);
  CHECK(Comparison(before, after).is_slower_by(50));
}

TEST_CASE("diff compares time per FLOP where shapes differ") {
  const tw::Report before = report_of({{1, 10, "[224]", 2e9}, {2, 900, "[224]", 2e9}});
  const tw::Report cliff = report_of({{1, 320, "[256]", 3e9}, {2, 1350, "[256]", 3e9}});
  const Comparison comparison(before, cliff);
  CHECK(comparison.rows[0].after->line == 1);
  CHECK(!comparison.rows[1].is_beyond_noise());
  CHECK(mentions(comparison.text(false, {}), "32x the time for 1.5x the FLOPs"));
  CHECK(comparison.is_slower_by(20));
  const tw::Report larger = report_of({{1, 220, "[900]", 44e9}, {2, 19800, "[900]", 44e9}});
  CHECK(mentions(Comparison(before, larger).text(false, {}), "910 ms -> 20020 ms: 22x, with more work"));
  CHECK(mentions(Comparison(before, larger).failure_at(10), "has 22x the FLOPs"));
  CHECK(Comparison(larger, before).failure_at(0).empty());
}

TEST_CASE("diff fails for more work, whatever the clock says") {
  const tw::Report before = report_of({{1, 100, "[8]", 1e9}, {2, 1}});
  const auto failure = [&](const std::function<void(tw::Report&)>& edit) {
    tw::Report after = before;
    edit(after);
    return Comparison(before, after).failure_at(10);
  };
  CHECK(failure([](tw::Report&) {}).empty());
  CHECK(failure([](tw::Report& after) { after.rows[1].flops *= 2; }) == "conv3d at model.cpp:2 has 2x the FLOPs.");
  CHECK(failure([](tw::Report& after) { after.rows[1].calls = 3; }) == "conv3d at model.cpp:2 has 3x the calls.");
  CHECK(failure([](tw::Report& after) { after.rows[1].flops *= 1.05; }).empty());
  const auto with_copy_of = [&](size_t row) {
    return failure([&](tw::Report& after) { after.rows.emplace_back(before.rows[row]).line = 9; });
  };
  CHECK(mentions(with_copy_of(0), "model.cpp:9 is new work"));
  CHECK(with_copy_of(1).empty());
  // Work that has moved, and has shrunk on the way.
  CHECK(failure([](tw::Report& after) {
          after.rows[0].flops /= 2;
          after.rows[1].flops *= 100;
        }).empty());
  CHECK(failure([](tw::Report& after) {
          after.rows[1].flops *= 1.3;
          after.rows[1].count_noise = 0.4;
        }).empty());
}

TEST_CASE("diff sees the work of real programs, also in forward and with shapes that vary") {
  const Tensor x = tw::ones({64}, tw::requires_grad());
  const auto run = [&](int64_t extra, int64_t phase) {
    const tw::Profiler profiler;
    for (int64_t step = 0; step < 8; ++step) {
      tw::ones({extra}).exp();
      x.narrow(0, 0, 8 + (step * step + phase) % 7 * 8).sin().sum().backward();
    }
    return profiler.report();
  };
  const tw::Report before = run(100, 0), other_batches = run(100, 3), doubled = run(200, 3);
  CHECK(Comparison(before, other_batches).rows_grown_by(0).empty());
  CHECK(Comparison(other_batches, before).rows_grown_by(0).empty());
  CHECK(Comparison(before, doubled).rows_grown_by(50).size() == 2);
}

TEST_CASE("diff allows for the machine's speed and load in each run") {
  tw::Report before = report_of({{1, 100}}), after = report_of({{1, 150}});
  before.reference_us = after.reference_us = 4;
  CHECK(Comparison(before, after).is_slower_by(10));
  after.reference_us = 6;
  CHECK(!Comparison(before, after).is_slower_by(0));
  after.reference_us = 4.4;
  before.forward_ms = after.forward_ms = 10;
  CHECK(Comparison(before, after).is_slower_by(10));
  after.forward_ms = 15;
  CHECK(!Comparison(before, after).is_slower_by(0));
  after.reference_us = 4;
  CHECK(Comparison(before, after).is_slower_by(10));
  after.core_share = 0.6;
  CHECK(!Comparison(before, after).is_slower_by(0));
  after.core_share = 0.85;
  CHECK(Comparison(before, after).is_slower_by(10));
}
