// Diagnoses a training step on a modelled machine, for the tests of the rules that read the op graph.
#pragma once

#include "tests/support/checks.h"
#include "tests/support/evidence.h"

namespace testing {

inline Tensor trained(const Index& sizes, TAPEWATCH_SITE) {
  return (0.1 * tw::randn(sizes)).requires_grad_(true, site);
}

// Runs `passes` between zero_grad() and an update of `leaves`. Each call and node takes 1 us and twice its roofline
// time, on a machine so slow that small tensors matter.
inline Analysis diagnose(const Tensors& leaves, const std::function<void()>& passes, int steps = 6) {
  tw::optim::SGD sgd(leaves, 1e-6);
  const auto step = [&] {
    sgd.zero_grad();
    passes();
    sgd.step();
  };
  const auto node_ms = [](const Work& work) { return 0.001 + 2 * work.roof_ms / std::max(work.nodes, 1e-9); };
  return with_times(step, node_ms, steps, {4e5, 1e5, true, false});
}

// The finding of that kind for a step with this loss.
inline std::optional<Finding> found_for(const char* kind, const Tensors& leaves, const std::function<Tensor()>& loss) {
  return found_in(diagnose(leaves, [&] { loss().backward(); }), kind);
}

inline bool says(const std::optional<Finding>& found, const std::string& words) {
  return found && found->severity == Finding::Severity::Warning && found->stake_ms > 0 && !found->code.empty() &&
         mentions(found->message + found->fix + found->code, words);
}

}  // namespace testing
