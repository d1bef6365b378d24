// Learning-rate schedules, and their state in checkpoints.
#include "tapewatch/lr_scheduler.h"

#include <cmath>
#include <numbers>

#include "core/backend/raw.h"
#include "nn/state_loader.h"

namespace tapewatch::optim {

using namespace detail;

std::vector<double> Schedule::get_current_lrs() const {
  std::vector<double> rates;
  for (const OptimizerParamGroup& group : optimizer_.param_groups()) rates.push_back(group.options().get_lr());
  return rates;
}

void Schedule::set_lrs(const std::vector<double>& rates) {
  std::vector<OptimizerParamGroup>& groups = optimizer_.param_groups();
  if (rates.size() != groups.size()) fail("the schedule gave {} rates for {} groups", rates.size(), groups.size());
  for (const double rate : rates) {
    if (!(rate >= 0) || !std::isfinite(rate))
      fail("the schedule gave the learning rate {} in step {}", rate, step_count_);
  }
  for (size_t i = 0; i < rates.size(); ++i) groups[i].options().set_lr(rates[i]);
}

StateDict Schedule::state_dict() const {
  StateDict state = {{"step", raw::full(host_backend(), kInt64, {}, step_count_)}};
  for (const auto& [name, value] : numbers_) state["numbers." + name] = raw::full(host_backend(), kFloat64, {}, value);
  return state;
}

void Schedule::prepare_loading(StateLoader& loader) {
  const int64_t steps = loader.take_scalar("step", kInt64).value_or(0).toLong();
  if (steps < 0 || steps >= INT64_MAX - 1) loader.add_mismatch("step", "is out of range");
  std::map<std::string, double> numbers = numbers_;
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
  set_lrs(get_lrs());
  ++step_count_;
}

StepLR::StepLR(Optimizer& optimizer, int64_t step_size, double gamma, CallSite site)
    : LRScheduler(optimizer), step_size_(step_size), gamma_(gamma) {
  const Frame frame("StepLR", site);
  if (step_size < 1 || !(gamma >= 0))
    fail("needs a positive step_size and gamma >= 0, got {} and {}", step_size, gamma);
}

std::vector<double> StepLR::get_lrs() {
  std::vector<double> rates = get_current_lrs();
  for (double& rate : rates) rate *= step_count_ > 0 && step_count_ % step_size_ == 0 ? gamma_ : 1;
  return rates;
}

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(int64_t)> factor, double floor, CallSite site)
    : LRScheduler(optimizer), factor_(std::move(factor)), floor_(floor) {
  const Frame frame("LambdaLR", site);
  if (!factor_) fail("the function is empty");
  set_lrs(rates_after(0));
}

// A group that was added later starts from the rate that it has when it is first seen.
std::vector<double> LambdaLR::rates_after(int64_t steps) {
  std::vector<double> rates = get_current_lrs();
  const double factor = factor_(steps);
  for (size_t i = 0; i < rates.size(); ++i)
    rates[i] =
        floor_ + factor * (numbers_.try_emplace("initial_lr." + std::to_string(i), rates[i]).first->second - floor_);
  return rates;
}

ExponentialLR::ExponentialLR(Optimizer& optimizer, double gamma, CallSite site)
    : LambdaLR(
          optimizer, [gamma](int64_t steps) { return std::pow(gamma, steps); }, site) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, int64_t steps, double eta_min, CallSite site)
    : LambdaLR(
          optimizer,
          [steps, site](int64_t done) {
            const Frame frame("CosineAnnealingLR", site);
            if (steps < 1) fail("the number of steps must be positive, got {}", steps);
            return (1 + std::cos(std::numbers::pi * static_cast<double>(done) / static_cast<double>(steps))) / 2;
          },
          eta_min, site) {}

ReduceLROnPlateauScheduler::ReduceLROnPlateauScheduler(Optimizer& optimizer, SchedulerMode mode, double factor,
                                                       int64_t patience, double threshold, ThresholdMode threshold_mode,
                                                       int64_t cooldown, std::vector<float> min_lr, CallSite site)
    : Schedule(optimizer),
      sign_(mode == min ? 1 : -1),
      factor_(factor),
      threshold_(threshold),
      patience_(patience),
      cooldown_(cooldown),
      is_relative_(threshold_mode == rel),
      min_lr_(std::move(min_lr)) {
  const Frame frame("ReduceLROnPlateauScheduler", site);
  if (!(factor >= 0 && factor < 1)) fail("the factor must be in [0, 1), got {}", factor);
  if (min_lr_.size() > 1 && min_lr_.size() != optimizer.param_groups().size())
    fail("there are {} values of min_lr for {} groups", min_lr_.size(), optimizer.param_groups().size());
  numbers_ = {{"best", HUGE_VAL}, {"bad_steps", 0}, {"cooldown", 0}};
}

void ReduceLROnPlateauScheduler::step(double metric, CallSite site) {
  const Frame frame("step", site);
  double &best = numbers_["best"], &bad_steps = numbers_["bad_steps"], &cooldown = numbers_["cooldown"];
  const bool is_better =
      sign_ * metric < best - threshold_ * (is_relative_ && std::isfinite(best) ? std::abs(best) : 1);
  if (is_better) best = sign_ * metric;
  bad_steps = is_better || cooldown > 0 ? 0 : bad_steps + 1;
  cooldown = std::max(cooldown - 1, 0.0);
  ++step_count_;
  if (bad_steps <= static_cast<double>(patience_)) return;
  std::vector<double> rates = get_current_lrs();
  for (size_t i = 0; i < rates.size(); ++i) {
    const double least = min_lr_.empty() ? 0 : min_lr_[std::min(i, min_lr_.size() - 1)];
    rates[i] = std::min(rates[i], std::max(rates[i] * factor_, least));
  }
  set_lrs(rates);
  cooldown = static_cast<double>(cooldown_);
  bad_steps = 0;
}

}  // namespace tapewatch::optim
