#include "runtime/host_limits.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <limits>
#include <optional>

namespace fh {
namespace {

// Calls visit(folder, is_version_2) for the process's control groups and their ancestors, whose
// limits bind too. A container may have its own group mounted as the root.
template <typename Visit>
void each_group(const std::string& root, const std::string& controller, const Visit& visit) {
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    const bool version2 = controllers.empty();
    if (!version2 && ("," + controllers + ",").find("," + controller + ",") == std::string::npos)
      continue;
    const std::string mount = root + "/sys/fs/cgroup" + (version2 ? "" : "/" + controller);
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.erase(end);
      visit(mount + path, version2);
    }
  }
}

// The number after the first word of a line.
std::optional<int64_t> entry_in(const std::string& file, const std::string& key) {
  std::ifstream lines(file);
  for (std::string word; lines >> word;
       lines.ignore(std::numeric_limits<std::streamsize>::max(), '\n')) {
    if (int64_t number = 0; word == key && lines >> number) return number;
  }
  return std::nullopt;
}

}  // namespace

int cpu_quota(const std::string& root) {
  int64_t least = INT_MAX;
  each_group(root, "cpu", [&](const std::string& folder, bool version2) {
    // Version 2 has both numbers in one file. "max" and -1 mean that there is no quota.
    std::ifstream quota_file(folder + (version2 ? "/cpu.max" : "/cpu.cfs_quota_us"));
    std::ifstream period_file(folder + "/cpu.cfs_period_us");
    int64_t quota = 0, period = 0;
    quota_file >> quota;
    (version2 ? quota_file : period_file) >> period;
    if (quota > 0 && period > 0) least = std::min(least, (quota - 1) / period + 1);
  });
  return static_cast<int>(least);
}

int64_t spare_memory(const std::string& root) {
  const int64_t all_kibibytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 1024;
  int64_t least = 1024 * entry_in(root + "/proc/meminfo", "MemAvailable:").value_or(all_kibibytes);
  each_group(root, "memory", [&](const std::string& folder, bool version2) {
    std::ifstream file(folder + (version2 ? "/memory.max" : "/memory.limit_in_bytes"));
    const auto used = entry_in(folder + "/memory.stat", version2 ? "anon" : "total_rss");
    if (int64_t limit = 0; file >> limit) least = std::min(least, limit - used.value_or(0));
  });
  for (const auto& [kind, key] : {std::pair(RLIMIT_DATA, "VmData:"), {RLIMIT_AS, "VmSize:"}}) {
    const int64_t used = 1024 * entry_in(root + "/proc/self/status", key).value_or(0);
    if (rlimit limit{}; getrlimit(kind, &limit) == 0 && limit.rlim_cur <= INT64_MAX)
      least = std::min(least, static_cast<int64_t>(limit.rlim_cur) - used);
  }
  return std::max<int64_t>(least, 0);
}

}  // namespace fh
