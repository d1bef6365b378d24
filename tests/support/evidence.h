// Findings on times that no machine has a say in.
#pragma once

#include <functional>
#include <optional>

#include "profile/profiler.h"

namespace testing {

using Evidence = tapewatch::detail::Evidence;
using Work = Evidence::Work;
using Finding = tapewatch::Report::Finding;
using Analysis = tapewatch::detail::Analysis;

// Really runs `step`, so the nodes, passes, leaves and counts are the timer's. Then each node and sum takes what
// `node_ms` says, on a machine of 100 GFLOP/s and 100 GB/s, and the rest takes no time.
Analysis with_times(const std::function<void()>& step, const std::function<double(const Work&)>& node_ms,
                    int steps = 6);

// Judges it anew.
std::optional<Finding> found_in(const Analysis& analysis, const std::string& kind);

std::string json_of(const Evidence& evidence);
Evidence evidence_from(const std::string& json);

}  // namespace testing
