#include "runtime/cpu_quota.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <fstream>
#include <string>

namespace fh {
namespace {

// Version 2 has both numbers in one file. "max" and -1 mean that there is no quota.
int quota_in(const std::string& folder, bool version2) {
  std::ifstream quota_file(folder + (version2 ? "/cpu.max" : "/cpu.cfs_quota_us"));
  std::ifstream period_file(folder + "/cpu.cfs_period_us");
  int64_t quota = 0, period = 0;
  quota_file >> quota;
  (version2 ? quota_file : period_file) >> period;
  if (quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX));
}

}  // namespace

int cpu_quota(const std::string& root) {
  int least = INT_MAX;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    const bool version2 = controllers.empty();
    if (!version2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // Each ancestor's quota binds too. A container may have its own group mounted as the root.
    const std::string mount = root + (version2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.erase(end);
      least = std::min(least, quota_in(mount + path, version2));
    }
  }
  return least;
}

}  // namespace fh
