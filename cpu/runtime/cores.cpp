// Reads the CPU affinity and the cgroup quota.
#include "cpu/runtime/cores.h"

#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <vector>

#include "core/dims.h"

namespace tapewatch::detail::cpu {
namespace {

// The quota of one cgroup, in cores. "max" and -1 mean no limit, and neither parses as a positive number.
int64_t quota_in(const std::string& folder, bool is_version_2) {
  int64_t quota = 0, period = 0;
  if (is_version_2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : INT_MAX;
}

}  // namespace

cpu_set_t allowed_cores() {
  cpu_set_t cores{};
  sched_getaffinity(getpid(), sizeof cores, &cores);
  if (omp_get_proc_bind() == omp_proc_bind_false) return cores;
  // OMP_PROC_BIND has pinned the main thread to the first of these places.
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> members(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, members.data());
    for (const int core : members) CPU_SET(core, &cores);
  }
  return cores;
}

int cgroup_quota(const std::string& root) {
  int64_t tightest = INT_MAX;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(std::getline(std::getline(groups, id, ':'), controllers, ':'), path);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // The root cgroup counts too, because a container may see its own group there.
    const std::string top = root + (is_version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    path += '/';
    for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1))
      tightest = std::min(tightest, quota_in(top + path.substr(0, end), is_version_2));
  }
  return static_cast<int>(tightest);
}

}  // namespace tapewatch::detail::cpu
