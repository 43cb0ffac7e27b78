// What the host, and a container on it, allow this process. `root` goes before /proc and /sys.
#pragma once

#include <cstdint>
#include <string>

namespace fh {

// The processors' worth of time that the process's control groups allow it, rounded up; INT_MAX
// without a quota. A container sees all of the host's cores, and is throttled if it uses them.
int cpu_quota(const std::string& root = "");

// The bytes that it can still take, counting the file cache that the kernel would give up.
int64_t spare_memory(const std::string& root = "");

}  // namespace fh
