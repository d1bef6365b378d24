// Learning-rate schedules, and their state in checkpoints.
#include "tapewatch/lr_scheduler.h"

#include <cmath>
#include <numbers>

#include "core/backend/recorder.h"
#include "core/override.h"
#include "nn/options.h"
#include "nn/state_loader.h"

namespace tapewatch::optim {

using namespace detail;

namespace {

std::vector<double> times_factor(std::vector<double> rates, double factor) {
  for (double& rate : rates) rate *= factor;
  return rates;
}

std::string number_of_group(const char* name, size_t group) { return name + ("." + std::to_string(group)); }

}  // namespace

std::vector<double> Schedule::get_current_lrs() const {
  note_unrepeatable(kOptionsInStep);
  std::vector<double> rates;
  for (const OptimizerParamGroup& group : optimizer_.param_groups()) rates.push_back(group.options().get_lr());
  return rates;
}

void Schedule::set_lrs(const std::vector<double>& rates) {
  note_unrepeatable(kOptionsInStep);
  std::vector<OptimizerParamGroup>& groups = optimizer_.param_groups();
  if (rates.size() != groups.size()) fail("the schedule gave {} rates for {} groups", rates.size(), groups.size());
  for (const double rate : rates) {
    if (!(rate >= 0) || !std::isfinite(rate))
      fail("the schedule gave the learning rate {} in step {}", rate, step_count_ + 1);
  }
  for (size_t i = 0; i < rates.size(); ++i) groups[i].options().set_lr(rates[i]);
}

StateDict Schedule::state_dict() const {
  StateDict state = {{"kind." + name_, scalar_as_tensor(true)}, {"step", scalar_as_tensor(step_count_)}};
  for (const auto& [name, value] : numbers_) state["numbers." + name] = scalar_as_tensor(value);
  return state;
}

void Schedule::prepare_loading(StateLoader& loader) {
  loader.take_scalar("kind." + name_, kBool);
  const int64_t steps = loader.take_scalar("step", kInt64).value_or(0).toLong();
  if (steps < 0 || steps >= INT64_MAX - 1) loader.add_mismatch("step", "is out of range");
  Numbers numbers = initial_numbers_;
  for (const auto& [name, tensor] : loader.starting_with("numbers.")) numbers.try_emplace(name);
  for (auto& [name, value] : numbers) value = loader.take_scalar("numbers." + name, kFloat64).value_or(0).toDouble();
  loader.on_commit([this, steps, numbers] { step_count_ = steps, numbers_ = numbers; });
}

void Schedule::load_state_dict(const StateDict& state, CallSite site) {
  const Frame frame("load_state_dict", site);
  StateLoader loader(state);
  loader.add(*this);
  loader.commit("the state does not fit the schedule");
}

void LRScheduler::step(CallSite site) {
  const Frame frame("step", site);
  if (is_recorded())
    thread_state.recorder->on_host_work(
        {[lifetime = lifetime_.watch()] { return !lifetime.expired(); }, [this] { step(); }, HostWork::Rates::Changed});
  const Override<Recorder*> unseen(thread_state.recorder, nullptr);
  set_lrs(get_lrs());
  ++step_count_;
}

StepLR::StepLR(Optimizer& optimizer, int64_t step_size, double gamma, CallSite site)
    : LRScheduler(optimizer, "StepLR", {{"step_size", step_size}, {"gamma", gamma}}) {
  const Frame frame("StepLR", site);
  if (step_size < 1) fail("step_size must be positive, got {}", step_size);
  check_option("gamma", gamma);
}

std::vector<double> StepLR::get_lrs() {
  const bool is_due = step_count_ > 0 && std::fmod(step_count_, numbers_["step_size"]) == 0;
  return times_factor(get_current_lrs(), is_due ? numbers_["gamma"] : 1);
}

ExponentialLR::ExponentialLR(Optimizer& optimizer, double gamma, CallSite site)
    : LRScheduler(optimizer, "ExponentialLR", {{"gamma", gamma}}) {
  const Frame frame("ExponentialLR", site);
  check_option("gamma", gamma);
}

std::vector<double> ExponentialLR::get_lrs() { return times_factor(get_current_lrs(), numbers_["gamma"]); }

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, int64_t steps, double eta_min, CallSite site)
    : LRScheduler(optimizer, "CosineAnnealingLR", {{"steps", steps}, {"eta_min", eta_min}}) {
  const Frame frame("CosineAnnealingLR", site);
  if (steps < 1 || !(eta_min >= 0))
    fail("needs a positive number of steps and eta_min >= 0, got {} and {}", steps, eta_min);
}

// At the bottom the rates do not tell how high the cosine is, so the last height is kept.
std::vector<double> CosineAnnealingLR::get_lrs() {
  const auto share_after = [&](int64_t done) {
    return (1 + std::cos(std::numbers::pi * static_cast<double>(done) / numbers_["steps"])) / 2;
  };
  const double least = numbers_["eta_min"], share = share_after(step_count_);
  std::vector<double> rates = get_current_lrs();
  for (size_t i = 0; i < rates.size(); ++i) {
    double& height = numbers_[number_of_group("height", i)];
    if (share > 0) height = (rates[i] - least) / share;
    rates[i] = std::max(least + height * share_after(step_count_ + 1), 0.0);
  }
  return rates;
}

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(int64_t)> factor, CallSite site)
    : LRScheduler(optimizer, "LambdaLR"), factor_(std::move(factor)) {
  const Frame frame("LambdaLR", site);
  if (!factor_) fail("the function is empty");
  set_lrs(rates_after(0));
}

// A group that was added later starts from the rate that it has when it is first seen.
std::vector<double> LambdaLR::rates_after(int64_t steps) {
  std::vector<double> rates = get_current_lrs();
  const double factor = factor_(steps);
  for (size_t i = 0; i < rates.size(); ++i) {
    auto& [initial, scaled] = optimizer_.param_groups()[i].lambda_lr_;
    initial =
        numbers_.try_emplace(number_of_group("initial_lr", i), rates[i] == scaled ? initial : rates[i]).first->second;
    rates[i] = scaled = factor * initial;
  }
  return rates;
}

ReduceLROnPlateauScheduler::ReduceLROnPlateauScheduler(Optimizer& optimizer, SchedulerMode mode, double factor,
                                                       int64_t patience, double threshold, ThresholdMode threshold_mode,
                                                       int64_t cooldown, const std::vector<float>& min_lr, double eps,
                                                       bool /*verbose*/, CallSite site)
    : Schedule(optimizer, "ReduceLROnPlateauScheduler",
               {{"sign", mode == min ? 1 : -1},
                {"factor", factor},
                {"patience", patience},
                {"threshold", threshold},
                {"is_relative", threshold_mode == rel},
                {"cooldown", cooldown},
                {"eps", eps},
                {"min_lr", min_lr.size() == 1 ? min_lr[0] : 0},
                {"best", HUGE_VAL},
                {"bad_steps", 0},
                {"waiting", 0}}) {
  const Frame frame("ReduceLROnPlateauScheduler", site);
  if (!(factor >= 0 && factor < 1)) fail("the factor must be in [0, 1), got {}", factor);
  if (min_lr.size() > 1 && min_lr.size() != optimizer.param_groups().size())
    fail("there are {} values of min_lr for {} groups", min_lr.size(), optimizer.param_groups().size());
  for (size_t i = 0; i < min_lr.size(); ++i) numbers_[number_of_group("min_lr", i)] = min_lr[i];
}

void ReduceLROnPlateauScheduler::step(double metric, CallSite site) {
  const Frame frame("step", site);
  note_unrepeatable("this schedule needs the metric of each step. Step it between the calls");
  double &best = numbers_["best"], &bad_steps = numbers_["bad_steps"], &waiting = numbers_["waiting"];
  const double value = numbers_["sign"] * metric,
               unit = numbers_["is_relative"] != 0 && std::isfinite(best) ? std::abs(best) : 1;
  const bool is_better = value < best - numbers_["threshold"] * unit;
  if (is_better) best = value;
  bad_steps = is_better || waiting > 0 ? 0 : bad_steps + 1;
  waiting = std::max(waiting - 1, 0.0);
  if (bad_steps > numbers_["patience"]) {
    std::vector<double> rates = get_current_lrs();
    for (size_t i = 0; i < rates.size(); ++i) {
      const double least = numbers_.try_emplace(number_of_group("min_lr", i), numbers_["min_lr"]).first->second,
                   lowered = std::max(rates[i] * numbers_["factor"], least);
      if (rates[i] - lowered > numbers_["eps"]) rates[i] = lowered;
    }
    set_lrs(rates);
    waiting = numbers_["cooldown"];
    bad_steps = 0;
  }
  ++step_count_;
}

}  // namespace tapewatch::optim
