// The share of the machine that this process may use.
#pragma once

#include <sched.h>

#include <string>

namespace tapewatch::detail::cpu {

// The affinity of the process, which a pinned calling thread does not narrow. Empty if the system cannot say.
cpu_set_t allowed_cores();

// The tightest CPU quota of the process's cgroup and its parents, rounded up to whole cores. INT_MAX if there is none.
// `root` stands before the paths in /proc and /sys.
int cgroup_quota(const std::string& root = "");

}  // namespace tapewatch::detail::cpu
