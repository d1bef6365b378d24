// Fault injection: each allocation of a step fails in turn, and each call of the user's code throws in turn. Afterwards
// no grad() has changed, nothing has leaked, and the next step is right. Allocations from the small-object pool are
// covered only under AddressSanitizer, where the pool calls malloc and the leak check sees the whole heap.
#include <optional>

#include "core/memory/host_cache.h"
#include "tests/faults/failing_allocator.h"
#include "tests/faults/models.h"
#include "tests/support/catch.h"
#include "tests/support/targets.h"
#ifdef TAPEWATCH_TEST_EMULATOR
#include "tests/emulator/controls.h"
#endif

using namespace faults;
using namespace testing;

namespace {

constexpr int64_t kAllLater = int64_t{1} << 40;

struct Fault {
  std::function<void(int64_t)> arm;  // schedules the fault for the nth allocation or call
  std::function<bool()> disarm;      // returns whether the fault occurred
  std::function<void()> visit = [] {};
};

struct Interruption {};

class Trainer {
 public:
  Trainer(const Model& model, tw::Device device) : model_(model), device_(device) {
    for (const Index& shape : model.shapes)
      leaves_.push_back((tw::rand(shape) * 0.2 - 0.1).to(device).requires_grad_());
  }

  // Injects the fault at positions 0, 1, 2, ... until a step ends before reaching it. Returns the number of faults.
  int64_t survive(const Fault& fault, bool is_profiled) {
    const Tensors before = reset(), expected = step_from_reset();
    const int64_t held = bytes_in_use();
    for (int64_t position = 0;; ++position) {
      INFO(model_.name << " on " << device_ << (is_profiled ? ", profiled" : "") << ", position " << position);
      std::optional<tw::Profiler> profiler;
      if (is_profiled) profiler.emplace();
      reset();
      if (device_.is_cpu()) tw::cpu::empty_cache();
      fault.arm(position);
      const bool has_thrown = step_throws(fault.visit), has_struck = fault.disarm();
      REQUIRE((has_struck || !has_thrown));
      REQUIRE(has_gradients(has_thrown ? before : expected));
      REQUIRE(tw::GradMode::is_enabled());
      step_from_reset();
      REQUIRE(has_gradients(expected));
      if (is_profiled) REQUIRE(is_sound(profiler->report()));
      profiler.reset();
      REQUIRE(bytes_in_use() == held);
      if (!has_struck) return position;
    }
  }

 private:
  // Resets the gradients and returns copies. Every second leaf gets a grad(), so that accumulation is covered too.
  Tensors reset() {
    for (size_t i = 0; i < leaves_.size(); ++i)
      leaves_[i].mutable_grad() = i % 2 == 0 ? tw::ones_like(leaves_[i]) : Tensor();
    return gradients();
  }

  Tensors step_from_reset() {
    reset();
    const std::function<void()> nothing = [] {};
    model_.loss(leaves_, nothing).backward();
    return gradients();
  }

  bool step_throws(const std::function<void()>& visit) {
    try {
      model_.loss(leaves_, visit).backward();
      return false;
    } catch (const tw::Error& error) {
      return std::string_view(error.what()).find("memory") != std::string_view::npos || (throw, false);
    } catch (const std::bad_alloc&) {
      return true;
    } catch (const Interruption&) {
      return true;
    }
  }

  Tensors gradients() const {
    Tensors copies;
    for (const Tensor& leaf : leaves_)
      copies.push_back(leaf.grad().defined() ? leaf.grad().to(tw::kCPU, false, true) : Tensor());
    return copies;
  }

  bool has_gradients(const Tensors& expected) const {
    const auto is_equal = [](const Tensor& a, const Tensor& b) {
      return a.defined() == b.defined() && (!a.defined() || a.equal(b));
    };
    return std::ranges::equal(gradients(), expected, is_equal);
  }

  static bool is_sound(const tw::Report& report) {
    return report.backward_ms > 0 && report.backward_ms < 60'000 && !report.text().empty();
  }

  int64_t bytes_in_use() const {
    return static_cast<int64_t>(tw::detail::host_cache::statistics().in_use) +
           (device_.is_cuda() ? tw::cuda::memory_stats().allocated : 0);
  }

  const Model& model_;
  tw::Device device_;
  Tensors leaves_;
};

Fault on_host(int64_t failing) {
  return {[=](int64_t position) { fail_allocations(position, failing); }, [] { return stop_failing() > 0; }};
}

}  // namespace

TEST_CASE("a step survives the failure of any allocation on the host") {
  int64_t struck = 0;
  for (const Model& model : models()) {
    Trainer trainer(model, tw::kCPU);
    for (const int64_t failing : {int64_t{1}, kAllLater}) {
      for (const bool is_profiled : {false, true}) struck += trainer.survive(on_host(failing), is_profiled);
    }
  }
  WARN(struck << " faults");
  CHECK(struck > 100);
}

TEST_CASE("a step survives an exception from any call of the user's code") {
  int64_t calls_left = -1;
  const Fault fault{[&](int64_t position) { calls_left = position; }, [&] { return std::exchange(calls_left, -1) < 0; },
                    [&] { calls_left-- == 0 ? throw Interruption() : void(); }};
  const Model& model = *std::ranges::find(models(), std::string_view("user's code"), &Model::name);
  for (const tw::Device device : {tw::Device(tw::kCPU), best_device()}) {
    for (const bool is_profiled : {false, true}) CHECK(Trainer(model, device).survive(fault, is_profiled) == 10);
  }
}

#ifdef TAPEWATCH_TEST_EMULATOR
TEST_CASE("a step on a device survives the failure of any allocation, there or on the host") {
  const Fault on_device{emulator::refuse_allocations_after, [] { return emulator::stop_refusing_allocations() > 0; }};
  int64_t struck = 0;
  for (const Model& model : models()) {
    if (model.name == std::string_view("threaded")) continue;
    const int64_t on_this_model = Trainer(model, tw::kCUDA).survive(on_device, false);
    CHECK(on_this_model > 5);
    struck += on_this_model;
  }
  // One short model is enough here, since the aim is to fail the timer's host allocations.
  struck += Trainer(models()[0], tw::kCUDA).survive(on_host(kAllLater), true);
  WARN(struck << " faults");
}
#endif
