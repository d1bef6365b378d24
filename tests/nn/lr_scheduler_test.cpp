// Learning-rate schedules.
#include <cmath>

#include "tests/support/catch.h"
#include "tests/support/checks.h"

using namespace testing;
namespace optim = tw::optim;

namespace {

// The second group has twice the rate of the first.
optim::SGD two_groups() {
  return {{optim::OptimizerParamGroup({leaf({1})}), optim::OptimizerParamGroup({leaf({1})}, optim::SGDOptions(2))}, 1};
}

// The first group's rate at the start, and after each step.
Tensor rates_of(optim::LRScheduler&& schedule, int steps) {
  Values rates = {schedule.get_current_lrs()[0]};
  while (steps-- > 0) {
    schedule.step();
    rates.push_back(schedule.get_current_lrs()[0]);
  }
  return leaf(rates);
}

struct Countdown : optim::LRScheduler {
  explicit Countdown(optim::Optimizer& optimizer) : LRScheduler(optimizer) {}
  std::vector<double> get_lrs() override { return {1 - static_cast<double>(step_count_), 1}; }
};

}  // namespace

TEST_CASE("schedules set the rate of every group") {
  optim::SGD sgd = two_groups();
  SECTION("StepLR") {
    CHECK(holds(rates_of(optim::StepLR(sgd, 2, 0.5), 5), {1, 1, 1, 0.5, 0.5, 0.25}));
    CHECK(sgd.param_groups()[1].options().get_lr() == 0.5);
  }
  SECTION("ExponentialLR") { CHECK(holds(rates_of(optim::ExponentialLR(sgd, 0.5), 2), {1, 0.5, 0.25})); }
  SECTION("CosineAnnealingLR") {
    CHECK(holds(rates_of(optim::CosineAnnealingLR(sgd, 3, 0.2), 4), {1, 0.8, 0.4, 0.2, 0.4}, 1e-15));
    CHECK(std::abs(sgd.param_groups()[1].options().get_lr() - 0.65) < 1e-15);
  }
  SECTION("LambdaLR, with a warm-up from 0") {
    CHECK(
        holds(rates_of(optim::LambdaLR(sgd, [](int64_t n) { return std::min<double>(n, 2) / 2; }), 3), {0, 0.5, 1, 1}));
    CHECK(sgd.param_groups()[1].options().get_lr() == 2);
  }
}

TEST_CASE("a schedule that follows a warm-up starts from the full rate, and a decay keeps other changes") {
  optim::SGD sgd = two_groups();
  optim::LambdaLR warm_up(sgd, [](int64_t n) { return static_cast<double>(n); });
  optim::CosineAnnealingLR cosine(sgd, 2);
  optim::ExponentialLR decay(sgd, 0.25);
  optim::LambdaLR linear(sgd, [](int64_t n) { return 1 - static_cast<double>(n) / 4; });
  const auto after_step_of = [](optim::LRScheduler& schedule) {
    return schedule.step(), schedule.get_current_lrs()[0];
  };
  CHECK(Values{after_step_of(warm_up), after_step_of(cosine), after_step_of(decay), after_step_of(linear)} ==
        Values{1, 0.5, 0.125, 0.75});
  sgd.set_lr(8);
  CHECK(after_step_of(decay) == 2);
  CHECK(optim::LambdaLR(sgd, [](int64_t) { return 1.0; }).get_current_lrs()[0] == 2);
}

TEST_CASE("a schedule loads the settings of its own kind, and refuses another") {
  optim::SGD sgd = two_groups();
  optim::ExponentialLR decay(sgd, 0.5);
  CHECK(FAILS(R"(Missing: "kind.ExponentialLR")", decay.load_state_dict(optim::StepLR(sgd, 1).state_dict())));
  decay.load_state_dict(optim::ExponentialLR(sgd, 0.25).state_dict());
  decay.step();
  CHECK(decay.get_current_lrs() == Values{0.25, 0.5});
}

TEST_CASE("a plateau lowers the rates after the patience, down to their bounds") {
  using Plateau = optim::ReduceLROnPlateauScheduler;
  optim::SGD sgd = two_groups();
  const double sign = GENERATE(1, -1);
  Plateau schedule(sgd, sign > 0 ? Plateau::min : Plateau::max, 0.5, 1, 0.1, Plateau::rel, 1, {0, 1});
  Values rates;
  for (const double metric : {10.0, 9.5, 8.0, 7.9, double{NAN}, 8.0, 8.0, 8.0}) {
    schedule.step(sign * metric);
    rates.push_back(schedule.get_current_lrs()[0]);
  }
  CHECK(rates == Values{1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25});
  CHECK(schedule.get_current_lrs()[1] == 1);
}

TEST_CASE("schedules refuse rates and settings that make no sense") {
  optim::SGD sgd = two_groups();
  CHECK(FAILS("StepLR: step_size must be positive", optim::StepLR(sgd, 0)));
  CHECK(FAILS("CosineAnnealingLR: needs a positive number of steps", optim::CosineAnnealingLR(sgd, 0)));
  CHECK(FAILS("the factor must be in [0, 1)", optim::ReduceLROnPlateauScheduler(sgd, {}, 2)));
  Countdown countdown(sgd);
  countdown.step();
  countdown.step();
  CHECK(FAILS("the schedule gave the learning rate -1 in step 3", countdown.step()));
  CHECK(countdown.get_current_lrs() == Values{0, 1});
}
