// The timer, against kernels of known length. The bounds are far from both the right figure and the wrong one, and
// hold for medians, so a busy machine does not cross them.
#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>
#include <thread>

#include "tests/cuda/cuda_test.h"

using namespace testing;
using tw::autograd::AutogradContext;
using tw::autograd::variable_list;

namespace {

constexpr double kLong = 100;

// Launches on a stream that was fetched long before, so nothing tells the timer of these kernels.
struct Busy : tw::autograd::Function<Busy> {
  static inline tw::cuda::Stream stream = nullptr;
  static Tensor forward(AutogradContext* context, const Tensor& x, double forward_ms, double backward_ms) {
    context->saved_data["ms"] = backward_ms;
    spin(stream, forward_ms);
    return x.clone();
  }
  static variable_list backward(AutogradContext* context, variable_list gradients) {
    spin(stream, context->saved_data["ms"].toDouble());
    return {gradients[0], Tensor(), Tensor()};
  }
};

struct BusyAfterReading : tw::autograd::Function<BusyAfterReading> {
  static Tensor forward(AutogradContext* /*context*/, const Tensor& x) { return x.clone(); }
  static variable_list backward(AutogradContext* /*context*/, variable_list gradients) {
    gradients[0].sum().item();
    spin(Busy::stream, kLong);
    return gradients;
  }
};

struct SlowOnHost : tw::autograd::Function<SlowOnHost> {
  static Tensor forward(AutogradContext* /*context*/, const Tensor& x) { return x.clone(); }
  static variable_list backward(AutogradContext* /*context*/, variable_list gradients) {
    std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(kLong));
    return gradients;
  }
};

tw::Report profile(const std::function<Tensor()>& loss, int steps = 6) {
  Busy::stream = tw::cuda::stream();
  const tw::Profiler profiler;
  for (int step = 0; step < steps; ++step) loss().backward();
  tw::Report report = profiler.report();
  check_adds_up(report);
  return report;
}

Tensor device_leaf() { return tw::ones({8}, tw::device(kDevice).requires_grad(true)); }
bool is_about(double measured, double known) { return std::abs(measured / known - 1) < 0.05; }

}  // namespace

TEST_CASE("a row has its kernel's length, and forward work that is still queued is not charged to backward",
          "[timer]") {
  const Tensor x = device_leaf();
  const tw::Report report = profile([&] { return Busy::apply(x * 2, 2 * kLong, kLong).sum(); });
  INFO(report);
  const tw::Report::Row busy = row_of(report, "Busy");
  CHECK(is_about(busy.forward_ms, 2 * kLong));
  CHECK(is_about(busy.backward_ms, kLong));
  CHECK(is_about(report.backward_ms, kLong));
  CHECK(is_about(report.forward_ms, 2 * kLong));
  CHECK(row_of(report, "mul").backward_ms > 0);
  // No node has waited for the device.
  CHECK(report.host_backward_ms < kLong / 2);
  CHECK(report.wait_ms == 0);
  CHECK(report.finding("queued-forward")->stake_ms > 1.5 * kLong);

  using Event = tw::Report::Event;
  std::vector<Event> spans;
  std::ranges::copy_if(report.events, std::back_inserter(spans),
                       [&](const Event& event) { return event.on_device && report.rows[event.index].op == "Busy"; });
  REQUIRE(spans.size() == 2);
  CHECK((spans[0].kind == Event::Kind::Forward && spans[0].duration_ms >= 2 * kLong));
  CHECK(spans[1].start_ms >= spans[0].start_ms + spans[0].duration_ms);
  CHECK(mentions(report.chrome_trace(), "\"cuda:0 "));
}

TEST_CASE("kernels of 2 us, 2 ms and 100 ms are timed as CUPTI times them", "[timer]") {
  constexpr double kMaxOverhead = 0.01;  // of a launch and an event, on a busy stream
  const Tensor x = device_leaf();
  // A long kernel at the end of forward holds the stream until all of backward is queued.
  const auto time_of = [&](double length, int calls, double lead) {
    const tw::Report report = profile([&] {
      Tensor y = x;
      for (int call = 0; call < calls; ++call) y = Busy::apply(y, 0.0, length);
      const Tensor loss = y.sum();
      spin(Busy::stream, lead);
      return loss;
    });
    return row_of(report, "Busy").backward_ms / calls;
  };
  std::printf("An empty pair of events is %.1f us apart.\n", 1e3 * empty_event_pair_ms());
  for (const auto& [length, calls] : {std::pair(0.002, 30), std::pair(2.0, 3), std::pair(kLong, 1)}) {
    const std::optional<double> traced = traced_spin_ms(length);
    const double known = traced.value_or(length), timed = time_of(length, calls, kLong / 2);
    std::printf("A kernel of %.1f us by %s was timed as %.1f us, and on an idle stream as %.1f us.\n", 1e3 * known,
                traced ? "CUPTI" : "its own clock", 1e3 * timed, 1e3 * time_of(length, calls, 0));
    CHECK(timed > 0.95 * known);
    CHECK(timed < 1.05 * known + kMaxOverhead);
  }
}

TEST_CASE("the wait for a full launch queue is neither the host's work nor a sync", "[timer]") {
  constexpr int kNodes = 1200;
  const Tensor x = device_leaf();
  const tw::Report report = profile(
      [&] {
        Tensor y = x;
        for (int node = 0; node < kNodes; ++node) y = Busy::apply(y, 0.0, 0.4);
        return y.sum();
      },
      3);
  INFO(report);
  const tw::Report::Row busy = row_of(report, "Busy");
  CHECK(is_about(busy.backward_ms, 0.4 * kNodes));
  CHECK(busy.host_backward_ms < 0.3 * busy.backward_ms);
  CHECK(busy.wait_ms > 0.3 * busy.backward_ms);
  CHECK(report.finding("syncs") == nullptr);
}

TEST_CASE("a copy that waits is not charged for the wait", "[timer]") {
  const Tensor x = leaf({1, 2});
  const tw::Report report = profile([&] { return Busy::apply(x.cuda(), kLong, kLong).sum(); });
  INFO(report);
  const tw::Report::Row copy = row_of(report, "to");
  CHECK(copy.wait_ms > kLong);
  CHECK(copy.backward_ms > 0);
  CHECK(copy.backward_ms < kLong / 2);
  CHECK(copy.host_backward_ms < kLong / 2);
  CHECK(report.host_backward_ms < kLong / 2);
  CHECK(report.backward_ms < 1.5 * kLong);
  CHECK(mentions(report.text(), "most at timer_test.cpp:" + std::to_string(copy.line)));

  const nlohmann::json file = nlohmann::json::parse(report.json());
  CHECK(file["device"] == "cuda:0");
  CHECK(file["hardware"] == tw::cuda::device_name());
  CHECK(file["wait_ms"] == report.wait_ms);
  CHECK(file["rows"][0]["host_backward_ms"] == report.rows[0].host_backward_ms);
}

TEST_CASE("a function's own kernel is on its row after a wait too", "[timer]") {
  const Tensor x = device_leaf();
  CHECK(is_about(row_of(profile([&] { return BusyAfterReading::apply(x).sum(); }), "BusyAfterReading").backward_ms,
                 kLong));
}

TEST_CASE("while the host computes, the device is idle, and no kernel is charged", "[timer]") {
  const Tensor x = device_leaf();
  const tw::Report report = profile([&] { return SlowOnHost::apply((x * 2).cpu()).cuda().sum(); });
  INFO(report);
  CHECK(row_of(report, "idle").backward_ms >= 0.95 * kLong);
  CHECK(row_of(report, "SlowOnHost").host_backward_ms >= 0.95 * kLong);
  CHECK(row_of(report, "SlowOnHost").backward_ms == 0);
  CHECK(row_of(report, "mul").backward_ms < kLong / 2);
  CHECK(mentions(report.text(2), "SlowOnHost"));
}

TEST_CASE("the device's idling after waits is charged to the line that waited", "[timer]") {
  const Tensor x = device_leaf();
  const auto syncs_with = [&](int reads) {
    return profile([&] {
      for (int read = 0; read < reads; ++read) {
        x.sum().item();
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
      }
      return x.sum();
    });
  };
  const int line = __LINE__ - 6;
  const tw::Report report = syncs_with(10);
  INFO(report);
  const tw::Report::Finding* found = report.finding("syncs");
  REQUIRE(found != nullptr);
  CHECK(found->line == line);
  CHECK(found->stake_ms >= 45);
  CHECK(report.finding("queued-forward") == nullptr);
  CHECK(report.peak_bytes >= 32);
  CHECK(syncs_with(9).finding("syncs") == nullptr);
}

TEST_CASE("planning is set-up, in the first step alone", "[timer]") {
  const Tensor x = tw::ones({1, 24, 2, 3, 5}, kDevice),
               w = tw::ones({24, 24, 1, 1, 3}, x.options().requires_grad(true));
  const tw::Profiler profiler;
  tw::conv3d(x, w).sum().backward();
  const tw::Report first = profiler.report();
  INFO(first);
  CHECK(std::ranges::any_of(rows_of(first, "setup"), [&](const tw::Report::Row& setup) {
    return setup.line == row_of(first, "conv3d", "weight").line && setup.host_forward_ms > 0 && setup.backward_ms > 0;
  }));
  check_adds_up(first);

  tw::conv3d(x, w).sum().backward();
  tw::conv3d(x, w).sum().backward();
  const tw::Report later = profiler.report();
  CHECK(later.first_setup_ms > 0);
  for (const tw::Report::Row& setup : rows_of(later, "setup")) CHECK(setup.step_backward_ms.back() == 0);
}

TEST_CASE("a step may have more nodes than the timer keeps events", "[timer]") {
  const Tensor x = device_leaf();
  Busy::stream = tw::cuda::stream();
  const tw::Profiler profiler;
  Tensor y = Busy::apply(x, kLong, 0.0);
  for (int node = 0; node < 4500; ++node) y = -y;
  y.sum().backward();
  const tw::Report report = profiler.report();
  CHECK(row_of(report, "neg").nodes == 4500);
  CHECK(row_of(report, "Busy").forward_ms >= kLong);
  check_adds_up(report);
}

TEST_CASE("a backward pass on the CPU is reported as one, whatever ran before", "[timer]") {
  const Tensor x = leaf({1, 2});
  const tw::Report report = profile([&] { return (x * tw::ones({2}, kDevice).cpu()).sum(); });
  CHECK(report.device == "cpu");
  CHECK(report.backward_ms == report.host_backward_ms);
  CHECK(rows_of(report, "idle").empty());
}

namespace {

struct Ranges {
  std::vector<std::string> names;
  int depth = 0;
};
thread_local Ranges* seen_ranges = nullptr;

int on_push(const char* name) {
  if (seen_ranges == nullptr) return 0;
  seen_ranges->names.emplace_back(name);
  return seen_ranges->depth++;
}
int on_pop() { return seen_ranges != nullptr ? --seen_ranges->depth : 0; }

// This is how a tool such as Nsight attaches.
int attach_to_nvtx(NvtxGetExportTableFunc_t table_of) {
  NvtxFunctionTable functions = nullptr;
  unsigned count = 0;
  static_cast<const NvtxExportTableCallbacks*>(table_of(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count);
  *functions[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(on_push);
  *functions[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(on_pop);
  return 1;
}
[[maybe_unused]] const bool kAttached = (InitializeInjectionNvtx2_fnptr = attach_to_nvtx) != nullptr;

}  // namespace

TEST_CASE("each row's launches are in an NVTX range of its name", "[timer]") {
  const Tensor x = device_leaf().view({2, 4});
  Ranges ranges;
  seen_ranges = &ranges;
  const tw::Profiler profiler;
  const tw::Scope scope("layer");
  const tw::CallSite line = tw::CallSite::here();
  tw::linear(x, x, {}, line).sum().backward();
  seen_ranges = nullptr;
  const std::string place = std::string(line.file()) + ":" + std::to_string(line.line()) + " layer";
  for (const char* name : {"linear forward ", "linear input backward ", "linear weight backward "})
    CHECK(std::ranges::count(ranges.names, name + place) > 0);
  CHECK(ranges.depth == 0);
}
