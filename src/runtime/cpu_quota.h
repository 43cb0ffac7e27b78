#pragma once

#include <string>

namespace fh {

// The processors' worth of time that the process's control groups allow it, rounded up; INT_MAX
// without a quota. A container sees all of the host's cores, and is throttled if it uses them.
// `root` goes before the paths in /proc and /sys.
int cpu_quota(const std::string& root = "");

}  // namespace fh
