// The timer's rows, steps and threads, and the keys of the profile file.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/reports.h"
#include "tests/support/scratch_folder.h"

using namespace testing;
using tw::autograd::AutogradContext;
using tw::autograd::variable_list;

namespace {

double milliseconds(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

struct Costly : tw::autograd::Function<Costly> {
  static Tensor forward(AutogradContext* /*context*/, const Tensor& x) { return x.clone(); }
  static variable_list backward(AutogradContext* context, variable_list gradients) {
    context->add_cost(1'000'000, 4096);
    CHECK(FAILS("must not be negative", context->add_cost(-1, 0)));
    return gradients;
  }
};

// A Function whose backward calls `action`.
struct Slow : tw::autograd::Function<Slow> {
  static inline std::function<void()> action;
  static Tensor forward(AutogradContext* /*context*/, const Tensor& x) { return x * 1; }
  static variable_list backward(AutogradContext* /*context*/, variable_list gradients) {
    action();
    return gradients;
  }
};

}  // namespace

TEST_CASE("a function's declared cost is on its row") {
  const tw::Profiler profiler;
  const Tensor y = Costly::apply(leaf({1}));
  y.backward();
  const Row row = row_of(profiler.report(), "Costly");
  CHECK((row.flops == 1e6 && row.bytes == 4096));
}

TEST_CASE("rows carry the user's file, line and scope") {
  const Tensor x = leaf({1, 2, 3, 4}, {2, 2});
  const tw::Profiler profiler;
  const int line = __LINE__;
  Tensor y = x * x;
  y = y[1];
  {
    const tw::Scope outer("encoder"), inner("layer");
    y = tw::linear(y, x);
  }
  y.sum().backward();

  const tw::Report report = profiler.report();
  for (const Row& row : report.rows) CHECK((row.file == __FILE__ || row.op == "grad_sum"));
  CHECK(row_of(report, "mul").line == line + 1);
  CHECK(row_of(report, "mul").shapes == "[2, 2] [2, 2]");
  CHECK(row_of(report, "select").line == line + 2);
  CHECK(row_of(report, "select").scope.empty());
  CHECK(row_of(report, "linear", "weight").line == line + 5);
  CHECK(row_of(report, "linear", "weight").scope == "encoder/layer");
  CHECK(rows_of(report, "reshape").empty());
  CHECK(row_of(report, "engine").line == line + 7);
  CHECK(report.total({.op = "grad_sum"}).nodes > 0);
  check_adds_up(report);
}

TEST_CASE("each gradient of a convolution has a row, with its work and the op's forward time") {
  const Tensor x = tw::ones({1, 2, 4, 4, 4}), w = tw::ones({3, 2, 3, 3, 3}, tw::requires_grad()),
               bias = tw::ones({3}, tw::requires_grad());
  const tw::Profiler profiler;
  x.requires_grad_(GENERATE(false, true));
  for (int step = 0; step < 3; ++step) tw::conv3d(x, w, bias).sum().backward();
  const tw::Report report = profiler.report();
  const Row weight = row_of(report, "conv3d", "weight");
  CHECK(weight.flops == 2 * 8 * w.numel());
  CHECK(weight.bytes >= 4 * (x.numel() + w.numel() + 3 * 8));
  CHECK(weight.algorithm == "direct");
  CHECK(weight.calls == 1);
  CHECK(weight.forward_ms > 0);
  CHECK(row_of(report, "conv3d", "bias").forward_ms == weight.forward_ms);
  CHECK(rows_of(report, "conv3d", "input").size() == (x.requires_grad() ? 1 : 0));
  CHECK(rows_of(report, "conv3d").empty());
  check_adds_up(report);
}

TEST_CASE("rows are self times, between the stopwatches inside and outside them") {
  const Tensor x = leaf({1});
  double inside = 0, nested = 0;
  const auto sleep = [] { std::this_thread::sleep_for(std::chrono::milliseconds(5)); };
  const tw::Profiler profiler;
  const Tensor inner = Slow::apply(x);
  const Tensor outer = Slow::apply(x);
  Slow::action = [&] {
    if (inside > 0) {
      nested = milliseconds(sleep);
      return;
    }
    inside = milliseconds(sleep);
    inner.backward();
  };
  const double outside = milliseconds([&] { outer.backward(); });

  const tw::Report report = profiler.report();
  std::vector<Row> rows = rows_of(report, "Slow");
  std::ranges::sort(rows, {}, &Row::line);
  constexpr double kClockError = 0.01;
  REQUIRE(rows.size() == 2);
  CHECK(report.steps_seen == 1);
  CHECK(rows[0].backward_ms >= nested * (1 - kClockError));
  CHECK(rows[1].backward_ms >= inside * (1 - kClockError));
  CHECK(report.backward_ms <= outside * (1 + kClockError));
  check_adds_up(report);
}

TEST_CASE("a second-order node keeps the line and scope of its origin") {
  const Tensor x = leaf({1, 2});
  const tw::Profiler profiler;
  const Tensor y = [&] {
    const tw::Scope scope("model");
    return x.sin();
  }();
  tw::autograd::grad({y.sum()}, {x}, {}, true, true)[0].sum().backward();
  const tw::Report report = profiler.report();
  std::vector<Row> rows = rows_of(report, "sin");
  std::ranges::sort(rows, {}, &Row::order);
  REQUIRE(rows.size() == 2);
  CHECK(rows[1].order == 2);
  CHECK(rows[1].line == rows[0].line);
  CHECK(rows[1].scope == "model");
  CHECK(report.steps_seen == 1);
  check_adds_up(report);
}

TEST_CASE("figures are medians of a window of steps, without the first") {
  const Tensor x = leaf({1});
  const tw::Profiler profiler;
  CHECK(profiler.report().text() == "tapewatch | nothing has been recorded\n");
  double first_share = 0;
  for (int step = 1; step <= 101; ++step) {
    Tensor y = step == 1 ? x.exp() : x;
    for (int i = 0; i < 2 * step; ++i) y = y.sin();
    y.backward();
    if (step == 4) CHECK(row_of(profiler.report(), "sin").calls == 6);
    if (step > 1) continue;
    const tw::Report first = profiler.report();
    first_share = row_of(first, "sin").backward_ms / first.backward_ms;
  }
  const tw::Report report = profiler.report();
  CHECK(report.steps == 64);
  CHECK(report.steps_seen == 101);
  CHECK(row_of(report, "sin").nodes == 38 + 101);
  CHECK(rows_of(report, "exp").empty());
  CHECK(report.first_backward_ms > 0);
  CHECK(std::abs(row_of(report, "sin").first_backward_ms / report.first_backward_ms / first_share - 1) < 1e-9);
  CHECK(mentions(report.text(), "median of steps 38-101"));
}

TEST_CASE("a line that runs only in some steps keeps its share") {
  const Tensor x = leaf({1});
  const tw::Profiler profiler;
  Slow::action = [] { std::this_thread::sleep_for(std::chrono::milliseconds(4)); };
  for (int step = 0; step <= 8; ++step) (step % 4 == 1 ? Slow::apply(x) : x.sin()).backward();
  tw::autograd::grad({Slow::apply(x)}, {x});
  const tw::Report report = profiler.report();
  CHECK(report.step_kinds == 2);
  CHECK(row_of(report, "Slow").backward_ms > 0.99);
  CHECK(row_of(report, "Slow").calls == 1);
  CHECK(report.backward_ms > 0.99);
  CHECK(report.unfinished_backward_ms > 3.9);
  CHECK(mentions(report.text(), "2 kinds"));
  CHECK(mentions(report.text(), "after the last step ended"));
}

TEST_CASE("shapes are not those of the warm-up") {
  const tw::Profiler profiler;
  for (const int64_t size : {1, 7}) tw::ones({size}, tw::requires_grad()).sum().backward();
  CHECK(row_of(profiler.report(), "sum").shapes == "[7]");
}

TEST_CASE("step() takes over from backward(), also for the first step") {
  const Tensor x = leaf({1});
  tw::Profiler manual;
  const tw::Profiler automatic;
  for (int step = 0; step < 2; ++step) {
    for (int pass = 0; pass < 3; ++pass) x.sin().backward();
    manual.step();
    CHECK(manual.report().steps_seen == step + 1);
    CHECK(row_of(manual.report(), "sin").calls == 3);
  }
  CHECK(automatic.report().steps_seen == 6);
  Verdict elsewhere;
  std::thread([&] { elsewhere = FAILS("on the thread that made the Profiler", manual.step()); }).join();
  CHECK(elsewhere);
}

TEST_CASE("a profiler sees its own thread, and graphs from before its time") {
  const Tensor x = leaf({1});
  Tensor y;
  {
    const tw::Profiler earlier;
    y = x.sin();
  }
  const tw::Profiler profiler;
  std::thread([&] { x.cos().backward(); }).join();
  tw::autograd::grad({y}, {x});
  const tw::Report report = profiler.report();
  CHECK(row_of(report, "sin").calls == 1);
  CHECK(row_of(report, "sin").forward_ms == 0);
  CHECK(rows_of(report, "cos").empty());
}

TEST_CASE("a pass that throws is no step, and the profiler goes on") {
  const Tensor x = leaf({1});
  const tw::Profiler profiler;
  Slow::action = [] { throw std::runtime_error("planned fault"); };
  CHECK_THROWS(Slow::apply(x).backward());
  x.sin().backward();
  CHECK(profiler.report().steps_seen == 1);
  CHECK(rows_of(profiler.report(), "Slow").empty());
  check_adds_up(profiler.report());
}

TEST_CASE("names stay text in the table and in the file") {
  const Tensor x = leaf({1});
  const tw::Profiler profiler;
  for (const std::string& name : {std::string("\x1b[2J\n\"\xff"), std::string(200, 'x') + "\u00e9"}) {
    const tw::Scope scope(name);
    x.sin().backward();
    const std::string text = profiler.report().text();
    CHECK(text.find_first_of("\x1b\xff") == std::string::npos);
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) CHECK(line.size() - std::ranges::count(line, '\xa9') <= 100);
    const nlohmann::json file = nlohmann::json::parse(profiler.report().json());
    CHECK(file["rows"][0]["scope"].get<std::string>().starts_with(name.substr(0, 6)));
  }
}

TEST_CASE("the profile file has the documented keys") {
  const ScratchFolder folder;
  const tw::Profiler profiler;
  tw::linear(leaf({1, 2}, {1, 2}), leaf({3, 4}, {1, 2})).backward();
  const tw::Report report = profiler.report();
  report.save(folder / "run.json");
  const nlohmann::json file = nlohmann::json::parse(contents_of(folder / "run.json"));
  CHECK(file["format"] == "tapewatch-profile");
  CHECK(file["version"] == 1);
  CHECK(file["device"] == "cpu");
  CHECK(file["steps"] == 1);
  CHECK(file["forward_ms"] == report.forward_ms);
  CHECK(file["backward_ms"] == report.backward_ms);
  CHECK(file["findings"].is_array());
  REQUIRE(file["rows"].size() == report.rows.size());
  for (const char* key :
       {"op", "part", "file", "line", "scope", "calls", "forward_ms", "backward_ms", "flops", "bytes"}) {
    CHECK(file["rows"][0].contains(key));
  }
  report.save(folder / "run.txt");
  CHECK(contents_of(folder / "run.txt") == report.text());
  CHECK(mentions(report.text(2), std::to_string(report.rows.size() - 2) + " other rows"));
  CHECK(FAILS("must end in .json or .txt", report.save(folder / "run.pdf")));
  CHECK(FAILS("cannot write", report.save(folder / "missing/run.json")));
}

TEST_CASE("an op that runs its forward again under create_graph keeps its order") {
  const Tensor x = tw::rand({1, 8, 3}).requires_grad_();
  const std::vector<std::function<Tensor()>> ops = {
      [&] {
        return x.expand({5, 8, 3}).var(2);
      },
      [&] { return tw::render_points(x, x, {.height = 8, .width = 8, .radius = 0.5}); }};
  for (const auto& op : ops) {
    for (const size_t orders : {1, 2}) {
      const tw::Profiler profiler;
      const Tensor gradient = tw::autograd::grad({op().square().sum()}, {x}, {}, true, true)[0];
      if (orders == 2) gradient.square().sum().backward();
      CHECK(profiler.report().order_backward_ms.size() == orders);
    }
  }
}
