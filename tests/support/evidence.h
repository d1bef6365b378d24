// Runs real programs with modelled times, so that tests of findings do not depend on the machine.
#pragma once

#include <functional>
#include <optional>

#include "profile/profiler.h"

namespace testing {

using Evidence = tapewatch::detail::Evidence;
using Work = Evidence::Work;
using Finding = tapewatch::Report::Finding;
using Analysis = tapewatch::detail::Analysis;

struct Model {
  double flops_per_ms = 1e8, bytes_per_ms = 1e8;  // the machine's peak rates
  bool times_forward = false;
  bool ends_steps = true;  // with Profiler::step(); else each backward() ends one
};

// Really runs `step`, so the nodes, passes, leaves and counts are the timer's. Then replaces all times: each node and
// each gradient sum takes what `node_ms` returns, the rest takes none, and the roofline follows from `model`.
Analysis with_times(const std::function<void()>& step, const std::function<double(const Work&)>& node_ms, int steps = 6,
                    Model model = {});

// Runs the rules on the analysis as it is now, and returns the first finding of that kind.
std::optional<Finding> found_in(const Analysis& analysis, const std::string& kind);

}  // namespace testing
