// Converts and checks optimizers' options, and derives the constants of a step from them.
#include "nn/settings.h"

#include "core/frame.h"

namespace tapewatch::detail {
namespace {

using Settings = OptimizerSettings;

// The option `name` from `own` if it is set there, and otherwise from `other`.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TW_CHOSEN(name) (own.has_##name() ? own : other).name()

// Returns `defaults` if it has the type Options, and else `otherwise`.
template <class Options>
const Options& if_alike(const optim::OptimizerOptions& defaults, const Options& otherwise) {
  const auto* alike = dynamic_cast<const Options*>(&defaults);
  return *(alike != nullptr ? alike : &otherwise);
}

template <class Options>
Settings of_adam(Settings::Kind kind, const Options& own, const optim::OptimizerOptions& defaults) {
  const Options& other = if_alike(defaults, own);
  const auto [beta1, beta2] = TW_CHOSEN(betas);
  return {kind,  TW_CHOSEN(lr),  TW_CHOSEN(weight_decay),       0, 0, 0, beta1,
          beta2, TW_CHOSEN(eps), TW_CHOSEN(amsgrad) ? 1.0 : 0.0};
}

Settings of_sgd(const optim::SGDOptions& own, const optim::OptimizerOptions& defaults) {
  const optim::SGDOptions& other = if_alike(defaults, own);
  return {Settings::Kind::Sgd, TW_CHOSEN(lr),        TW_CHOSEN(weight_decay),
          TW_CHOSEN(momentum), TW_CHOSEN(dampening), TW_CHOSEN(nesterov) ? 1.0 : 0.0};
}

#undef TW_CHOSEN

template <class Options>
void assign_to_adam(const Settings& s, Options& options) {
  options.lr(s.lr).betas({s.beta1, s.beta2}).eps(s.eps).weight_decay(s.weight_decay).amsgrad(s.amsgrad != 0);
}

}  // namespace

Settings Settings::of(const optim::OptimizerOptions& options, const optim::OptimizerOptions& defaults) {
  if (const auto* adam = dynamic_cast<const optim::AdamOptions*>(&options)) return of_adam(Kind::Adam, *adam, defaults);
  if (const auto* adamw = dynamic_cast<const optim::AdamWOptions*>(&options))
    return of_adam(Kind::AdamW, *adamw, defaults);
  const auto* sgd = dynamic_cast<const optim::SGDOptions*>(&options);
  if (sgd == nullptr) fail("the options are none of SGDOptions, AdamOptions and AdamWOptions");
  return of_sgd(*sgd, defaults);
}

void Settings::assign_to(optim::OptimizerOptions& options) const {
  if (kind == Kind::Adam) return assign_to_adam(*this, static_cast<optim::AdamOptions&>(options));
  if (kind == Kind::AdamW) return assign_to_adam(*this, static_cast<optim::AdamWOptions&>(options));
  static_cast<optim::SGDOptions&>(options)
      .lr(lr)
      .momentum(momentum)
      .dampening(dampening)
      .weight_decay(weight_decay)
      .nesterov(nesterov != 0);
}

void Settings::check() const {
  if (!(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1))
    fail("betas must be in [0, 1), got {} and {}", beta1, beta2);
  for (const auto& [name, member] : members()) {
    const double value = this->*member;
    if (!(value >= 0) || !std::isfinite(value)) fail("{} must be finite and not negative, got {}", name, value);
  }
  if (nesterov != 0 && (momentum == 0 || dampening != 0))
    fail("nesterov needs a momentum and no dampening, got {} and {}", momentum, dampening);
}

std::vector<std::pair<const char*, double Settings::*>> Settings::members() const {
  if (kind == Kind::Sgd) {
    return {{"lr", &Settings::lr},
            {"momentum", &Settings::momentum},
            {"dampening", &Settings::dampening},
            {"weight_decay", &Settings::weight_decay},
            {"nesterov", &Settings::nesterov}};
  }
  return {{"lr", &Settings::lr},
          {"beta1", &Settings::beta1},
          {"beta2", &Settings::beta2},
          {"eps", &Settings::eps},
          {"weight_decay", &Settings::weight_decay},
          {"amsgrad", &Settings::amsgrad}};
}

std::vector<const char*> Settings::state_names() const {
  if (kind == Kind::Sgd) return {"momentum_buffer"};
  return {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
}

StepRule Settings::rule() const {
  if (kind == Kind::Sgd) return momentum != 0 ? StepRule::Momentum : StepRule::Sgd;
  return amsgrad != 0 ? StepRule::AmsGrad : StepRule::Adam;
}

StepConstants<double> Settings::constants(int64_t step, bool is_fresh) const {
  if (kind == Kind::Sgd) return {lr, weight_decay, 1, momentum, is_fresh ? 1 : 1 - dampening, 0, 0, 0, nesterov != 0};
  // Adam's two bias corrections are folded into the learning rate and eps.
  const double root = std::sqrt(1 - std::pow(beta2, static_cast<double>(step)));
  const double rate = lr * root / (1 - std::pow(beta1, static_cast<double>(step)));
  const bool is_decoupled = kind == Kind::AdamW;
  return {rate,
          is_decoupled ? 0 : weight_decay,
          is_decoupled ? 1 - lr * weight_decay : 1,
          beta1,
          1 - beta1,
          beta2,
          1 - beta2,
          eps * root,
          false};
}

}  // namespace tapewatch::detail
