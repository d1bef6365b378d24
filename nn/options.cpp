// The optimizers' options: their names in checkpoints, and their checks.
#include "nn/options.h"

#include <cmath>

#include "core/frame.h"
#include "core/kernels/arithmetic.h"

namespace tapewatch {
namespace detail {

void check_option(const char* name, double value, bool may_be_negative) {
  if (!std::isfinite(value) || (value < 0 && !may_be_negative))
    fail("{} must be finite{}, got {}", name, may_be_negative ? "" : " and not negative", value);
}

double value_of(const OptionEntry& entry) {
  return std::visit([](const auto* value) { return static_cast<double>(*value); }, entry.value);
}

void assign(const OptionEntry& entry, double value) {
  check_option(entry.name, value, entry.may_be_negative);
  std::visit([&]<class T>(T* target) { *target = convert<T>(value); }, entry.value);
  if (entry.is_set != nullptr) *entry.is_set = true;
}

void check_options(optim::OptimizerOptions& options) {
  options.check();
  check_option("lr", options.get_lr());
  for (const OptionEntry& entry : options.list()) check_option(entry.name, value_of(entry), entry.may_be_negative);
}

void inherit_options(optim::OptimizerOptions& options, optim::OptimizerOptions& defaults) {
  const std::vector<OptionEntry> own = options.list();
  std::vector<size_t> unset;  // found first, since the two betas share a flag
  for (size_t i = 0; i < own.size(); ++i) {
    if (own[i].is_set != nullptr && !*own[i].is_set) unset.push_back(i);
  }
  for (const size_t i : unset) assign(own[i], value_of(defaults.list().at(i)));
}

}  // namespace detail

namespace optim {

using detail::fail;

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TW_ENTRY(name) \
  Entry { #name, &name##_, &has_##name##_ }
#define TW_ADAM_OPTIONS(Options)                                                           \
  std::vector<OptimizerOptions::Entry> Options::list() {                                   \
    auto& [beta1, beta2] = betas_;                                                         \
    return {TW_ENTRY(lr),  {"beta1", &beta1, &has_betas_}, {"beta2", &beta2, &has_betas_}, \
            TW_ENTRY(eps), TW_ENTRY(weight_decay),         TW_ENTRY(amsgrad)};             \
  }                                                                                        \
  void Options::check() const {                                                            \
    const auto [beta1, beta2] = betas_;                                                    \
    if (!(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1))                             \
      fail("betas must be in [0, 1), got {} and {}", beta1, beta2);                        \
  }

TW_ADAM_OPTIONS(AdamOptions)
TW_ADAM_OPTIONS(AdamWOptions)

std::vector<OptimizerOptions::Entry> SGDOptions::list() {
  return {TW_ENTRY(lr), TW_ENTRY(momentum), TW_ENTRY(dampening), TW_ENTRY(weight_decay), TW_ENTRY(nesterov)};
}

void SGDOptions::check() const {
  if (nesterov_ && (momentum_ == 0 || dampening_ != 0))
    fail("nesterov needs a momentum and no dampening, got {} and {}", momentum_, dampening_);
}

std::vector<OptimizerOptions::Entry> RMSpropOptions::list() {
  return {TW_ENTRY(lr), TW_ENTRY(alpha), TW_ENTRY(eps), TW_ENTRY(weight_decay), TW_ENTRY(momentum), TW_ENTRY(centered)};
}

void RMSpropOptions::check() const {
  if (alpha_ > 1) fail("alpha must be at most 1, got {}", alpha_);
}

std::vector<OptimizerOptions::Entry> AdagradOptions::list() {
  return {TW_ENTRY(lr), TW_ENTRY(lr_decay), TW_ENTRY(weight_decay), TW_ENTRY(initial_accumulator_value), TW_ENTRY(eps)};
}

std::vector<OptimizerOptions::Entry> LBFGSOptions::list() {
  return {TW_ENTRY(lr),
          TW_ENTRY(max_iter),
          TW_ENTRY(max_eval),
          TW_ENTRY(tolerance_grad),
          TW_ENTRY(tolerance_change),
          TW_ENTRY(history_size),
          TW_ENTRY(strong_wolfe)};
}

void LBFGSOptions::check() const {
  if (history_size_ < 1) fail("history_size must be positive, got {}", history_size_);
}

LBFGSOptions& LBFGSOptions::line_search_fn(const std::optional<std::string>& name, CallSite site) {
  const detail::Frame frame("line_search_fn", site);
  if (name && name != "strong_wolfe")
    fail(R"(the only line search is "strong_wolfe", got "{}")", detail::printable(*name));
  return strong_wolfe(name.has_value());
}

}  // namespace optim
}  // namespace tapewatch
