// How many cores this process may use.
#pragma once

#include <sched.h>

#include <string>

namespace tapewatch::detail::cpu {

// The CPU affinity of the process, even if the calling thread is pinned to fewer cores. Empty if it is unknown.
cpu_set_t allowed_cores();

// The tightest CPU quota of the process's cgroup and its parents, rounded up to whole cores. INT_MAX if there is none.
// Tests pass `root`, a prefix for the paths in /proc and /sys.
int cgroup_quota(const std::string& root = "");

}  // namespace tapewatch::detail::cpu
