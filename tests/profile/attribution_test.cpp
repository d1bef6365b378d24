// The report's account is complete, and a long one is folded.
#include <thread>

#include "core/memory/pool.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/reports.h"

using namespace testing;

TEST_CASE("gradient sums are on the line that made their tensor") {
  const Tensor x = tw::ones({8}, tw::requires_grad());
  const int line = __LINE__ - 1;
  const tw::Profiler profiler;
  const Tensor shared = x.exp();
  (shared.sin() + shared.cos() + shared.tanh()).sum().backward();
  const tw::Report report = profiler.report();
  CHECK(report.total({.op = "grad_sum", .line = line + 3}).calls == 2);
  CHECK(report.total({.op = "grad_sum", .line = line}).calls == 1);
  CHECK(rows_of(report, "grad_sum").size() == 2);
  check_adds_up(report);
}

TEST_CASE("peak memory includes the tape") {
  if (!tw::detail::pool::kEnabled) return;
  const tw::Profiler profiler;
  Tensor y = tw::ones({4}, tw::requires_grad());
  for (int i = 0; i < 50'000; ++i) y = y.sin();
  y.sum().backward();
  const tw::Report report = profiler.report();
  CHECK(report.tape_bytes > 50'000 * 128);
  CHECK(report.peak_bytes >= report.tape_bytes);
}

TEST_CASE("a row shows its dtype unless that is float32, and counts its forward work") {
  const Tensor x = tw::ones({4, 4}, tw::requires_grad());
  const tw::Profiler profiler;
  x.mm(x).to(tw::kFloat64).sin().sum().backward();
  const tw::Report report = profiler.report();
  CHECK(row_of(report, "sin").dtype == "float64");
  CHECK(row_of(report, "mm", "left").dtype == "float32");
  CHECK(report.total({.op = "mm"}).forward_flops == 128);
  CHECK(mentions(report.text(), "sin float64 [4,4]"));
  CHECK(!mentions(report.text(), "float32"));
}

TEST_CASE("ops that throw or are empty get no finding") {
  const Tensor none = tw::ones({0}, tw::requires_grad()), undefined;
  const tw::Profiler profiler;
  for (int step = 0; step < 4; ++step) {
    CHECK_THROWS(undefined.clone());
    CHECK_THROWS(none.view({0, 1}).mm(undefined));
    (none.view({0, 1}) - tw::ones({0})).sum().backward();
  }
  CHECK(profiler.report().warnings().empty());
}

TEST_CASE("a hook that sleeps does not make the machine look busy") {
  const Tensor x = tw::ones({4}, tw::requires_grad());
  x.register_hook([](const Tensor& /*gradient*/) { std::this_thread::sleep_for(std::chrono::milliseconds(30)); });
  const tw::Profiler profiler;
  for (int step = 0; step < 4; ++step) x.sum().backward();
  CHECK(profiler.report().core_share > 0.5);
}

TEST_CASE("a long table is folded until one screen holds 80% of backward") {
  const auto report_of = [](int blocks, int lines, int ops) {
    tw::Report report;
    report.steps = report.steps_seen = 1;
    for (int index = 0; index < blocks * lines * ops; ++index) {
      Row& row = report.rows.emplace_back();
      row.scope = "blocks/" + std::to_string(index % blocks) + "/mlp";
      row.op = "op" + std::to_string(index / blocks / lines);
      row.file = "model.cpp";
      row.line = 1 + index / blocks % lines;
      row.calls = 1;
      report.backward_ms += row.backward_ms = 1;
    }
    return report;
  };
  const tw::Report layers = report_of(12, 4, 3);
  CHECK(mentions(layers.text(), "by layer"));
  CHECK(!mentions(layers.text(), "other rows"));
  CHECK(layers.grouped(tw::GroupBy::Layer).rows.size() == 12);
  CHECK(layers.grouped(tw::GroupBy::Layer).rows[0].scope == "blocks/*/mlp");
  CHECK(layers.grouped(tw::GroupBy::Layer).rows[0].calls == 12);
  CHECK(mentions(layers.text(SIZE_MAX), "blocks/11/mlp"));
  CHECK(mentions(report_of(12, 20, 3).text(), "by line"));
  CHECK(mentions(report_of(2, 40, 3).text(), "by op"));
  CHECK(!mentions(report_of(2, 5, 2).text(), "| by"));
}
