// Running the backward pass, and switching recording off.
#pragma once

#include <optional>
#include <vector>

#include "tapewatch/tensor.h"

namespace tapewatch {

// Whether this thread's ops are recorded.
struct GradMode {
  static bool is_enabled();
  static void set_enabled(bool enabled);
};

// Sets the grad mode of this thread until the guard is destroyed.
class AutoGradMode {
 public:
  explicit AutoGradMode(bool enabled) : previous_(GradMode::is_enabled()) { GradMode::set_enabled(enabled); }
  ~AutoGradMode() { GradMode::set_enabled(previous_); }
  AutoGradMode(const AutoGradMode&) = delete;
  AutoGradMode& operator=(const AutoGradMode&) = delete;

 private:
  bool previous_;
};

struct NoGradGuard : AutoGradMode {
  NoGradGuard() : AutoGradMode(false) {}
};

namespace autograd {

using tapewatch::AutoGradMode;  // NOLINT(misc-unused-using-decls)
using tapewatch::GradMode;      // NOLINT(misc-unused-using-decls)
using Variable = Tensor;
using variable_list = std::vector<Tensor>;
using tensor_list = std::vector<Tensor>;

// In anomaly mode, this thread's backward passes throw at a NaN or an infinity in an output or a gradient, and name the
// forward line where it arose. Turn the mode on before forward. It is slow: it reads every result, and synchronises
// with a device.
struct AnomalyMode {
  static bool is_enabled();
  static void set_enabled(bool enabled, TAPEWATCH_SITE);
};

class DetectAnomalyGuard {
 public:
  explicit DetectAnomalyGuard(TAPEWATCH_SITE) { AnomalyMode::set_enabled(true, site); }
  ~DetectAnomalyGuard() { AnomalyMode::set_enabled(previous_); }
  DetectAnomalyGuard(const DetectAnomalyGuard&) = delete;
  DetectAnomalyGuard& operator=(const DetectAnomalyGuard&) = delete;

 private:
  bool previous_ = AnomalyMode::is_enabled();
};

// Accumulates the gradients into grad() of every leaf, or only of `inputs`. If it throws, no grad() has changed. A
// missing entry of `grad_outputs` means 1, and needs an output of one element. retain_graph defaults to create_graph.
void backward(const variable_list& outputs, const variable_list& grad_outputs = {},
              std::optional<bool> retain_graph = std::nullopt, bool create_graph = false,
              const variable_list& inputs = {}, TAPEWATCH_SITE);

// Returns the gradients of `inputs`, leaves or not, and leaves grad() alone.
// With allow_unused, an input that the outputs do not depend on gets an undefined tensor.
variable_list grad(const variable_list& outputs, const variable_list& inputs, const variable_list& grad_outputs = {},
                   std::optional<bool> retain_graph = std::nullopt, bool create_graph = false,
                   bool allow_unused = false, TAPEWATCH_SITE);

}  // namespace autograd
}  // namespace tapewatch
