// Checks gradients against finite differences, in any test framework.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "tapewatch/tensor.h"

namespace tapewatch {

// A derivative passes when |analytic - numeric| <= atol + rtol * |numeric| and both are finite.
struct GradcheckOptions {
  double eps = 1e-6;  // the step of the central difference, times |x| where that exceeds 1
  // By default atol is the estimated error of the central difference, at most 1e-5, so it follows the function's scale.
  std::optional<double> atol{};
  double rtol = 1e-3;
};

// Converts to true if every derivative passed. Otherwise the fields describe the worst one.
struct GradcheckResult {
  int64_t checked = 0;  // derivatives compared
  int64_t failed = 0;
  int order = 1;
  int64_t input = -1;            // index into the inputs; -1 if the variable was the output's gradient
  std::vector<int64_t> element;  // the position within that variable
  double analytic = 0;
  double numeric = 0;
  std::string message;

  explicit operator bool() const { return checked > 0 && failed == 0; }
};

std::ostream& operator<<(std::ostream& out, const GradcheckResult& result);

using GradcheckFunction = std::function<Tensor(const std::vector<Tensor>&)>;

// Compares the whole Jacobian of `function` with central differences, for the inputs that require a gradient, or for
// all floating-point inputs if none does. Works on float64 copies, so the inputs and their grad() do not change.
GradcheckResult gradcheck(const GradcheckFunction& function, const std::vector<Tensor>& inputs,
                          GradcheckOptions options = {}, TAPEWATCH_SITE);

// Checks the gradients that create_graph gives, and then their own derivatives.
GradcheckResult gradgradcheck(const GradcheckFunction& function, const std::vector<Tensor>& inputs,
                              GradcheckOptions options = {}, TAPEWATCH_SITE);

}  // namespace tapewatch
